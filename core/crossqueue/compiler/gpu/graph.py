"""Values without control flow, where equal values are one object.

Nothing here can trap or be poison, so a value may be computed for an item that is switched off.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from crossqueue.compiler.ir import Type

_MAX_TERMS = 16


@dataclass(slots=True, eq=False)
class Node:
    serial: int
    kind: str
    type: Type
    detail: Any
    operands: tuple[Node, ...]
    stage: int
    """How many rounds of loads must come before it."""
    is_shared: bool
    """Whether it is known before any access, and is the same all along a row of the range."""
    multiple: int = 1
    """A number that divides it."""
    terms: Terms | None = None

    def __lt__(self, other: Node) -> bool:
        return self.serial < other.serial


Terms: TypeAlias = dict[tuple[Node, ...], int]
"""A polynomial: each product of unknowns, with its coefficient. The empty product is 1."""

Mask: TypeAlias = frozenset[Node]
"""Conditions that all hold while an item is switched on."""

ALWAYS: Mask = frozenset()


class ValueGraph:
    def __init__(self, index_type: Type) -> None:
        self.index_type = index_type
        self._nodes: dict[Hashable, Node] = {}
        self._facts: dict[Node, Node] = {}

    def node(
        self, kind: str, type: Type, detail: Hashable = None, *operands: Node, stage: int = 0
    ) -> Node:
        key = (kind, type, detail, operands, stage)
        node = self._nodes.get(key)
        if node is None:
            stage = max([stage, *(operand.stage for operand in operands)])
            is_own = kind in ("load", "result", "width") or (kind, detail) == ("origin", 0)
            is_shared = not is_own and all(operand.is_shared for operand in operands)
            node = Node(len(self._nodes), kind, type, detail, operands, stage, is_shared)
            self._nodes[key] = node
        return self._facts.get(node, node)

    def constant(self, type: Type, number: bool | int | float) -> Node:
        # The repr tells 0.0 from -0.0.
        return self.node("constant", type, (number, repr(number)))

    def binary(self, op: str, left: Node, right: Node, freedom: str = "") -> Node:
        if left.type is Type.BOOL and op in ("and", "or"):
            for known, other in ((left, right), (right, left)):
                if known.kind == "constant":
                    return other if bool(known.detail[0]) == (op == "and") else known
        return self.node("binary", left.type, (op, freedom), left, right)

    def unary(self, op: str, value: Node) -> Node:
        if (op, value.kind, value.type) == ("not", "constant", Type.BOOL):
            return self.constant(Type.BOOL, not value.detail[0])
        return self.node("unary", value.type, op, value)

    def cast(self, type: Type, value: Node) -> Node:
        return value if value.type is type else self.node("cast", type, None, value)

    def select(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        if if_true is if_false:
            return if_true
        if condition.kind == "constant":
            return if_true if condition.detail[0] else if_false
        if if_true.type is Type.BOOL:
            # What `and` and `or` leave behind.
            if if_false in (condition, self.constant(Type.BOOL, False)):
                return self.binary("and", condition, if_true)
            if if_true in (condition, self.constant(Type.BOOL, True)):
                return self.binary("or", condition, if_false)
        return self.node("select", if_true.type, None, condition, if_true, if_false)

    # Masks

    def assuming(self, condition: Node, holds: bool) -> Mask:
        """Split a condition, or its opposite, into parts that all hold."""
        parts, seen, pending = set(), set(), [(condition, holds)]
        while pending:
            claim = node, truth = pending.pop()
            if claim in seen:
                continue
            seen.add(claim)
            if node.kind == "unary" and node.detail == "not":
                pending.append((node.operands[0], not truth))
            elif node.kind == "binary" and node.detail[0] == ("and" if truth else "or"):
                pending.extend((operand, truth) for operand in node.operands)
            else:
                parts.add(node if truth else self.unary("not", node))
        return frozenset(p for p in parts if p.kind != "constant" or not p.detail[0])

    def take_as_true(self, mask: Mask) -> None:
        """Replace these conditions by constants, in the values that are made from now on."""
        for condition in sorted(mask):
            is_negated = condition.kind == "unary"
            known = condition.operands[0] if is_negated else condition
            self._facts[known] = self.constant(Type.BOOL, not is_negated)

    def all_of(self, mask: Mask) -> Node | None:
        """Give a mask as one condition, or None if it always holds."""
        result = None
        for condition in sorted(mask):
            result = condition if result is None else self.binary("and", result, condition)
        return result

    def any_of(self, masks: Collection[Mask]) -> Mask:
        """Give a mask that holds if any of these does.

        Factoring out the commonest condition makes the rows of a tile share their columns' tests.
        """
        if ALWAYS in masks:
            return ALWAYS
        shared = frozenset.intersection(*masks)
        if shared:
            return shared | self.any_of({mask - shared for mask in masks})
        counts = Counter(condition for mask in masks for condition in mask)
        commonest = max(sorted(counts), key=counts.__getitem__)
        left = self.all_of(self.any_of({mask for mask in masks if commonest in mask}))
        right = self.all_of(self.any_of({mask for mask in masks if commonest not in mask}))
        assert left is not None and right is not None
        return frozenset({self.binary("or", left, right)})

    # Offsets

    def terms(self, node: Node) -> Terms:
        """Give an integer as a polynomial that equals it in the index type, wrapping included."""
        pending = [node]
        while node.terms is None:
            top = pending[-1]
            parts = top.operands if self._is_polynomial(top) else ()
            if unknown := [part for part in parts if part.terms is None]:
                pending.append(unknown[0])
                continue
            terms = self._expand(top) if parts or top.kind == "constant" else None
            if terms is None or len(terms) > _MAX_TERMS:
                terms = {(top,): 1}
            half = 2 ** (self.index_type.bits - 1)
            wrapped = ((key, (count + half) % (2 * half) - half) for key, count in terms.items())
            pending.pop().terms = {key: count for key, count in wrapped if count}
        return node.terms

    def _is_polynomial(self, node: Node) -> bool:
        """Say whether a step commutes with wrapping to the index type."""
        is_ring = node.kind == "binary" and node.detail[0] in ("add", "sub", "mul")
        return (is_ring or node.kind == "cast") and all(
            part.type.is_integer and part.type.bits >= self.index_type.bits
            for part in (node, *node.operands)
        )

    def _expand(self, node: Node) -> Terms | None:
        if node.kind == "constant":
            return {(): int(node.detail[0])}
        if node.kind == "cast":
            return self.terms(node.operands[0])
        left, right = map(self.terms, node.operands)
        if node.detail[0] != "mul":
            return _combine(left, right, 1 if node.detail[0] == "add" else -1)
        product: Counter[tuple[Node, ...]] = Counter()
        for first, first_count in left.items():
            for second, second_count in right.items():
                product[tuple(sorted(first + second))] += first_count * second_count
        return None if any(len(key) > _MAX_TERMS for key in product) else product

    def split(self, offset: Node) -> tuple[Node, int]:
        """Give an offset as a base and a constant. Offsets that differ by one share their base."""
        terms = self.terms(offset)
        type = self.index_type
        base = self.constant(type, 0)
        multiple = 0
        for factors in sorted(key for key in terms if key):
            term = self.constant(type, terms[factors])
            for factor in factors:
                term = self.binary("mul", self.cast(type, factor), term)
            base = self.binary("add", base, term)
            known = terms[factors] * math.prod(factor.multiple for factor in factors)
            multiple = math.gcd(multiple, known)
        base.multiple = multiple
        return base, terms.get((), 0)


def _combine(left: Terms, right: Terms, sign: int) -> Terms:
    """Add or subtract polynomials."""
    total = dict(left)
    for key, count in right.items():
        total[key] = total.get(key, 0) + sign * count
    return {key: count for key, count in total.items() if count}
