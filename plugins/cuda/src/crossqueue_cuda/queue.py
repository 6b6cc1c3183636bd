"""Streams, of which CUDA's default ones need a word of their own."""

from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_cuda.api import LEGACY_STREAM, NULL_STREAM, PER_THREAD_STREAM


class CudaQueue(StreamQueue):
    """A stream. The legacy default one goes by 0, as in PyTorch and CuPy, and by 1 in DLPack."""

    def __init__(self, context: StreamContext, handle: int) -> None:
        super().__init__(context, NULL_STREAM if handle == LEGACY_STREAM else handle)
        self.thread_bound = handle == PER_THREAD_STREAM

    @property
    def dlpack_stream(self) -> int:
        return self.handle or LEGACY_STREAM
