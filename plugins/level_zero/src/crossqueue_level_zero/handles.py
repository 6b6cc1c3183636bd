"""The kinds of handle, which Level Zero itself cannot tell apart.

A handle's kind is in the name of its Python type, which ends as its C type's name does. That is so
for our own handles, and for those of ctypes bindings that are made from the header.
"""

from crossqueue.plugin import ArgumentError, Handle
from crossqueue_level_zero import loader

DRIVER = "ze_driver_handle_t"
DEVICE = "ze_device_handle_t"
CONTEXT = "ze_context_handle_t"
COMMAND_QUEUE = "ze_command_queue_handle_t"
COMMAND_LIST = "ze_command_list_handle_t"
EVENT = "ze_event_handle_t"
MODULE = "ze_module_handle_t"
KERNEL = "ze_kernel_handle_t"

_KINDS = (DRIVER, DEVICE, CONTEXT, COMMAND_QUEUE, COMMAND_LIST, EVENT, MODULE, KERNEL)
_NEVER_WRAPPED = ("ze_event_pool_handle_t", "ze_fence_handle_t")


class _Labelled(int):
    """A handle that we gave out."""

    parent: int | None
    """The handle of a module's context, or of a kernel's module."""

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


_TYPES = {kind: type(kind, (_Labelled,), {}) for kind in _KINDS}


def label(kind: str, handle: int, parent: int | None = None) -> int:
    """Give a handle as an int that tells its kind."""
    labelled: _Labelled = _TYPES[kind](handle)
    labelled.parent = parent
    return labelled


def check_origin(handle: Handle) -> int | None:
    """Refuse a handle that may be another loader's. Give its parent, if we labelled it with one."""
    if isinstance(handle.source, _Labelled):
        return handle.source.parent
    loader.refuse_if_copied(f"the handle {handle.value:#x}")
    return None


def check(handle: Handle, *wanted: str) -> str | None:
    """Refuse a handle that is null or of another kind. Give its kind, if its type tells it."""
    expected = " or a ".join(wanted)
    if not handle.value:
        raise ArgumentError(f"the handle is null: give a {expected}")
    for cls in type(handle.source).__mro__:
        for kind in (*_KINDS, *_NEVER_WRAPPED):
            if cls.__name__.endswith(kind):
                if kind not in wanted:
                    raise ArgumentError(f"{handle.value:#x} is a {kind}: give a {expected}")
                return kind
    return None
