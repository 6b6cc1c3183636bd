"""Polynomials over unknown integers, and conditions on them."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

Polynomial: TypeAlias = dict[tuple[int, ...], int]
"""Each product of unknowns, which are numbered and in order, with its coefficient. None is 0."""
Key: TypeAlias = frozenset[tuple[tuple[int, ...], int]]

FIRST_VARYING = 2**30
"""Unknowns below this number are *uniform*: a launch's slots alone decide them."""


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def add(left: Polynomial, right: Polynomial | int, factor: int = 1) -> Polynomial:
    """Give `left + factor * right`."""
    total = dict(left)
    for term, count in (constant(right) if isinstance(right, int) else right).items():
        if combined := total.pop(term, 0) + factor * count:
            total[term] = combined
    return total


def subtract(left: Polynomial, right: Polynomial, less: int = 0) -> Polynomial:
    return add(add(left, right, -1), -less)


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for first, count in left.items():
        total = add(total, {tuple(sorted(first + second)): n for second, n in right.items()}, count)
    return total


def latest(polynomial: Polynomial) -> int:
    """Give the unknown with the highest number, or -1 for a constant."""
    return max((term[-1] for term in polynomial if term), default=-1)


def split(polynomial: Polynomial, unknown: int) -> tuple[Polynomial, Polynomial] | None:
    """Give the factor of its latest unknown and the rest, or None if it is not linear in that."""
    factor, rest = {}, {}
    for term, count in polynomial.items():
        if unknown not in term:
            rest[term] = count
        elif unknown in term[:-1]:
            return None
        else:
            factor[term[:-1]] = count
    return factor, rest


def reduced(polynomial: Polynomial) -> Polynomial:
    """Give the simplest polynomial that is negative just where this one is."""
    divisor = math.gcd(*(count for term, count in polynomial.items() if term))
    if divisor <= 1:
        return polynomial
    return {term: count // divisor for term, count in polynomial.items() if count // divisor}


def key(polynomial: Polynomial) -> Key:
    return frozenset(polynomial.items())


class Form(NamedTuple):
    """A polynomial that stands for a value, provided that none of `provisos` is negative."""

    polynomial: Polynomial
    provisos: tuple[Polynomial, ...] = ()


class Junction(NamedTuple):
    """All of some conditions, or any of them."""

    is_all: bool
    parts: tuple[Condition, ...]
    size: int = 1


Condition: TypeAlias = Form | Junction
"""As a condition, a form says that its value is not negative."""

ALWAYS = Junction(True, ())
NEVER = Junction(False, ())
_MAX_SIZE = 48


def joined(is_all: bool, *conditions: Condition) -> Condition:
    """Give a condition that all, or any, of some others imply. It may say less than they do."""
    neutral, deciding = (ALWAYS, NEVER) if is_all else (NEVER, ALWAYS)
    parts: list[Condition] = []
    size = 0
    for condition in conditions:
        if condition is deciding:
            return deciding
        weight = condition.size if isinstance(condition, Junction) else 1
        if size + weight > _MAX_SIZE:
            if not is_all:
                return ALWAYS
        elif condition is not neutral:
            parts.append(condition)
            size += weight
    if len(parts) <= 1:
        return parts[0] if parts else neutral
    return Junction(is_all, tuple(parts), size)
