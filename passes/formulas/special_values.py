"""Formulas that mind NaN, infinity, and numbers near zero or the ends of a float's range."""

from __future__ import annotations

import math

import numpy as np

from onnxc.ir.dtypes import BOOL, DOUBLE
from onnxc.ir.ranges import FINITE, Range
from onnxc.passes.rewriting import Expr, Match, require

_USUAL_SIZE = 1e37
ABOVE_MINUS_INFINITY = Range(FINITE.low, math.inf, may_be_nan=True)
HUGE = 2.0**60  # One vanishes beside it, one over it beside one, and a float holds its square.


def without_infinities(x: Expr) -> Expr:
    """In a constant, the largest float takes their place."""
    return x if x.const is None else x.b.constant(np.clip(x.const, *x.dtype.limits), x.dtype)


def infinities_in(x: Expr) -> Expr | None:
    """For a constant that has some: -1 or 1 in their places, and 0 elsewhere."""
    if (data := x.const) is None or not np.isinf(data).any():
        return None
    return x.b.constant(np.where(np.isinf(data), np.sign(data), 0), x.dtype)


def truncated(x: Expr) -> Expr:
    """Rounded towards zero, without a Cast."""
    b = x.b
    return b.Floor(x) if x.bounds[0] >= 0 else b.Floor(b.Relu(x)) - b.Floor(b.Relu(-x))


def is_ordered(x: Expr) -> Expr:
    """Not NaN: every number is below infinity or above its negative."""
    return (x < math.inf) | (x > -math.inf)


def times_reciprocal(op: Match, x: Expr, y: Expr) -> Expr:
    """`x / y`. A tiny divisor is scaled up first, since its reciprocal would overflow."""
    b = op.b
    if y.const is not None:
        size = np.abs(y.const)
        is_usual = (size > 1 / _USUAL_SIZE) & (size < _USUAL_SIZE)
        require(is_usual.all(), "its divisor has no reciprocal")
        return x * b.constant(1 / y.const, y.dtype)

    def reciprocal(of: Expr) -> Expr:
        return b.Reciprocal(of) if op.target.has("Reciprocal") else b.Pow(of, -1)

    tiny = y.dtype.smallest_normal
    if abs(x.range).low >= 1 or y.range.is_whole or abs(y.range).low >= tiny:
        return b.Mul(reciprocal(y), x)
    scale = b.Clip(reciprocal(abs(y)) * tiny, 1, 2.0**y.dtype.digits)
    return b.Mul(reciprocal(y * scale), x) * scale


def log1p(x: Expr) -> Expr:
    """Scales log(1 + x) by the ratio of x to what is left of it in the rounded sum."""
    b = x.b
    small = b.Clip(x, -1, 1)
    left = (small + 1) - 1
    is_lost = (abs(left) < 1 / HUGE).cast(x.dtype)
    return (b.Log(x + 1) + is_lost) * (small / (left + is_lost))


def expm1(x: Expr) -> Expr:
    """tanh(x / 2) is (exp(x) - 1) / (exp(x) + 1), and has no cancellation."""
    return x.b.Tanh(x * 0.5) * (x.b.Exp(x) + 1)


def unit_sign(x: Expr) -> Expr:
    """-1 or 1, as a float's sign bit says. The reciprocal reveals that of a zero."""
    return 1 - 2 * (x + 1 / x < 0).cast(x.dtype)


def fits_an_attribute(number: float) -> bool:
    """Whether single precision, which is all that an attribute has, holds the number."""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) == number or math.isnan(number)


def opaque_copy(x: Expr) -> Expr:
    """The same floats, NaN included, from an operator that no toolchain takes for idle."""
    return with_itself(x) if x.dtype is DOUBLE else x.b.LeakyRelu(x, alpha=1.0)


def with_itself(x: Expr) -> Expr:
    """A copy of any type, which an optimizer that moves unary operators about leaves in place."""
    kind = "Or" if x.dtype is BOOL else "Max"
    is_traced = x.value.elements and not x.is_const  # The builder would see through it.
    return x.b.copy(x, kind, x) if is_traced else x.b.op(kind, x, x)
