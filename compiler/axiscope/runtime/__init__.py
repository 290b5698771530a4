"""Runs a sharded program: buffers, native threads, and the exchanges between devices."""
