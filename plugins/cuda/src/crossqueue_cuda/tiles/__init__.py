"""Tensor cores and asynchronous copies, for tile kernels."""
