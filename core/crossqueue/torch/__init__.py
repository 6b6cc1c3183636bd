"""Functions that launch kernels, as PyTorch's operators."""

from crossqueue.torch._operators import op

__all__ = ["op"]
