"""Reverse-mode automatic differentiation of range kernels, from high-level IR to high-level IR."""
