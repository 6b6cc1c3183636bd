"""The entry point. AMD's libraries are imported only once they are needed."""

from crossqueue.plugin import BackendInfo, Target, hookimpl
from crossqueue.plugin.streams import StreamPlatform, StreamPlugin

_USUAL_ARCH = "gfx942"


class HipPlugin(StreamPlugin):
    """The hooks. Those that take or give a handle are inherited."""

    @hookimpl
    def describe_backend(self) -> BackendInfo:
        return BackendInfo(
            name="hip",
            api_version=1,
            description="AMD GPUs",
            context_handles="per_device",
        )

    @hookimpl
    def get_target(self, arch: str | None) -> Target:
        from crossqueue_hip.target import AmdgpuTarget

        return AmdgpuTarget(_USUAL_ARCH if arch is None else arch)

    def open_platform(self) -> StreamPlatform:
        from crossqueue_hip.device import HipPlatform

        return HipPlatform()


plugin = HipPlugin()
