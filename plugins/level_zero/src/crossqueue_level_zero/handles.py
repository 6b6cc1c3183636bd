"""The kinds of handle, which Level Zero itself cannot tell apart."""

from crossqueue.plugin import Handle, HandleKinds
from crossqueue_level_zero import loader

DRIVER = "ze_driver_handle_t"
DEVICE = "ze_device_handle_t"
CONTEXT = "ze_context_handle_t"
COMMAND_QUEUE = "ze_command_queue_handle_t"
COMMAND_LIST = "ze_command_list_handle_t"
EVENT = "ze_event_handle_t"
MODULE = "ze_module_handle_t"
KERNEL = "ze_kernel_handle_t"

_PARENT = "_crossqueue_parent"
_KINDS = HandleKinds([
    DRIVER, DEVICE, CONTEXT, COMMAND_QUEUE, COMMAND_LIST, EVENT, MODULE, KERNEL,
    "ze_event_pool_handle_t", "ze_fence_handle_t",
])  # fmt: skip

check = _KINDS.check


def label(kind: str, handle: int, parent: int | None = None) -> int:
    """Give a handle as an int that tells its kind, and a module's context or a kernel's module."""
    labelled = _KINDS.label(kind, handle)
    vars(labelled)[_PARENT] = parent
    return labelled


def check_origin(handle: Handle) -> int | None:
    """Refuse a handle that may be another loader's. Give its parent, if we labelled it with one."""
    if not hasattr(handle.source, _PARENT):
        loader.refuse_if_copied(f"the handle {handle.value:#x}")
    return getattr(handle.source, _PARENT, None)
