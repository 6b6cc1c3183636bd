"""Kernels as JAX's operations, which `jit`, `grad` and `vmap` take."""

from crossqueue.jax._launching import Output, launch

__all__ = ["Output", "launch"]
