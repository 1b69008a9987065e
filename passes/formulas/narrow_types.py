"""Values of element types that the target lacks, carried in a wider type that it holds.

Such a value is a constant, or comes from a Cast: every other operator is computed in a wider type
and then cast. The user of the value takes that Cast's operand instead, and rounds it by arithmetic.
"""

from __future__ import annotations

import math
from weakref import WeakValueDictionary

import numpy as np

from onnxc.ir.dtypes import DOUBLE, FLOAT, FLOAT16, INT8, INT32, INT64, STRING, UINT8, Array, DType
from onnxc.ir.graph import Op
from onnxc.ir.ranges import Range
from onnxc.ir.tensors import Tensor
from onnxc.passes.rewriting import Decline, Expr, MalformedError, present, require
from onnxc.target.legality import Target
from onnxc.target.stand_ins import is_imitated

FNUZ = (DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2FNUZ)
FLOAT8 = (DType.FLOAT8E4M3FN, DType.FLOAT8E5M2, *FNUZ)

WITH_INFINITY = (DType.FLOAT8E5M2, DType.BFLOAT16, FLOAT16, FLOAT, DOUBLE)
_SMALLEST_FIRST = (
    DType.UINT4,
    DType.INT4,
    UINT8,
    INT8,
    DType.FLOAT8E4M3FN,
    FLOAT16,
    INT32,
    FLOAT,
    INT64,
)
_HEADROOM = 2.0**32
_CONVERTED: WeakValueDictionary[tuple[Tensor, DType], Tensor] = WeakValueDictionary()
"""A weight with several users, such as a tied embedding, must still be written only once."""
NO_FRACTION = 1.5 * 2.0 ** (FLOAT.digits - 1)
"""The floats around this one are the integers, so adding it rounds."""


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    """The numbers are converted only when the model is written. What does not fit is clipped."""
    fresh = Tensor(dtype, tensor.shape, lambda: _numbers(tensor, dtype))
    return _CONVERTED.setdefault((tensor, dtype), fresh)


def _numbers(tensor: Tensor, dtype: DType) -> Array:
    data = tensor.array()
    if dtype.bits < tensor.dtype.bits or tensor.dtype is DType.UINT64:
        data = np.where(np.isinf(data), data, np.clip(data, *dtype.limits))
    elif dtype.is_float or tensor.dtype.bits < 8:  # numpy lacks most direct conversions.
        data = data.astype(np.float32 if dtype.is_float else np.int8)
    return data.astype(dtype.numpy, copy=False)


def sign_bit(x: Expr) -> Expr:
    """-1 or 1, also for a zero: its reciprocal is an infinity of its sign."""
    return x.b.Clip(x + 1 / x, -1, 1)


def carriers(dtype: DType) -> list[DType]:
    """The types of the same kind that hold all of its values, the smallest first."""

    def holds(wider: DType) -> bool:
        if wider is DType.FLOAT8E4M3FN:
            return dtype.is_float and dtype.bits < 8
        return wider.is_float == dtype.is_float and wider.holds(dtype)

    return [each for each in _SMALLEST_FIRST if each is not dtype and holds(each)]


def carried(x: Expr, target: Target) -> Expr:
    """The same numbers, in a type that the target holds."""
    if target.converts(x.type):
        return x
    if x.value.const is not None:
        return _wider_constant(x, x.value.const, target)
    cast = x.value.op
    if cast is None or cast.kind != "Cast" or not (is_imitated(x.dtype) or x.dtype is FLOAT16):
        raise Decline(f"its operand is {x.dtype}, a type that the target lacks")
    return imitated(x, cast, target)


def imitated(x: Expr, cast: Op, target: Target) -> Expr:
    """The numbers that a Cast gives, computed from its operand without their type."""
    source = carried(Expr(x.b, cast.operands[0]), target)
    if _is_exact(cast, source):
        return source
    if x.dtype.is_integer:
        return _wrapped(source, x.dtype)
    if target.computes_in_halves:
        require(x.dtype is FLOAT16, f"the formula that rounds to {x.dtype} needs more than float16")
        return source.cast(FLOAT)
    is_long = source.dtype.is_integer and not FLOAT.holds_integers(*source.bounds)
    would_round_twice = source.dtype is DOUBLE or (is_long and target.has("Mul", DOUBLE))
    source = source.cast(DOUBLE if would_round_twice else FLOAT)
    if x.dtype is DType.FLOAT8E8M0:
        return _power_of_two(source, cast.attr("round_mode") or "up", _saturates(cast))
    return _rounded(source, x.dtype, cast)


def _wider_constant(x: Expr, tensor: Tensor, target: Target) -> Expr:
    found = next((each for each in carriers(x.dtype) if target.has("Cast", each)), None)
    dtype = present(found, f"the target has no type that holds {x.dtype}")
    wider = x.b.constant(converted(tensor, dtype))
    if dtype.is_integer:
        wider.value.range = Range.of_type(x.dtype)
    return wider


def _is_exact(cast: Op, source: Expr) -> bool:
    """Whether the Cast changes no value, such as the one that ends a widened Transpose."""
    dtype = cast.results[0].dtype
    is_whole = source.dtype.is_integral and dtype is not DType.FLOAT8E8M0
    return cast.promises.lossless or (is_whole and dtype.holds_integers(*source.bounds))


def _saturates(cast: Op) -> bool:
    dtype = cast.results[0].dtype
    return dtype.bits < 8 or (dtype.bits == 8 and cast.attr("saturate") != 0)


def _wrapped(x: Expr, dtype: DType) -> Expr:
    """Unlike the wider integers, those below 8 bits round a float to the nearest."""
    if x.dtype is STRING or x.dtype.is_float:
        x = x.cast(DOUBLE if x.dtype is DOUBLE else FLOAT)
        x = x.b.Round(x) if dtype.bits < 8 else x
    least: int = dtype.limits[0]
    return (x.cast(INT32 if dtype.bits < 32 else INT64) - least) % (1 << dtype.bits) + least


def _shortened(size: Expr, digits: int, floor: float) -> Expr:
    """Rounds a finite magnitude to so many digits, with ties to even (Veltkamp's splitting).

    Adding a larger number pushes the other digits out. Below `floor` that number stays the same,
    which gives the even spacing of subnormal numbers.
    """
    larger = size.b.Clip(size, floor) * 2.0 ** (size.dtype.digits - digits)
    total = size + larger
    return total - (total - size)


def shortened_with_headroom(size: Expr, digits: int, floor: float) -> Expr:
    """The same for numbers so large that the larger number would overflow."""
    scale = size.b.Where(size > _HEADROOM, size.b.constant(_HEADROOM, size.dtype), 1)
    return _shortened(size / scale, digits, floor) * scale


def _size_or_overflow(x: Expr, dtype: DType) -> Expr:
    b, most, magnitude = x.b, dtype.limits[1], abs(x)
    size = _shortened(b.Clip(magnitude, 0, 2 * most), dtype.digits, 1.5 * dtype.smallest_normal)
    overflow = b.constant(math.inf if dtype in WITH_INFINITY else math.nan, x.dtype)
    # NaN counts as an overflow and comes back here, since some toolchains' Clip loses it.
    step = 2.0 ** (math.floor(math.log2(most)) + 1 - dtype.digits)
    halfway, is_odd = most + step / 2, most / step % 2
    fits = magnitude < halfway if is_odd else magnitude <= halfway
    return size * b.Where(fits, 1, magnitude * overflow)


def _rounded(x: Expr, dtype: DType, cast: Op) -> Expr:
    b, most, floor = x.b, dtype.limits[1], 1.5 * dtype.smallest_normal
    if dtype is DType.BFLOAT16 and x.dtype is FLOAT:  # The largest float rounds up to infinity.
        size = shortened_with_headroom(b.Clip(abs(x), 0, FLOAT.limits[1]), dtype.digits, floor)
    elif _saturates(cast):
        size = _shortened(b.Clip(abs(x), 0, most), dtype.digits, floor)
    else:
        size = _size_or_overflow(x, dtype)
    result = size * sign_bit(x)
    if dtype in FNUZ:  # Either addend turns -0.0 into 0.0, and the first infinity into NaN.
        return b.Add(result, x - x if cast.version < 24 else 0)
    return b.Where(b.IsNaN(x), most, result) if dtype.bits < 8 else result


def _power_of_two(x: Expr, mode: str, saturates: bool) -> Expr:
    b, (least, most) = x.b, DType.FLOAT8E8M0.limits
    size = b.Clip(abs(x), least, most)
    near = shortened_with_headroom(size, 1, 0)
    below = b.Where(near > size, near / 2, near)
    match mode:
        case "down":
            result = below
        case "up":
            result = b.Where(size > below, below * 2, below)
        case "nearest":
            result = b.Where(size >= below * 1.5, below * 2, below)
        case _:
            raise MalformedError(f"'{mode}' is not a round_mode of Cast")
    return result if saturates else b.Where(size == abs(x), result, math.nan)


def rounded_to_half(x: Expr) -> Expr:
    """The nearest float16 to each float, as a float."""
    return _size_or_overflow(x, FLOAT16) * sign_bit(x)
