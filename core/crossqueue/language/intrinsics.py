"""Operations that only a kernel can do. The compiler knows each of them by identity."""

from typing import Any

from crossqueue.language import lending


def barrier() -> None:
    """Wait for the whole work-group, and see its writes to local and global memory.

    >>> def reverse(item, x):
    ...     value = x[63 - item.local_id(0)]
    ...     barrier()
    ...     x[item.local_id(0)] = value
    """
    lending.call("barrier")


def local_array(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """Give an array that the work-group shares. Its shape is constant, and it starts unwritten.

    >>> def stage(item, x):
    ...     tile = local_array((16, 16), "float32")
    """
    return lending.call("local_array", shape, dtype)


def private_array(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """Give an array of the work-item's own. Its shape is constant, and it starts unwritten.

    >>> def window(i, x):
    ...     recent = private_array(8, x.dtype)
    """
    return lending.call("private_array", shape, dtype)


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add to an element in one step, and give the element's old value.

    >>> def histogram(i, x, counts):
    ...     atomic_add(counts, x[i], 1)
    """
    return lending.call("atomic_add", array, index, value)


def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Lower an element to `value` in one step, and give the element's old value.

    >>> def least(i, x, out):
    ...     atomic_min(out, 0, x[i])
    """
    return lending.call("atomic_min", array, index, value)


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise an element to `value` in one step, and give the element's old value.

    >>> def greatest(i, x, out):
    ...     atomic_max(out, 0, x[i])
    """
    return lending.call("atomic_max", array, index, value)


def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """Clear the bits that `value` lacks in one step, and give the element's old value.

    >>> def common_bits(i, x, out):
    ...     atomic_and(out, 0, x[i])
    """
    return lending.call("atomic_and", array, index, value)


def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """Set the bits that `value` has in one step, and give the element's old value.

    >>> def mark(i, x, seen):
    ...     atomic_or(seen, x[i] // 32, 1 << x[i] % 32)
    """
    return lending.call("atomic_or", array, index, value)


def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """Flip the bits that `value` has in one step, and give the element's old value.

    >>> def checksum(i, x, out):
    ...     atomic_xor(out, 0, x[i])
    """
    return lending.call("atomic_xor", array, index, value)


def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """Replace an element in one step, and give the element's old value.

    >>> def link(i, head, following):
    ...     following[i] = atomic_exchange(head, 0, i)
    """
    return lending.call("atomic_exchange", array, index, value)


def atomic_compare_exchange(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store `value` if the element has the bits of `expected`, and give its old value.

    >>> def claim(i, owner, won):
    ...     won[i] = atomic_compare_exchange(owner, 0, -1, i) == -1
    """
    return lending.call("atomic_compare_exchange", array, index, expected, value)


def group_reduce(value: Any, op: str = "sum") -> Any:
    """Fold a value over the work-group with "sum", "prod", "min" or "max", for every item.

    >>> def totals(item, x, out):
    ...     out[item.group_id(0)] = group_reduce(x[item.global_id(0)], "sum")
    """
    return lending.call("group_reduce", value, op)


def group_scan(value: Any, op: str = "sum", inclusive: bool = True) -> Any:
    """Fold a value over the group's items up to this one, or if not `inclusive`, before it.

    >>> def offsets(item, x):
    ...     x[item.local_id(0)] = group_scan(x[item.local_id(0)], "sum", inclusive=False)
    """
    return lending.call("group_scan", value, op, inclusive)


def group_broadcast(value: Any, local_id: Any = 0) -> Any:
    """Give the value of one item of the group, named by its flat local index or by a tuple.

    >>> def relative(item, x):
    ...     x[item.global_id(0)] -= group_broadcast(x[item.global_id(0)], 0)
    """
    return lending.call("group_broadcast", value, local_id)


def subgroup_size() -> Any:
    """Give the target's sub-group width, which is a compile-time constant.

    >>> def width(item, out):
    ...     out[0] = subgroup_size()
    """
    return lending.call("subgroup_size")


def subgroup_lane() -> Any:
    """Give the item's place in its sub-group: its flat local index modulo `subgroup_size()`.

    >>> def lanes(item, out):
    ...     out[item.global_id(0)] = subgroup_lane()
    """
    return lending.call("subgroup_lane")


def subgroup_shuffle(value: Any, lane: Any) -> Any:
    """Give the value of the given lane, or with no such lane, one's own.

    >>> def exchange(item, x):
    ...     x[item.global_id(0)] = subgroup_shuffle(x[item.global_id(0)], 0)
    """
    return lending.call("subgroup_shuffle", value, lane)


def subgroup_shuffle_xor(value: Any, mask: Any) -> Any:
    """Give the value of the lane `subgroup_lane() ^ mask`, or with no such lane, one's own.

    >>> def exchange(item, x):
    ...     x[item.global_id(0)] = subgroup_shuffle_xor(x[item.global_id(0)], 1)
    """
    return lending.call("subgroup_shuffle_xor", value, mask)


def subgroup_shuffle_up(value: Any, delta: Any) -> Any:
    """Give the value of the lane `subgroup_lane() - delta`, or with no such lane, one's own.

    >>> def exchange(item, x):
    ...     x[item.global_id(0)] = subgroup_shuffle_up(x[item.global_id(0)], 1)
    """
    return lending.call("subgroup_shuffle_up", value, delta)


def subgroup_shuffle_down(value: Any, delta: Any) -> Any:
    """Give the value of the lane `subgroup_lane() + delta`, or with no such lane, one's own.

    >>> def exchange(item, x):
    ...     x[item.global_id(0)] = subgroup_shuffle_down(x[item.global_id(0)], 1)
    """
    return lending.call("subgroup_shuffle_down", value, delta)


def subgroup_any(condition: Any) -> Any:
    """Say whether the condition holds for some item of the sub-group.

    >>> def vote(item, x, out):
    ...     out[item.global_id(0)] = subgroup_any(x[item.global_id(0)] > 0)
    """
    return lending.call("subgroup_any", condition)


def subgroup_all(condition: Any) -> Any:
    """Say whether the condition holds for every item of the sub-group.

    >>> def vote(item, x, out):
    ...     out[item.global_id(0)] = subgroup_all(x[item.global_id(0)] > 0)
    """
    return lending.call("subgroup_all", condition)
