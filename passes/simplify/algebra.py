"""Reads a few arithmetic operators as a polynomial, so that a pattern holds in any spelling."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from onnxc.ir.dtypes import FLOAT
from onnxc.ir.graph import Op, Value

Monomial: TypeAlias = frozenset[tuple[Value, int]]
"""Each value with its power, which may be negative."""
Polynomial: TypeAlias = dict[Monomial, float]

_ARITHMETIC = ("Add", "Div", "Mul", "Neg", "Pow", "Reciprocal", "Sub")
_TANH_FACTOR = math.sqrt(2 / math.pi)
_MAX_DEPTH, _MAX_TERMS = 8, 6


def scalar(value: Value | None) -> float | None:
    const = value and value.const
    return (
        float(const.array().item()) if const and const.size == 1 and const.dtype.is_float else None
    )


def behind(value: Value, depth: int = _MAX_DEPTH) -> Iterator[Value]:
    """A value and those that arithmetic computes it from, the nearest first."""
    level, seen = [value], {value}
    for _ in range(depth):
        yield from level
        ops = [each.op for each in level if each.op and each.op.kind in _ARITHMETIC]
        level = [
            v
            for v in dict.fromkeys(v for op in ops for v in op.operands)
            if v not in seen and not v.const
        ]
        seen.update(level)


def produced_by(value: Value, kinds: str, depth: int = 4) -> Iterator[Op]:
    return (v.op for v in behind(value, depth) if v.op and v.op.kind in kinds.split())


def is_formula(value: Value, unknowns: Sequence[Value], terms: Mapping[Any, float]) -> bool:
    """`terms` has a factor for each tuple of powers of the unknowns. Each may be rounded."""
    found = expanded(value, unknowns)
    wanted = {
        frozenset((v, n) for v, n in zip(unknowns, powers) if n): f for powers, f in terms.items()
    }
    tolerance = 4 * 2.0 ** -min(value.dtype.digits, FLOAT.digits - 2)
    return found.keys() == wanted.keys() and all(
        math.isclose(found[each], wanted[each], rel_tol=tolerance) for each in found
    )


def expanded(value: Value, unknowns: Sequence[Value], depth: int = _MAX_DEPTH) -> Polynomial:
    op, itself = value.op, {frozenset({(value, 1)}): 1.0}
    if (number := scalar(value)) is not None:
        return {frozenset(): number}
    if value in unknowns or op is None or op.kind not in _ARITHMETIC or not depth:
        return itself
    left = expanded(op.operands[0], unknowns, depth - 1)
    found: Polynomial | None
    if op.kind == "Neg":
        found = {each: -factor for each, factor in left.items()}
    elif op.kind in ("Pow", "Reciprocal"):
        exponent = -1.0 if op.kind == "Reciprocal" else _exponent(op.operands[1])
        found = _power(left, exponent)
    else:
        right: Polynomial | None = expanded(op.operands[1], unknowns, depth - 1)
        right = _power(right or {}, -1) if op.kind == "Div" else right
        found = right and (
            _sum(left, right, op.kind == "Sub")
            if op.kind in ("Add", "Sub")
            else _product(left, right)
        )
    return found if found and len(found) <= _MAX_TERMS else itself


def _exponent(value: Value) -> float:
    return float(value.const.array().item()) if value.const and value.const.size == 1 else math.nan


def _power(base: Polynomial, exponent: float) -> Polynomial | None:
    if (
        len(base) != 1
        or exponent not in (-2, -1, 1, 2, 3)
        or not 1e-30 < abs(*base.values()) < 1e30
    ):
        return None
    ((monomial, factor),) = base.items()
    return {frozenset((v, n * int(exponent)) for v, n in monomial): factor**exponent}


def _sum(left: Polynomial, right: Polynomial, subtracts: bool) -> Polynomial:
    sign = -1 if subtracts else 1
    return {each: left.get(each, 0) + sign * right.get(each, 0) for each in left | right}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    """A power that cancels stays as 0, so that x / x is not taken for 1."""
    found: Polynomial = defaultdict(float)
    for (a, x), (b, y) in itertools.product(left.items(), right.items()):
        powers = Counter(dict(a))
        powers.update(dict(b))
        found[frozenset(powers.items())] += x * y
    return dict(found)


def gelu_of(result: Value) -> tuple[Value, str] | None:
    """Its argument and its form, if a value is a Gelu."""
    for gate in produced_by(result, "Erf Tanh") if result.dtype.is_float else ():
        inner = (
            {(1,): math.sqrt(0.5)}
            if gate.kind == "Erf"
            else {(1,): _TANH_FACTOR, (3,): 0.044715 * _TANH_FACTOR}
        )
        for x in behind(gate.operands[0], 7):
            halves = {(1, 0): 0.5, (1, 1): 0.5}
            if is_formula(gate.operands[0], [x], inner) and is_formula(
                result, [x, gate.results[0]], halves
            ):
                return x, "none" if gate.kind == "Erf" else "tanh"
    return None
