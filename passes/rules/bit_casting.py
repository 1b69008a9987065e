"""BitCast, by computing a float's fields from its value, or its value from its fields."""

from __future__ import annotations

import math

import numpy as np

from onnxc.ir.dtypes import BOOL, DOUBLE, FLOAT, INT64, Array, DType
from onnxc.ir.tensors import Tensor
from onnxc.passes.conversion import Builder, Expr, MalformedError, Match, decomposes, require
from onnxc.passes.rules.bitwise import wrapped
from onnxc.passes.rules.narrow_types import FLOAT8, FNUZ, has_infinity, sign_bit, smallest_normal


def _values(codes: Array, dtype: DType) -> Array:
    """The floats that have these bits, in a type that every target holds."""
    with np.errstate(invalid="ignore"):
        floats = codes.astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)
        return floats.astype(np.float64 if dtype is DOUBLE else np.float32)


def _code(number: float, dtype: DType) -> int:
    return int(np.array(number, dtype.numpy).view(f"u{dtype.numpy.itemsize}"))


def decoded(code: Expr, dtype: DType) -> Expr:
    """The float that has the low bits of an integer, as a float or a double."""
    b = code.b
    if dtype.bits < 64 and not 0 <= code.bounds[0] <= code.bounds[1] < 2**dtype.bits:
        code = code.cast(INT64) % 2**dtype.bits
    code = code.cast(INT64)
    if dtype.bits <= 8:
        return b.constant(_values(np.arange(2**dtype.bits), dtype)).take(code)

    unit, heads = 1 << (dtype.digits - 1), 1 << (dtype.bits - dtype.digits + 1)
    fraction = code % unit
    head = (code - fraction) / unit  # The sign and the exponent.
    head = head % heads if dtype is DOUBLE else head
    firsts = np.arange(heads, dtype=np.uint64) * np.uint64(unit)
    starts = _values(firsts, dtype)
    # The spacing is NaN after an infinity, and there only a fraction of zero must escape it.
    with np.errstate(invalid="ignore"):
        spacings = _values(firsts + np.uint64(1), dtype) - starts
    start = b.constant(starts).take(head)
    zeros = np.copysign(np.zeros_like(starts), starts)
    spacing = b.constant(np.concatenate([spacings, zeros])).take(
        head + (fraction == 0).cast(INT64) * heads
    )
    return start + fraction.cast(start.dtype) * spacing


def _encoded(x: Expr) -> Expr:
    """The bits of a float, as int64."""
    b, dtype = x.b, x.dtype
    x = x if dtype is DOUBLE else x.cast(FLOAT)
    least, most, unit = smallest_normal(dtype), dtype.limits[1], 2 ** (dtype.digits - 1)
    lowest, highest = (math.frexp(each)[1] - 1 for each in (least, most))
    powers = b.constant(np.ldexp(1.0, np.arange(lowest, highest + 1)), x.dtype)

    is_nan = b.IsNaN(x)
    size = b.Clip(b.Where(is_nan, least, abs(x)), 0, most)
    normal = b.Clip(size, least)
    # The nearest whole logarithm is the exponent or one more, however roughly Log is computed.
    estimate = b.Clip(b.Log(normal) / math.log(2) + (0.5 - lowest), 0, highest - lowest).cast(INT64)
    exponent = estimate - (normal < powers.take(estimate)).cast(INT64)
    significand = (size / powers.take(exponent) * float(unit)).cast(INT64)
    code = exponent * unit + significand + (_code(least, dtype) - unit)

    if has_infinity(dtype):
        code = code + (abs(x) > most).cast(INT64)
    if dtype is not DType.FLOAT8E8M0:
        negative = (x if dtype in FNUZ else sign_bit(x)) < 0
        code = code + negative.cast(INT64) * wrapped(2 ** (dtype.bits - 1), INT64)
    return code if dtype.bits < 8 else b.Where(is_nan, _code(math.nan, dtype), code)


@decomposes("BitCast", 26)
def by_arithmetic(op: Match, b: Builder) -> Expr:
    (x,), dtype = op.inputs, op.result.dtype
    if x.dtype is dtype:
        return x
    if x.dtype.bits != dtype.bits:
        raise MalformedError(f"{x.dtype} and {dtype} differ in width")
    if (tensor := x.value.const) is not None and dtype is not BOOL:
        return b.constant(Tensor(dtype, tensor.shape, lambda: tensor.array().view(dtype.numpy)))
    is_real = all(each.is_float or each.is_integral for each in (x.dtype, dtype))
    require(is_real, "no other operator reads or makes a complex number")
    require(DOUBLE not in (x.dtype, dtype) or op.target.has("Mul", DOUBLE), "it needs doubles")
    if x.dtype.is_float:
        if x.dtype.bits >= 8 and x.dtype not in (*FNUZ, DType.FLOAT8E8M0):
            op.assume("plain-nan", "each NaN in its input is the positive quiet NaN")
        x = _encoded(x)
    if not dtype.is_float:
        return x.cast(dtype)
    number = decoded(x, dtype)
    return b.Cast(number, to=dtype, saturate=0) if dtype in FLOAT8 else number.cast(dtype)
