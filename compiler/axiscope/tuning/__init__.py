"""The tuner: an evolutionary search over each kernel's design space, with measurements in a worker process."""
