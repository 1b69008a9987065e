"""Both remainders, exact for negative and huge operands."""

from __future__ import annotations

import math

from onnxc.ir.dtypes import DOUBLE, FLOAT
from onnxc.passes.conversion import (
    Builder,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    require,
)

keeps_meaning("Mod", 13, 28)

_QUOTIENT_BITS = DOUBLE.digits - FLOAT.digits - 1


@lowers("Mod", 28)
def no_floored_floats(op: Match, b: Builder) -> Revision:
    require(op.dtype.is_integer or op.attrs["fmod"])
    return op.revised()


@decomposes("Mod", 10, 13, 28)
def integer_remainder(op: Match, b: Builder) -> Expr:
    """Div truncates. A floored remainder takes the divisor's sign, so add it where they differ."""
    require(op.dtype.is_integer)
    x, y = op.inputs
    if y.bounds[0] <= -1 <= y.bounds[1]:
        y = y + 2 * (y == -1).cast(op.dtype)  # MIN / -1 traps, and modulo 1 is also 0.
    truncated = x - x / y * y
    if op.attrs["fmod"] or (x.bounds[0] >= 0 and y.bounds[0] >= 0):
        return truncated
    wrong_sign = (
        truncated < 0 if y.bounds[0] >= 0 else (truncated != 0) & ((truncated < 0) ^ (y < 0))
    )
    return truncated + y * wrong_sign.cast(op.dtype)


@decomposes("Mod", 28)
def floored_float_remainder(op: Match, b: Builder) -> Expr:
    require(op.dtype.is_float and not op.attrs["fmod"])
    x, y = op.inputs
    truncated = b.Mod(x, y, fmod=1)
    wrong_sign = ((truncated < 0) & (y > 0)) | ((truncated > 0) & (y < 0))
    signed_zero = b.Where(y < 0, b.constant(-0.0, op.dtype), 0)
    return b.Where(wrong_sign, truncated + y, b.Where(truncated == 0, signed_zero, truncated))


@decomposes("Mod", 10, 13, 28)
def float_remainder_in_doubles(op: Match, b: Builder) -> Expr:
    """Long division. Each round takes so few bits of the quotient that a double keeps them all."""
    require(op.dtype.is_float and op.attrs["fmod"] and FLOAT.holds(op.dtype))
    x, y = (each.cast(DOUBLE) for each in op.inputs)
    # No float is that large, so the remainder by it is x, as it is by infinity.
    divisor = b.Where(abs(y) > 2.0**200, 2.0**200, abs(y))
    span = math.log2(FLOAT.limits[1]) + 149
    rest = abs(x)
    for round_ in reversed(range(math.ceil(span / _QUOTIENT_BITS))):
        step = divisor * 2.0 ** (round_ * _QUOTIENT_BITS)
        rest = rest - b.Floor(rest / step) * step
    negative = (x < 0) | (1 / x < 0)
    return (rest * (1 - 2 * negative.cast(DOUBLE))).cast(op.dtype)
