"""Products of integer matrices, with the scaling that onnxruntime fuses into them, and its LSTM."""

from __future__ import annotations

from onnxc.ir.dtypes import FLOAT
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, require

_UNROUNDED = "its input and its state are no longer rounded to 8 bits"


def _plain(parameter: Expr) -> Expr:
    """A list of one is for all elements, and must add no axis."""
    return parameter.scalar() if parameter.is_single else parameter


def _is_per_column(scale: Expr, right: Expr) -> bool:
    return scale.rank <= 1 or scale.shape == (*right.shape[:-2], 1, right.shape[-1])


def _scaled(op: Match, total: Expr, first: Expr, second: Expr) -> Expr:
    """The optimizer may hand the two scales over in either order."""
    (left, right, *_), bias = op.inputs, op.optional("bias")
    scale = _plain(first).cast(FLOAT) * _plain(second).cast(FLOAT)
    if bias is not None:
        is_plain = (first.is_single or second.is_single) and _is_per_column(scale, right)
        require(is_plain, "with such scales, onnxruntime scales the bias too, unlike its manual")
    if scale.rank > 1:
        fits = right.rank > 1 and scale.rank <= max(left.rank, right.rank)
        require(fits, "its scales have more axes than its matrices")
        scale = scale.squeeze(-2) if left.rank == 1 else scale
    result = total.cast(FLOAT) * scale
    return (result if bias is None else result + _plain(bias).cast(FLOAT)).cast(op.result.dtype)


@decomposes("com.microsoft.MatMulIntegerToFloat")
def scaled_to_floats(op: Match, b: Builder) -> Expr:
    left, right, left_scale, right_scale = op.inputs
    total = b.MatMulInteger(left, right, op.optional("a_zero_point"), op.optional("b_zero_point"))
    return _scaled(op, total, left_scale, right_scale)


@decomposes("com.microsoft.DynamicQuantizeMatMul")
def quantized_first(op: Match, b: Builder) -> Expr:
    x, right, right_scale = op.inputs
    left, left_scale, left_zero = b.multi("DynamicQuantizeLinear", 3, x)
    total = b.MatMulInteger(left, right, left_zero, op.optional("b_zero_point"))
    return _scaled(op, total, left_scale, right_scale)


@decomposes("com.microsoft.MatMulInteger16")
def in_32_bits(op: Match, b: Builder) -> Expr:
    return b.MatMul(*(each.cast(op.result.dtype) for each in op.inputs))


@decomposes("com.microsoft.QGemm")
def integer_gemm(op: Match, b: Builder) -> Expr:
    """C is added to the integers, so `alpha` scales it too."""
    left, left_scale, left_zero, right, right_scale, right_zero = op.inputs
    addend, y_scale, y_zero = map(op.optional, ("C", "y_scale", "y_zero_point"))
    require((y_scale is None) == (y_zero is None), "it has only one of y_scale and y_zero_point")
    left = left.transpose(1, 0) if op.attrs["transA"] else left
    right = right.transpose(1, 0) if op.attrs["transB"] else right
    total = b.MatMulInteger(left, right, left_zero, right_zero)
    total = (total if addend is None else total + addend).cast(FLOAT)
    scale: Expr = left_scale.scalar() * op.attrs["alpha"] * right_scale
    if y_scale is None or y_zero is None:
        return total * scale
    return b.QuantizeLinear(total * (scale / y_scale.scalar()), 1.0, y_zero.scalar())


@decomposes("com.microsoft.DynamicQuantizeLSTM")
def lstm_on_dequantized_weights(op: Match, b: Builder) -> list[Expr]:
    """Its weights have their last two axes swapped, and a scale for each direction or gate."""
    if not op.options.unrounds(op.raw.names):
        op.approximate("float-activations", _UNROUNDED)

    def weights(levels: Expr, scale: Expr, zero: Expr) -> Expr:
        if scale.rank == zero.rank == 1:
            return b.DequantizeLinear(levels, scale, zero, axis=0).transpose(0, 2, 1)
        scale, zero = (p.unsqueeze(1) if p.rank == 2 else p.along(0, 3) for p in (scale, zero))
        if levels.is_const and scale.shape == zero.shape and not op.target.has("DequantizeLinear"):
            # Each gate's column is one block. Such a target may get the weight as floats.
            blocks = {"axis": 1, "block_size": levels.length(1)}
            return b.DequantizeLinear(levels, scale, zero, **blocks).transpose(0, 2, 1)
        return ((levels.cast(FLOAT) - zero.cast(FLOAT)) * scale).transpose(0, 2, 1)

    x, w, r, w_scale, w_zero, r_scale, r_zero = op.inputs
    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    others = op.operands[op.position("B") : op.position("W_scale")]
    return b.multi("LSTM", op.output_count, x, w, r, *others, **op.raw.attrs)
