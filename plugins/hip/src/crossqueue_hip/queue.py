"""Streams, with HIP's default ones and its limits on a grid."""

from crossqueue.plugin import ArgumentError, KernelDriver, Launch
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_hip.api import GRID_LIMITS, LEGACY_STREAM, NULL_STREAM, PER_THREAD_STREAM

# Every release gives these as its limits, and those from 6.4.1 enforce them.
_MAX_GROUPS = (2**31 - 1, 65536, 65536)
_ITEM_LIMIT = 2**32


class HipQueue(StreamQueue):
    """A stream. The default one goes by 0, since ROCm 6.0 has no hipStreamLegacy."""

    def __init__(self, context: StreamContext, handle: int) -> None:
        super().__init__(context, NULL_STREAM if handle == LEGACY_STREAM else handle)
        self.thread_bound = handle == PER_THREAD_STREAM

    @property
    def dlpack_stream(self) -> int | None:
        # On ROCm, DLPack has no name for the per-thread stream.
        return None if self.thread_bound else self.handle

    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        # While a stream is captured, HIP does not check these, and drops the high bits.
        for groups, items, limit in zip(launch.grid, launch.block, _MAX_GROUPS, strict=True):
            if groups > limit or groups * items >= _ITEM_LIMIT:
                raise ArgumentError(f"the range {launch.size} is too large: {GRID_LIMITS}")
        super().launch(kernel, launch)
