"""Integers as digits, in arithmetic that wraps around."""

from __future__ import annotations

from onnxc.ir.dtypes import DOUBLE, DType
from onnxc.passes.rewriting import Expr, Match


def wrapped(number: int, dtype: DType) -> int:
    """The value of the type that has the number's low bits."""
    least: int = dtype.limits[0]
    return (number - least) % (1 << dtype.bits) + least


def digit_sum(op: Match, terms: Expr, axis: int, most: int) -> Expr:
    """The exact sum along a short axis. onnxruntime's ReduceSum keeps only a double's digits."""
    if DOUBLE.holds_integers(0, most) and op.target.has("ReduceSum", terms.dtype):
        return terms.sum(axis).within(0, most)
    first, *others = (terms.take(place, axis) for place in range(terms.length(axis)))
    return sum(others, first).within(0, most)
