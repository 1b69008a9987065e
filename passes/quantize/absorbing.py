"""Patterns that bring every quantized form to one: float operators, pairs and quantized weights."""

from __future__ import annotations

import numpy as np

from onnxc.dialects.microsoft.shapes.qlinear import has_channels_last
from onnxc.dialects.onnx.quantized import (
    DQ,
    REARRANGING,
    Q,
    carried,
    converted_constant,
    rearranged_weight,
    single_grid,
)
from onnxc.dialects.onnx.traits import RESHAPES
from onnxc.ir.dtypes import FLOAT
from onnxc.ir.graph import Op, Value
from onnxc.passes.formulas.windows import is_same_padded
from onnxc.passes.quantize.floats import span_of
from onnxc.passes.rewriting import FIRST, Builder, Expr, Match, present, require, simplifies
from onnxc.passes.rules.microsoft.experts import as_a_plain_mixture
from onnxc.passes.rules.microsoft.quantized.quantized_tables import from_a_quantized_weight

DYNAMIC = "DynamicQuantizeLinear"
_LEAST_SCALE = 1e-20
"""That of a tensor of zeros, which ONNX leaves open. A quotient by it stays finite."""


def _dequantized(levels: Expr, scale: Expr, zero: Expr | None, axis: int | None = None) -> Expr:
    """With an `axis`, the parameters may be lists along it."""
    require(levels.dtype.is_integer and scale.dtype is FLOAT)
    b = levels.b
    zero = b.constant(0, levels.dtype) if zero is None else zero
    if scale.is_single and zero.is_single:
        return b.DequantizeLinear(levels, scale.scalar(), zero.scalar())
    require(axis is not None and max(scale.rank, zero.rank) == 1 and levels.rank > 1)
    axis = levels.axis(present(axis))
    scale, zero = (b.Expand(each, [levels.length(axis)]) for each in (scale, zero))
    return b.DequantizeLinear(levels, scale, zero, axis=axis)


def _operand(op: Match, position: int, axis: int | None = None) -> Expr:
    levels, scale, zero = op.operands[position : position + 3]
    require(present(scale).is_const and (zero is None or zero.is_const))
    return _dequantized(present(levels), present(scale), zero, axis)


def _bias(levels: Expr, scale: Expr) -> Expr:
    return _dequantized(levels, scale, None) if scale.is_single else _listed(levels, scale)


def _listed(levels: Expr, scale: Expr) -> Expr:
    b, shape = levels.b, levels.lengths
    require(shape == scale.lengths)
    return b.DequantizeLinear(levels, scale, b.full(shape, 0, levels.dtype), axis=0)


def _quantized(y: Expr, scale: Expr, zero: Expr) -> Expr:
    require(scale.dtype is FLOAT and scale.is_single and zero.is_single)
    return y.b.QuantizeLinear(y, scale.scalar(), zero.scalar())


# The QLinear operators.


@simplifies("QLinearConv", FIRST)
def convolution_between_pairs(op: Match, b: Builder) -> Expr:
    _, x_scale, _, _, w_scale, _, y_scale, y_zero = op.inputs
    x, w, bias = _operand(op, 0), _operand(op, 3, axis=0), op.optional("B")
    bias = None if bias is None else _bias(bias, x_scale.scalar() * w_scale)
    return _quantized(b.Conv(x, w, bias, **op.raw.attrs), y_scale, y_zero)


@simplifies("QLinearMatMul", FIRST)
def product_between_pairs(op: Match, b: Builder) -> Expr:
    return _quantized(b.MatMul(_operand(op, 0), _operand(op, 3, axis=-1)), *op.inputs[6:])


@simplifies("com.microsoft.QGemm", FIRST)
def gemm_between_pairs(op: Match, b: Builder) -> Expr:
    """C is added to the integers, so `alpha` scales it too."""
    (_, x_scale, _, _, w_scale, _), attrs = op.inputs, op.attrs
    bias, y_scale, y_zero = map(op.optional, ("C", "y_scale", "y_zero_point"))
    require((y_scale is None) == (y_zero is None))
    x, w = _operand(op, 0), _operand(op, 3, axis=0 if attrs["transB"] else 1)
    bias = None if bias is None else _bias(bias, x_scale.scalar() * w_scale * attrs["alpha"])
    y = b.Gemm(x, w, bias, **{name: attrs[name] for name in ("alpha", "transA", "transB")})
    return y if y_scale is None or y_zero is None else _quantized(y, y_scale, y_zero)


@simplifies("com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool", FIRST)
def average_between_pairs(op: Match, b: Builder) -> Expr:
    x, is_last = _operand(op, 0), has_channels_last(op.raw)
    image = x.moveaxis(-1, 1) if is_last else x
    if "kernel_shape" in op.attrs:
        require(op.attrs["kernel_shape"] == image.shape[2:] and not is_same_padded(op))
        require(not any(op.attrs["pads"] or ()))
    means = b.GlobalAveragePool(image)
    scale, zero, *_ = [*op.operands[3:], None]
    zero = b.constant(0, op.dtype) if zero is None else zero
    return _quantized(means.moveaxis(1, -1) if is_last else means, present(scale), zero)


# Integer products, whose sums are scaled afterwards.


@simplifies("Mul", FIRST)
def scaled_product(op: Match, b: Builder) -> Expr:
    total, scale = op.inputs if op.inputs[0].source("Cast") else op.inputs[::-1]
    (sums,) = total.operands_of("Cast")
    sums, bias = sums.source("Add") or (sums, None)
    product = Match(sums.producer("ConvInteger MatMulInteger"), b, op.attempt)
    x, w, x_zero, w_zero = [*product.operands, None, None][:4]
    x, w, b.origin = present(x), present(w), product.raw.origin
    is_pinned = x.is_const and w.is_const  # Its quantizer has been folded.
    x_scale, w_scale = (b.constant(1.0), scale) if is_pinned else _factors(scale, x)
    require(op.dtype is FLOAT and scale.rank <= sums.rank)
    channel = 1 if product.kind == "ConvInteger" else sums.rank - 1
    lengths = [1] * (sums.rank - w_scale.rank) + w_scale.lengths
    require(all(length == 1 or axis == channel for axis, length in enumerate(lengths)))
    numbers = _dequantized(x, x_scale, x_zero)
    if product.kind == "MatMulInteger":
        y = b.MatMul(numbers, _dequantized(w, w_scale.flatten(), w_zero, -1))
    else:
        y = b.Conv(numbers, _dequantized(w, w_scale.flatten(), w_zero, 0), **product.raw.attrs)
    return y if bias is None else y + _floored_bias(op, bias, x, w_scale)


def _floored_bias(op: Match, steps: Expr, levels: Expr, w_scale: Expr) -> Expr:
    """Early quantizers add a bias to the sums, as the Floor of its quotient by their scale."""
    b, (x,) = op.b, levels.operands_of(DYNAMIC)
    (whole,) = Expr(b, steps.value.before(RESHAPES)).operands_of("Cast")
    bias, divisor = whole.operands_of("Floor")[0].operands_of("Div")
    factor = _factors(divisor, levels)[1]
    require(bias.is_const and bias.shape == whole.shape and x.rank <= op.result.rank)
    require(w_scale.is_single and np.array_equal(factor.data("a scale"), w_scale.data("a scale")))
    bias = bias.reshape(*steps.lengths)
    if op.options.restores_floats:
        return bias
    if op.target.computes_in_halves:  # Their sums are coarser than such a step.
        return bias
    step = b.Max(span_of(x)[1] / levels.dtype.limits[1], _LEAST_SCALE) * w_scale
    return b.Floor(bias / step) * step


def _factors(scale: Expr, levels: Expr) -> tuple[Expr, Expr]:
    """The scale of these levels, and the rest of the factor."""
    quantizer = Expr(levels.b, _unmoved(levels.value)).producer((Q, DYNAMIC))
    if quantizer.kind == Q:
        own = levels.b.constant(present(single_grid(quantizer)).scale)
        require(scale.is_const)
        return own, scale / own
    require(levels.value.op is quantizer)
    own = Expr(levels.b, present(quantizer.outputs[1]))
    if scale.value is own.value:
        return own, levels.b.constant(1.0)
    first, second = scale.operands_of("Mul")
    require(own.value in (first.value, second.value))
    return own, second if first.value is own.value else first


# Moves and weights.


@simplifies(DQ, FIRST)
def moves_on_floats(op: Match, b: Builder) -> Expr:
    """Levels of a pair or a weight that are only moved. The floats inherit their grid."""
    grid, levels = present(single_grid(op.raw)), op.inputs[0].value
    move = present(levels.op)
    first = _unmoved(levels)
    require(first.const or present(first.op).kind == Q)
    moved, operands = _moved_levels(move, int(grid.zero)), Match(move, b, op.attempt).operands
    require(moved)
    for index, x in enumerate(operands):
        if x is not None and x.value in moved:
            operands[index] = x.dequantized(grid)
    if move.kind == "Pad":
        operands[2:3] = [None] * len(operands[2:3])  # The zero point stands for 0.
    b.origin = move.origin
    results = b.multi(present(move.schema), len(move.outputs), *operands, **move.attrs)
    return results[move.outputs.index(levels)]


@simplifies(DQ, FIRST)
def levels_on_another_grid(op: Match, b: Builder) -> Expr:
    """Toolchains keep one grid with each tensor of levels, and would read these on the first.

    The last pair rounds nothing. It keeps the next layer in integers.
    """
    levels, grid = op.inputs[0], present(single_grid(op.raw))
    own = present(single_grid(levels.producer(Q)))
    require(not own.same(grid))
    steps = levels.dequantized(own) / float(own.scale) + int(own.zero - grid.zero)
    return (steps * float(grid.scale)).rounded(grid)


def _moved_levels(move: Op, zero: int) -> list[Value]:
    """Padding stands for zero only if it is the zero point."""
    if move.kind != "Pad" or move.attr("mode") != "constant":
        return carried(move)
    fill = move.input("constant_value")
    level = fill.const.array().item() if fill and fill.const else None if fill else 0
    return move.operands[:1] * (level == zero)


def _unmoved(levels: Value) -> Value:
    while (op := levels.op) and op.kind != Q and (op.kind == "Pad" or carried(op)):
        levels = op.operands[0]
    return levels


@simplifies(Q, FIRST)
def stored_levels(op: Match, b: Builder) -> Expr:
    """Training leaves float weights behind a pair."""
    return b.constant(present(converted_constant(op.raw)))


@simplifies(REARRANGING, FIRST)
def into_the_weight(op: Match, b: Builder) -> Expr:
    levels, grid = present(rearranged_weight(op.raw))
    return b.constant(levels).dequantized(grid)


@simplifies("com.microsoft.QMoE", FIRST)
def experts_of_quantized_weights(op: Match, b: Builder) -> Expr:
    return as_a_plain_mixture(op)


# Embedding tables.


@simplifies("com.microsoft.GatherBlockQuantized", FIRST)
def table_of_blocks(op: Match, b: Builder) -> Expr:
    return from_a_quantized_weight(op)
