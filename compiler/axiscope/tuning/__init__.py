"""The tuner: an evolutionary search over each kernel's design space, with measurements in worker processes."""

MAX_TRIALS = 100_000  # here, so that the server can state it without importing the runtime
DEFAULT_TRIALS = 64
