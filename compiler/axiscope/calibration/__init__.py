"""Fitting a hardware profile to measurements, from a user's tables or from timing kernels on this machine."""
