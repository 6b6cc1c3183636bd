"""The entry point. NVIDIA's libraries are imported only once they are needed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from crossqueue.plugin import BackendInfo, Target, hookimpl
from crossqueue.plugin.streams import StreamPlatform, StreamPlugin

if TYPE_CHECKING:
    from crossqueue.plugin.routines import Routine
    from crossqueue_cuda.context import CudaContext


class CudaPlugin(StreamPlugin):
    """The hooks. Those that take or give a handle are inherited."""

    @hookimpl
    def describe_backend(self) -> BackendInfo:
        return BackendInfo(
            name="cuda",
            api_version=1,
            description="NVIDIA GPUs",
            context_handles="per_device",
            stream_protocol="__cuda_stream__",
            array_protocol="__cuda_array_interface__",
        )

    @hookimpl
    def get_target(self, arch: str | None) -> Target:
        from crossqueue_cuda.target import PtxTarget

        return PtxTarget() if arch is None else PtxTarget(arch)

    @hookimpl
    def get_routines(self, context: "CudaContext") -> "Mapping[str, Routine]":
        return context.routines()

    def open_platform(self) -> StreamPlatform:
        from crossqueue_cuda.device import CudaPlatform

        return CudaPlatform()


plugin = CudaPlugin()
