"""The kinds of handle, which Level Zero itself cannot tell apart.

A handle's kind is in the name of its Python type, which ends as its C type's name does. That is so
for our own handles, and for those of ctypes bindings that are made from the header.
"""

from crossqueue.plugin import ArgumentError, Handle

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


def _as_plain_int(handle: int) -> tuple[type[int], tuple[int]]:
    return int, (int(handle),)


_TYPES = {kind: type(kind, (int,), {"__reduce__": _as_plain_int}) for kind in _KINDS}


def label(kind: str, handle: int) -> int:
    """Give a handle as an int that tells its kind."""
    labelled: int = _TYPES[kind](handle)
    return labelled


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
