"""A backend's drivers and hooks, ready-made for an API with CUDA's shape.

Such an API has in-order streams, events, modules, one address space, and a context or device that
is current on each thread. A plugin supplies a `StreamApi`, says in subclasses of `StreamPlatform`,
`DeviceDriver` and `StreamContext` what is its vendor's own, and registers a `StreamPlugin`.
"""

from crossqueue.plugin.streams.api import Allocation, HandleKind, StreamApi
from crossqueue.plugin.streams.drivers import (
    StreamContext,
    StreamEvent,
    StreamKernel,
    StreamProgram,
    StreamQueue,
)
from crossqueue.plugin.streams.hooks import StreamPlatform, StreamPlugin
from crossqueue.plugin.streams.symbols import match_symbol

__all__ = [
    "Allocation",
    "HandleKind",
    "StreamApi",
    "StreamContext",
    "StreamEvent",
    "StreamKernel",
    "StreamPlatform",
    "StreamPlugin",
    "StreamProgram",
    "StreamQueue",
    "match_symbol",
]
