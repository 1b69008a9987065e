"""MatMulInteger, ConvInteger, QLinearMatMul and QLinearConv.

Every runtime multiplies floats, and quickly. That is exact while no sum can pass 2^24, so a longer
sum is taken in parts, which are added as integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from onnxc.ir.dtypes import DOUBLE, FLOAT, INT32, INT64, DType
from onnxc.passes.rewriting import Builder, Decline, Expr, Match, decomposes, keeps_meaning, require

REVIEWED = keeps_meaning("QLinearMatMul", 21)

_EXACT_SUM = 2**FLOAT.digits
_MAX_PARTS = 64
_DIGIT_WIDTHS = ((8, 8), (4, 8), (4, 4), (2, 4), (2, 2))


class _Factor(NamedTuple):
    """An operand less its zero point, and a bound on the size of its elements."""

    values: Expr
    reach: int


def _centred(x: Expr, zero: Expr | None, dtype: DType) -> _Factor:
    zero = x.b.constant(0, x.dtype) if zero is None else zero
    reach = max(x.bounds[1] - zero.bounds[0], zero.bounds[1] - x.bounds[0], 1)
    return _Factor(x.cast(dtype) - zero.cast(dtype), reach)


def _per_row(parameter: Expr, left: Expr) -> Expr:
    return _per_line(parameter, left, 2)


def _per_column(parameter: Expr, right: Expr) -> Expr:
    return _per_line(parameter, right, 1)


def _per_line(parameter: Expr, operand: Expr, rank: int) -> Expr:
    """A vector is a single row or column, so its list has one entry, and must add no axis."""
    if parameter.rank != 1:
        return parameter
    is_single = parameter.value.static_shape is None and operand.rank == 1
    return parameter.scalar() if is_single else _along(parameter, 0, rank)


def _along(parameter: Expr, axis: int, rank: int) -> Expr:
    return parameter.scalar() if parameter.is_single else parameter.along(axis, rank)


def _matrices(op: Match, dtype: DType) -> tuple[_Factor, _Factor]:
    left, right = op.inputs
    left_zero, right_zero = op.optional("a_zero_point"), op.optional("b_zero_point")
    if left_zero is not None:
        left_zero = _per_row(left_zero, left)
    if right_zero is not None:
        right_zero = _per_column(right_zero, right)
    return _centred(left, left_zero, dtype), _centred(right, right_zero, dtype)


def _digits(x: Expr, width: int) -> list[tuple[Expr, int]]:
    """Digits no larger than 2^width, with their weights. The last one keeps the sign."""
    digits, base = [], 2**width
    for shift in range(0, 8 - width, width):
        higher = x // base
        digits.append((x - higher * base, 2**shift))
        x = higher
    return [*digits, (x, 2 ** (8 - width))]


def _digit_by_digit(
    op: Match, multiply: Callable[..., Expr], x: _Factor, w: _Factor, terms: Expr
) -> Expr:
    """Long multiplication, with digits so small that a sum of `terms` products stays exact."""
    count = terms.bounds[1]
    if not terms.is_const and count > _EXACT_SUM:
        raise Decline(
            "it needs to know how many products each result sums", shape_of=w.values.value
        )
    fitting = [
        (x_width, w_width)
        for x_width, w_width in _DIGIT_WIDTHS
        if count * min(x.reach, 2**x_width) * min(w.reach, 2**w_width) <= _EXACT_SUM
    ]
    require(fitting, f"each result sums {count:,} products, too many to add exactly as floats")
    x_digits, w_digits = map(_digits, (x.values, w.values), fitting[0])
    first, *others = (
        multiply(x_digit, w_digit).cast(INT32) * (x_weight * w_weight)
        for x_digit, x_weight in x_digits
        for w_digit, w_weight in w_digits
    )
    return sum(others, first)


@decomposes("MatMulInteger", 10)
def in_runs_of_floats(op: Match, b: Builder) -> Expr:
    (left, left_reach), (right, right_reach) = _matrices(op, FLOAT)
    inner = max(right.rank - 2, 0)
    length = right.length(inner) if isinstance(right.shape[inner], int) else left.length(-1)
    require(left_reach * right_reach <= _EXACT_SUM)
    parts = math.ceil(length / (_EXACT_SUM // max(left_reach * right_reach, 1)))
    if parts <= 1:
        return b.MatMul(left, right).cast(INT32)
    require(parts <= _MAX_PARTS)
    run = math.ceil(length / parts)
    runs = [(start, min(start + run, length)) for start in range(0, length, run)]
    sums = [b.MatMul(left.slice(-1, *at), right.slice(inner, *at)).cast(INT32) for at in runs]
    return sum(sums[1:], sums[0])


@decomposes("MatMulInteger", 10)
def in_a_wide_type(op: Match, b: Builder) -> Expr:
    """A double is exact for 2^37 terms. The remainder makes it wrap around as int32 would."""
    dtype = INT32 if op.target.has("MatMul", INT32) else DOUBLE
    require(op.target.has("MatMul", dtype))
    left, right = _matrices(op, dtype)
    product = b.MatMul(left.values, right.values)
    return product if dtype is INT32 else _wrapped(product)


def _wrapped(total: Expr) -> Expr:
    return (total.cast(INT64) % 2**32).cast(INT32)


@decomposes("MatMulInteger", 10)
def matrices_of_digits(op: Match, b: Builder) -> Expr:
    return _digit_by_digit(op, b.MatMul, *_matrices(op, FLOAT), op.inputs[0].dim(-1))


def _planes(op: Match, dtype: DType) -> tuple[_Factor, _Factor]:
    """The padding stands for the zero point, so it is zero once that is subtracted."""
    x, w = op.inputs
    x_zero, w_zero = op.optional("x_zero_point"), op.optional("w_zero_point")
    return (
        _centred(x, None if x_zero is None else x_zero.scalar(), dtype),
        _centred(w, None if w_zero is None else _along(w_zero, 0, w.rank), dtype),
    )


@decomposes("ConvInteger", 10)
def convolutions_of_digits(op: Match, b: Builder) -> Expr:
    convolve, terms = partial(b.Conv, **op.raw.attrs), b.product(op.inputs[1].dims[1:])
    return _digit_by_digit(op, convolve, *_planes(op, FLOAT), terms)


@decomposes("ConvInteger", 10)
def convolution_of_doubles(op: Match, b: Builder) -> Expr:
    require(op.target.has("MatMul", DOUBLE))
    image, kernel = _planes(op, DOUBLE)
    return _wrapped(b.Conv(image.values, kernel.values, **op.raw.attrs))


def _requantized(total: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    level = total.cast(FLOAT) * (scale / y_scale.scalar().cast(FLOAT))
    return total.b.QuantizeLinear(level, 1.0, y_zero.scalar())


@decomposes("QLinearMatMul", 10, 21)
def requantized_product(op: Match, b: Builder) -> Expr:
    left, left_scale, left_zero, right, right_scale, right_zero, y_scale, y_zero = op.inputs
    if left.dtype.is_integer and right.dtype.is_integer:
        total = b.MatMulInteger(left, right, left_zero, right_zero)
    else:
        total = b.MatMul(
            left.cast(FLOAT) - _per_row(left_zero, left).cast(FLOAT),
            right.cast(FLOAT) - _per_column(right_zero, right).cast(FLOAT),
        )
    scale = _per_row(left_scale, left).cast(FLOAT) * _per_column(right_scale, right).cast(FLOAT)
    if scale.rank > 1 and 1 in (left.rank, right.rank):  # A vector's axis is not in the product.
        scale = scale.squeeze(-1 if right.rank == 1 else -2)
        scale = scale.scalar() if total.rank == 0 else scale
    return _requantized(total, scale, y_scale, y_zero)


@decomposes("QLinearConv", 10)
def requantized_convolution(op: Match, b: Builder) -> Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = op.inputs
    if w_zero.bounds[0] == w_zero.bounds[1]:  # onnxruntime's ConvInteger takes no list of them.
        w_zero = b.constant(w_zero.bounds[0], w_zero.dtype)
    total = b.ConvInteger(x, w, x_zero, w_zero, **op.raw.attrs)
    if (bias := op.optional("B")) is not None:
        total = total + bias.along(1, w.rank)
    return _requantized(total, x_scale.scalar() * _along(w_scale, 1, w.rank), y_scale, y_zero)
