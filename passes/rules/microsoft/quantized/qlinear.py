"""The QLinear operators, and onnxruntime's QuantizeLinear and DequantizeLinear.

An operand is three inputs in a row: levels, a scale and a zero point. Most operators become their
float form between DequantizeLinear and QuantizeLinear, the pattern that accelerators match on.
"""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from onnxc.dialects.microsoft.shapes.qlinear import has_channels_last
from onnxc.dialects.onnx.shapes.windows import with_overhang
from onnxc.ir.dtypes import FLOAT, DType
from onnxc.passes.formulas.windows import is_same_padded, pads_of, windows
from onnxc.passes.rewriting import (
    Builder,
    Expr,
    MalformedError,
    Match,
    decomposes,
    present,
    require,
)

_ARITHMETIC = "com.microsoft.QLinearAdd com.microsoft.QLinearMul"
_NEAR = 1e-4
"""Float rounding may move a result across a tie from this many levels away."""
_RARE = 1e-3
"""Five times the share of results that lie so near a tie by chance."""


class Parameters(NamedTuple):
    """The numbers that the levels of a tensor stand for. Both parameters are scalars."""

    scale: Expr
    zero: Expr

    @staticmethod
    def at(op: Match, position: int, dtype: DType) -> Parameters:
        """From a scale at this position, and the zero point that may follow it."""
        scale, zero, *_ = [*op.operands[position:], None]
        assert scale is not None
        return Parameters(
            scale.scalar(), op.b.constant(0, dtype) if zero is None else zero.scalar()
        )

    def dequantized(self, levels: Expr) -> Expr:
        return levels.b.DequantizeLinear(levels, self.scale, self.zero)

    def steps(self, levels: Expr) -> Expr:
        """How far the levels are from the zero point, as floats."""
        return levels.b.DequantizeLinear(levels, 1.0, self.zero)

    def quantized(self, x: Expr) -> Expr:
        return x.b.QuantizeLinear(x, self.scale, self.zero)

    def rounded(self, steps: Expr) -> Expr:
        """The levels that are so far from the zero point."""
        return steps.b.QuantizeLinear(steps, 1.0, self.zero)

    def shifted_and_rounded(self, steps: Expr) -> Expr:
        """The same, but the zero point is added first, so that a tie goes to the even level."""
        origin = steps.b.constant(0, self.zero.dtype)
        return steps.b.QuantizeLinear(steps + self.zero.cast(FLOAT), 1.0, origin)


def _operand(op: Match, position: int) -> tuple[Expr, Parameters]:
    levels = present(op.operands[position])
    return levels, Parameters.at(op, position + 1, levels.dtype)


def _dequantized(op: Match, position: int) -> Expr:
    levels, grid = _operand(op, position)
    return grid.dequantized(levels)


@decomposes("com.microsoft.DequantizeLinear com.microsoft.QuantizeLinear")
def as_the_standard_one(op: Match, b: Builder) -> Expr:
    return b.op(op.kind.rpartition(".")[2], *op.operands, axis=op.attrs["axis"])


def _is_edited(op: Match) -> bool:
    """Then roundings are taken away, which takes plain pairs. Where a tie falls matters no more."""
    return op.options.removes_roundings


def _has_few_ties(op: Match) -> bool:
    """Scales in a simple ratio, such as 1 to 2, put many results halfway between two levels."""
    left, right, result = (Parameters.at(op, position, op.dtype) for position in (1, 4, 6))
    if not all(each.is_const for each in (*left, *right, result.scale)):
        return False
    levels = np.arange(256.0) + op.dtype.limits[0]
    combine = np.add if op.kind.endswith("Add") else np.multiply
    with np.errstate(all="ignore"):
        x, y = ((levels - each.zero.data("")) * each.scale.data("") for each in (left, right))
        steps = combine.outer(x, y) / result.scale.data("")
        return bool(np.mean(abs(steps % 1 - 0.5) < _NEAR) < _RARE)


def _are_unrelated(first: Expr, second: Expr) -> bool:
    """Whether two scales are in no simple ratio. Then a mean of levels is seldom a tie."""
    if not all(each.is_const and 0 < each.bounds[0] < np.inf for each in (first, second)):
        return False
    ratio = float(first.bounds[0] / second.bounds[0])
    return abs(Fraction(ratio).limit_denominator(128) / ratio - 1) > 2.0 ** (2 - FLOAT.digits)


@decomposes(_ARITHMETIC)
def arithmetic_on_floats(op: Match, b: Builder) -> Expr:
    require(_is_edited(op) or _has_few_ties(op))
    x, y = _dequantized(op, 0), _dequantized(op, 3)
    return Parameters.at(op, 6, op.dtype).quantized(x + y if op.kind.endswith("Add") else x * y)


@decomposes(_ARITHMETIC)
def arithmetic_on_levels(op: Match, b: Builder) -> Expr:
    """With the scales divided first, as in the kernels, a tie stays an exact one."""
    (x, left), (y, right), result = _operand(op, 0), _operand(op, 3), Parameters.at(op, 6, op.dtype)
    x, y = left.steps(x), right.steps(y)
    if op.kind.endswith("Add"):
        steps = x * (left.scale / result.scale) + y * (right.scale / result.scale)
    else:
        steps = x * y * (left.scale * right.scale / result.scale)
    return result.shifted_and_rounded(steps)


@decomposes("com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid")
def activation_on_floats(op: Match, b: Builder) -> Expr:
    kind = op.kind.removeprefix("com.microsoft.QLinear")
    return Parameters.at(op, 3, op.dtype).quantized(b.op(kind, _dequantized(op, 0), **op.attrs))


@decomposes("com.microsoft.QLinearSoftmax")
def softmax_on_floats(op: Match, b: Builder) -> Expr:
    """The kernel multiplies by the whole part of 1 / y_scale, and does not divide by y_scale."""
    x, axis, result = _dequantized(op, 0), op.attrs["axis"], Parameters.at(op, 3, op.dtype)
    if op.attrs["opset"] >= 13 or axis == -1:
        shares = b.Softmax(x, axis=axis)
    else:
        shares = b.Softmax(b.Flatten(x, axis=axis), axis=1).reshape(b.Shape(x))
    inverse = 1 / result.scale
    if _is_edited(op) or (inverse.is_const and inverse.bounds[0] % 1 == 0):
        return result.quantized(shares)
    return result.rounded(shares * b.Floor(inverse))


@decomposes("com.microsoft.QLinearConcat")
def concat_of_floats(op: Match, b: Builder) -> Expr:
    count = len(op.operands)
    if count < 5 or count % 3 != 2:
        raise MalformedError("each of its tensors needs a scale and a zero point")
    parts = [_dequantized(op, position) for position in range(2, count, 3)]
    return Parameters.at(op, 0, op.result.dtype).quantized(b.concat(parts, op.attrs["axis"]))


@decomposes("com.microsoft.QLinearWhere")
def where_on_floats(op: Match, b: Builder) -> Expr:
    chosen = b.Where(op.inputs[0], _dequantized(op, 1), _dequantized(op, 4))
    return Parameters.at(op, 7, op.result.dtype).quantized(chosen)


def _image(op: Match) -> Expr:
    """The first input, with its channels where ONNX has them."""
    x = op.inputs[0]
    return x.moveaxis(-1, 1) if has_channels_last(op.raw) else x


def _laid_out(op: Match, y: Expr) -> Expr:
    return y.moveaxis(1, -1) if has_channels_last(op.raw) else y


def _window_attributes(op: Match) -> dict[str, Any]:
    return op.raw.attrs | {"channels_last": None}


@decomposes("com.microsoft.QLinearConv")
def convolution(op: Match, b: Builder) -> Expr:
    return _laid_out(op, b.QLinearConv(_image(op), *op.operands[1:], **_window_attributes(op)))


@decomposes("com.microsoft.NhwcMaxPool")
def max_pool(op: Match, b: Builder) -> Expr:
    return _laid_out(op, b.MaxPool(_image(op), **op.raw.attrs))


@decomposes("com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool")
def global_average(op: Match, b: Builder) -> Expr:
    """The kernel sums the levels, and scales once. So it does where one window covers the image."""
    x, given, result = op.inputs[0], Parameters.at(op, 1, op.dtype), Parameters.at(op, 3, op.dtype)
    axes = range(1, x.rank - 1) if has_channels_last(op.raw) else range(2, x.rank)
    if "kernel_shape" in op.attrs:
        require(not _is_edited(op))
        require(op.attrs["kernel_shape"] == tuple(x.shape[axis] for axis in axes))
        require(not is_same_padded(op) and not any(w.before or w.after for w in windows(op)))
    area = b.product([x.dim(axis) for axis in axes]).cast(FLOAT)
    total = given.steps(x).sum(*axes, keepdims=True)
    return result.rounded(total * (given.scale / (result.scale * area)))


@decomposes("com.microsoft.QLinearAveragePool")
def average_pool(op: Match, b: Builder) -> Expr:
    """Unlike in AveragePool, `count_include_pad` also counts what a last window lacks."""
    x, given, result = _image(op), Parameters.at(op, 1, op.dtype), Parameters.at(op, 3, op.dtype)
    attrs = _window_attributes(op)
    if op.attrs["count_include_pad"] and not is_same_padded(op):
        axes = [with_overhang(op.raw, *each) for each in zip(windows(op), x.shape[2:])]
        attrs |= {"pads": pads_of(axes), "auto_pad": None, "ceil_mode": None}
    means = b.AveragePool(given.dequantized(x), **attrs)
    if _is_edited(op) or result.zero.bounds == (0, 0) or _are_unrelated(given.scale, result.scale):
        return _laid_out(op, result.quantized(means))
    return _laid_out(op, result.shifted_and_rounded(means / result.scale))
