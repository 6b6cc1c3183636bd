"""A reverse pass in PyTorch's memory, which its graphs and its statistics then know of."""

from __future__ import annotations

from typing import Any

import torch

from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients.memory import Allocator
from crossqueue.runtime.gradients.watching import Watch


def tensor_of(view: View) -> Any:
    """Give the tensor whose memory a view lies in, or None."""
    owner = None if view._buffer is not None else view._storage.tensor
    return owner if isinstance(owner, torch.Tensor) else None


class Tensors(Allocator):
    def storage(self, queue: Queue, nbytes: int) -> Storage:
        context, device = queue._device_context, torch.device("cpu")
        if not context.pageable:
            device = torch.device(torch.accelerator.current_accelerator().type, context.dlpack_id)
        return queue._view(torch.empty(nbytes, dtype=torch.uint8, device=device))._storage

    def presented(self, queue: Queue, view: View) -> Any:
        if tensor_of(view) is None:
            queue.copy(copy := self.empty(queue, view.shape, view.dtype), view)
            view = copy
        owner, size = view._storage.tensor, view.dtype.itemsize
        memory = owner.untyped_storage()
        start = (
            (view._storage.handle + view._offset - memory.data_ptr()) // size if view.size else 0
        )
        made = torch.empty(0, dtype=getattr(torch, view.dtype.name), device=owner.device)
        return made.set_(memory, start, view.shape, [stride // size for stride in view.strides])


class TensorWatch(Watch):
    """Every write to a tensor is seen, so it needs no copy at once, and is not held."""

    def _space(self, view: View) -> int:
        if (tensor := tensor_of(view)) is not None:
            return self.space_of(tensor.untyped_storage())
        return super()._space(view)
