"""What is done with a model, and how that is laid out over devices."""
