"""From a batch's commands to the launches that run them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from crossqueue.runtime import _native
from crossqueue.runtime.fusion import rows
from crossqueue.runtime.fusion.grouping import SPARE_SLOTS, grouped
from crossqueue.runtime.fusion.nodes import Node, Region, unrolled
from crossqueue.runtime.fusion.steps import Step, step_of
from crossqueue.runtime.resources.inventory import DeviceRecord

_MAX_KEPT = 256
_FEW = 8
"""A reduction of so many elements may become a formula, which fuses with what uses its result."""
_LAUNCH_BYTES = 1 << 16
"""What a launch counts for, beside the memory that it moves."""


@functools.lru_cache(_MAX_KEPT)
def planned(
    commands: tuple[tuple[Any, bytes], ...],
    dropped: frozenset[int],
    alone: tuple[int, ...],
    device: DeviceRecord,
) -> list[Step]:
    nodes = []
    for work, command in commands:
        shape, operands = _native.decoded(command)
        nodes.append(Node(work, shape, tuple(x and Region(*x).plain() for x in operands)))
    plans = [_steps(nodes, dropped, alone, device)]
    if (others := [unrolled(node, _FEW) for node in nodes]) != nodes:
        plans.append(_steps(others, dropped, alone, device))
    return min(plans, key=lambda steps: sum(step.traffic + _LAUNCH_BYTES for step in steps))


def _steps(
    nodes: Sequence[Node], dropped: frozenset[int], alone: Collection[int], device: DeviceRecord
) -> list[Step]:
    steps: list[Step] = []
    used: set[int] = set()
    groups = grouped(nodes, dropped, alone, device.target.max_slots - SPARE_SLOTS)
    lanes = rows.lanes_of(device)
    for run in reversed(rows.runs_of(groups, lanes)):
        if lanes and len(run) > 1:
            step = rows.step_of(run, groups, dropped, lanes)
        else:
            step = step_of(run[0], device)
        accesses = (x for group in run for each in group.accesses.values() for x in each)
        writes = frozenset(access.region.memory for access in accesses if access.writes)
        steps.insert(0, step._replace(last_uses=step.memories - used, writes=writes))
        used |= step.memories
    return steps
