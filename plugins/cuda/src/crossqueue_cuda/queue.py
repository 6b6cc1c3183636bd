"""Streams, of which CUDA's default ones need a word of their own."""

import operator

from crossqueue.plugin import ArgumentError, KernelDriver, Launch
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_cuda.api import LEGACY_STREAM, NULL_STREAM, PER_THREAD_STREAM

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK_Z = 64


class CudaQueue(StreamQueue):
    """A stream. The legacy default one goes by 0, as in PyTorch and CuPy, and by 1 in DLPack."""

    def __init__(self, context: StreamContext, handle: int) -> None:
        super().__init__(context, NULL_STREAM if handle == LEGACY_STREAM else handle)
        self.thread_bound = handle == PER_THREAD_STREAM

    @property
    def dlpack_stream(self) -> int:
        return self.handle or LEGACY_STREAM

    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        # The driver would only say that some value is invalid.
        if launch.block[2] > _MAX_BLOCK_Z or any(map(operator.gt, launch.grid, _MAX_GRID)):
            raise ArgumentError(
                f"the range {launch.size} makes a grid of {launch.grid} blocks of {launch.block} "
                f"threads as (x, y, z), and CUDA allows {_MAX_GRID} blocks and {_MAX_BLOCK_Z} "
                "threads in z: put the long dimension last, or use an NDRange with larger groups"
            )
        super().launch(kernel, launch)
