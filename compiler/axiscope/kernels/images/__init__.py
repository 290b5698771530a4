"""On a CPU, a convolution is a few kernels over images that have their channels last."""
