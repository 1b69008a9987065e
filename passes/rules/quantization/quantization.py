"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

Accelerators match on these operators, so the rules keep them wherever the target has them: first
with other types, then around the scaling, and only then as plain arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxc.dialects.onnx.quantized import division_type, weight_of
from onnxc.ir.dtypes import DOUBLE, FLOAT, FLOAT16, UINT8, DType
from onnxc.ir.types import TensorType
from onnxc.passes.formulas.narrow_types import FLOAT8, NO_FRACTION, carriers, rounded_to_half
from onnxc.passes.rewriting import (
    Builder,
    Expr,
    MalformedError,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    present,
    raises,
    require,
    works_around,
)

REVIEWED = keeps_meaning("DequantizeLinear QuantizeLinear", 13, 19, 21, 23, 24, 25, 28)

_VERSIONS = (10, 13, 19, 21, 23, 24, 25, 28)


def _zero_point(op: Match) -> Expr | None:
    return op.optional("y_zero_point" if op.kind == "QuantizeLinear" else "x_zero_point")


def _single_zero_point(op: Match, dtype: DType) -> Expr | None:
    """The zero point as a scalar, if all elements share it."""
    zero = _zero_point(op)
    if zero is None:
        return op.b.constant(0, dtype)
    if zero.is_single:
        return zero.scalar()
    low, high = zero.bounds
    return op.b.constant(low, dtype) if low == high else None


def _takes(op: Match, dtype: DType) -> bool:
    """Whether the target has the operator for this quantized type."""
    if (schema := op.target.schema(op.kind)) is None:
        return False
    return TensorType(dtype).key in op.target.allowed(schema, schema.inputs[2])


def _carrier(op: Match, dtype: DType) -> DType:
    """The smallest wider type of the same kind that the target quantizes to."""
    require(not _takes(op, dtype) and dtype.bits < 8)
    return present(next((each for each in carriers(dtype) if _takes(op, each)), None))


# Version steps.


@lowers("DequantizeLinear QuantizeLinear", 13)
def per_tensor(op: Match, b: Builder) -> Revision:
    (x, scale), zero = op.inputs, _zero_point(op)
    require(scale.is_single)
    return op.revised([x, scale.scalar(), None if zero is None else zero.scalar()], axis=None)


@lowers("QuantizeLinear", 19)
def nothing_to_saturate(op: Match, b: Builder) -> Revision:
    require(op.result.dtype not in FLOAT8)
    return op.revised(saturate=None)


@raises("QuantizeLinear", 19)
def data_of_the_scales_type(op: Match, b: Builder) -> Revision:
    """Before version 19, int32 could have a float scale."""
    x, scale = op.inputs
    return op.revised([x.cast(scale.dtype), scale, _zero_point(op)])


@lowers("QuantizeLinear", 21)
def type_from_the_zero_point(op: Match, b: Builder) -> Revision:
    (x, scale), zero = op.inputs, _zero_point(op)
    if zero is None and op.result.dtype is not UINT8:
        zero = b.full(b.Shape(scale), 0, op.result.dtype)
    return op.revised([x, scale, zero], output_dtype=None)


@lowers("QuantizeLinear", 23)
def one_float_type(op: Match, b: Builder) -> Revision:
    x, scale = op.inputs
    require(x.dtype is scale.dtype and division_type(op.raw) is FLOAT)
    return op.revised(precision=None)


@raises("QuantizeLinear", 23)
def still_dividing_floats(op: Match, b: Builder) -> Revision:
    """From here on, the scale's type is that of the division unless it is told otherwise."""
    return op.revised(precision=None if op.inputs[1].dtype is FLOAT else FLOAT)


@lowers("DequantizeLinear", 23)
def type_from_the_scale(op: Match, b: Builder) -> Revision:
    require(op.result.dtype is op.inputs[1].dtype)
    return op.revised(output_dtype=None)


# Scales and zero points against the data.


def _with_parameters(op: Match, x: Expr, formula: Callable[[Expr, Expr, Expr], Expr]) -> Expr:
    """Calls `formula(x, scale, zero)` with operands that broadcast. The zero point is a float."""
    b, scale, zero = op.b, op.inputs[1], _zero_point(op)
    if zero is None:
        zero = b.constant(0.0)
    elif (single := _single_zero_point(op, zero.dtype)) is not None:
        zero = single
    zero = zero.cast(FLOAT)

    def laid_out(x: Expr, lay: Callable[[Expr], Expr]) -> Expr:
        return formula(x, *(p.scalar() if p.is_single else lay(p) for p in (scale, zero)))

    axis, block = op.attrs.get("axis", 0), op.attrs.get("block_size")
    if "axis" not in op.attrs or scale.is_single or x.value.shape == ():
        return laid_out(x, Expr.scalar)
    if not block:
        rank = -axis if axis < 0 else x.rank  # The axes in front need not be known.
        return laid_out(x, lambda p: p.flatten().along(axis, rank))
    if block < 0:
        raise MalformedError(f"its block_size is {block}")
    axis = x.axis(axis)
    if isinstance(size := x.shape[axis], int) and size % block == 0:
        blocks = x.reshape(*x.dims[:axis], size // block, block, *x.dims[axis + 1 :])
        return laid_out(blocks, lambda p: p.unsqueeze(axis + 1)).reshape(b.Shape(x))
    return laid_out(x, lambda p: p.take(b.iota(x.dim(axis)) / block, axis))


def _quotient(op: Match, x: Expr, scale: Expr) -> Expr:
    """x / scale at the operator's precision, as a float unless it needs a double."""
    dtype = division_type(op.raw)
    if dtype is FLOAT16:  # onnxruntime divides halves as floats, and skips a Cast back and forth.
        return rounded_to_half(x.cast(dtype).cast(FLOAT) / scale.cast(dtype).cast(FLOAT))
    return (x.cast(dtype) / scale.cast(dtype)).cast(DOUBLE if dtype is DOUBLE else FLOAT)


# QuantizeLinear.


@works_around("zero-points", kinds="QuantizeLinear")
def shifted_beforehand(op: Match, b: Builder) -> Expr:
    """Quantizing whole numbers by a scale of one only saturates them."""
    dtype = op.result.dtype
    require(dtype.is_integer and _takes(op, dtype) and division_type(op.raw) is not DOUBLE)

    def shifted(x: Expr, scale: Expr, zero: Expr) -> Expr:
        return b.Round(_quotient(op, x, scale)) + zero

    return b.QuantizeLinear(_with_parameters(op, op.inputs[0], shifted), 1.0, b.constant(0, dtype))


@decomposes("QuantizeLinear", *_VERSIONS)
def quantize_floats(op: Match, b: Builder) -> Expr:
    x, scale = op.inputs
    require(division_type(op.raw) is FLOAT and {x.dtype, scale.dtype} != {FLOAT})
    require(op.target.has(op.kind))
    return op.again(x.cast(FLOAT), scale.cast(FLOAT), _zero_point(op), precision=None)


@decomposes("QuantizeLinear", *_VERSIONS)
def quantize_to_wider_integers(op: Match, b: Builder) -> Expr:
    dtype, zero = op.result.dtype, _zero_point(op)
    require(dtype.is_integer)
    wider = _carrier(op, dtype)
    wide = op.again(*op.inputs, None if zero is None else zero.cast(wider), output_dtype=wider)
    low, high = dtype.limits
    wide = wide.cast(wider if wider.bits >= 8 else DType.INT8)
    return b.Clip(wide, low, high).within(low, high).cast(dtype)


@decomposes("QuantizeLinear", *_VERSIONS)
def quantize_the_quotient(op: Match, b: Builder) -> Expr:
    dtype = op.result.dtype
    require(_takes(op, dtype) and division_type(op.raw) is not DOUBLE)
    zero = _single_zero_point(op, dtype)
    require(zero is not None)
    quotient = _with_parameters(op, op.inputs[0], lambda x, scale, _: _quotient(op, x, scale))
    return b.QuantizeLinear(quotient, 1.0, zero, saturate=op.raw.attrs.get("saturate"))


@decomposes("QuantizeLinear", *_VERSIONS)
def quantize_by_arithmetic(op: Match, b: Builder) -> Expr:
    dtype = op.result.dtype

    def shifted(x: Expr, scale: Expr, zero: Expr) -> Expr:
        quotient = _quotient(op, x, scale)
        if dtype.is_float:
            return quotient + zero.cast(quotient.dtype)
        if op.target.has("Round") or quotient.dtype is DOUBLE:
            return b.Round(quotient).cast(FLOAT) + zero
        # A quotient that is too large for this to round it saturates anyway.
        return (quotient + NO_FRACTION) - (NO_FRACTION - zero)

    level = _with_parameters(op, op.inputs[0], shifted)
    if dtype.is_float:
        saturate = op.attrs["saturate"] if dtype in FLOAT8 else None
        return b.op("Cast-24", level, to=dtype, saturate=saturate)  # It saturates infinity too.
    level = b.Clip(level, *dtype.limits)
    if dtype.bits < 8:
        level = level.cast(DType.INT8).within(*dtype.limits)
    return level.cast(dtype)


# DequantizeLinear.


@works_around("unusual-blocks", kinds="DequantizeLinear")
def a_byte_for_each_element(op: Match, b: Builder) -> Expr:
    (x, scale), zero = op.inputs, _zero_point(op)
    require(x.dtype is DType.INT4)
    return op.again(x.cast(DType.INT8), scale, None if zero is None else zero.cast(DType.INT8))


@decomposes("DequantizeLinear", *_VERSIONS)
def weight_in_floats(op: Match, b: Builder) -> Expr:
    """For one that a formula has made, where the target keeps no weight quantized."""
    require("weights" not in op.target.convention.forms and not op.target.has(op.kind))
    return b.constant(present(weight_of(op.raw.results[0])).floats())


@decomposes("DequantizeLinear", *_VERSIONS)
def dequantize_wider_values(op: Match, b: Builder) -> Expr:
    (x, scale), zero = op.inputs, _zero_point(op)
    wider = _carrier(op, x.dtype)
    return op.again(x.cast(wider), scale, None if zero is None else zero.cast(wider))


@decomposes("DequantizeLinear", *_VERSIONS)
def dequantize_to_floats(op: Match, b: Builder) -> Expr:
    x, scale = op.inputs
    require({scale.dtype, op.result.dtype} != {FLOAT} and _takes(op, x.dtype))
    result = op.again(x, scale.cast(FLOAT), _zero_point(op), output_dtype=None)
    return result.cast(op.result.dtype)


@decomposes("DequantizeLinear", *_VERSIONS)
def dequantize_and_then_scale(op: Match, b: Builder) -> Expr:
    """Not for a weight in blocks. No runtime fuses that, or folds it as it folds a Cast."""
    x = op.inputs[0]
    require(_takes(op, x.dtype) and not (x.is_const and op.attrs.get("block_size")))
    is_symmetric = any(each.name == "zero-points" for each in op.target.broken(op.raw))
    single = None if is_symmetric else _single_zero_point(op, x.dtype)

    def scaled(level: Expr, scale: Expr, zero: Expr) -> Expr:
        return (level - zero if single is None else level) * scale.cast(FLOAT)

    # Without a zero point, onnxruntime's optimizer takes the type for uint8 after a Reshape.
    level = b.DequantizeLinear(x, 1.0, 0 if single is None else single)
    return _with_parameters(op, level, scaled).cast(op.result.dtype)


@decomposes("DequantizeLinear", *_VERSIONS)
def dequantize_by_arithmetic(op: Match, b: Builder) -> Expr:
    def scaled(level: Expr, scale: Expr, zero: Expr) -> Expr:
        return (level - zero) * scale.cast(FLOAT)

    return _with_parameters(op, op.inputs[0].cast(FLOAT), scaled).cast(op.result.dtype)


@decomposes("DynamicQuantizeLinear", 11)
def over_the_range_of_the_data(op: Match, b: Builder) -> list[Expr]:
    (x,) = op.inputs
    is_inexact = any(each.name == "exposed-levels" for each in op.target.broken(op.raw))
    require(x.is_const or not is_inexact, "the target may round a tie to the other level")
    low = b.Min(b.ReduceMin(x, keepdims=0), 0).scalar()
    high = b.Max(b.ReduceMax(x, keepdims=0), 0).scalar()
    scale = (high - low) / UINT8.limits[1] + (~(high > low)).cast(FLOAT)
    zero = b.QuantizeLinear(-low, scale, b.constant(0, UINT8))
    return [b.QuantizeLinear(x, scale, zero), scale, zero]


@works_around("zero-ranges")
def never_a_scale_of_zero(op: Match, b: Builder) -> list[Expr]:
    """ONNX's formula gives zeros the scale 0, and its tests and onnxruntime give them 1."""
    b.excused += ("zero-ranges",)
    levels, scale, zero = op.again_multi(3, *op.inputs)
    return [levels, b.Where(scale > 0, scale, 1), zero]
