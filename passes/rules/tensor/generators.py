"""Operators that make a tensor from a shape or a count: Range and ConstantOfShape."""

from __future__ import annotations

import numpy as np

from onnxc.ir import dims
from onnxc.ir.dtypes import DOUBLE, FLOAT, INT64
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning, require

REVIEWED = (
    keeps_meaning("ConstantOfShape", 20, 21, 23, 24, 25),
    keeps_meaning("Range", 27),
)


def _count_of(op: Match) -> Expr:
    """`n`, if the operator is Range(0, n, 1) on int64, to which every other Range is reduced."""
    start, limit, step = op.inputs
    require(op.dtype is INT64 and start.bounds == (0, 0) and step.bounds == (1, 1))
    require(limit.bounds[0] >= 0)
    return limit.scalar()


@decomposes("Range", 11, 27)
def on_scalars(op: Match, b: Builder) -> Expr:
    """Exporters give it lists of one, which runtimes take and ONNX's checker does not."""
    require(any(x.value.shape for x in op.inputs))
    return op.again(*(x.scalar() for x in op.inputs))


@decomposes("Range", 11, 27)
def iota_as_a_table(op: Match, b: Builder) -> Expr:
    least, most = _count_of(op).bounds
    require(least == most)
    return b.table(int(most), np.arange, INT64)


@decomposes("Range", 11, 27)
def iota_by_nonzero(op: Match, b: Builder) -> Expr:
    require(op.target.has("NonZero"))
    return b.NonZero(b.full([_count_of(op)], 1.0)).squeeze(0)


@decomposes("Range", 11, 27)
def iota_by_pooling(op: Match, b: Builder) -> Expr:
    """Each window of one has its maximum at its own position. Pooling takes no empty input."""
    count = _count_of(op)
    is_empty = (count == 0).cast(INT64)
    ones = b.full([1, 1, count + is_empty], 1.0)
    _, positions = b.multi("MaxPool", 2, ones, kernel_shape=[1])
    return b.Tile(positions.flatten(), b.vector(1 - is_empty))


@decomposes("Range", 11, 27)
def iota_by_looping(op: Match, b: Builder) -> Expr:
    count = _count_of(op)
    is_empty = (count == 0).cast(INT64)  # Without an iteration, runtimes disagree on the shape.
    # Loop-1 insists on a carried value.
    _, positions = b.loop(
        count + is_empty, [b.constant([0.0])], lambda n, idle: [idle, n.unsqueeze(0)]
    )
    return b.Tile(positions.flatten(), b.vector(1 - is_empty))


@decomposes("Range", 11, 27)
def scaled_iota(op: Match, b: Builder) -> Expr:
    start, limit, step = (x.scalar() for x in op.inputs)
    if op.dtype.is_integer:
        dtype, counted = INT64, _integer_count
    else:
        dtype = DOUBLE if DOUBLE in (op.dtype, op.attrs.get("stash_type")) else FLOAT
        counted = _float_count
    start, limit, step = (x.cast(dtype) for x in (start, limit, step))
    (count,) = op.result.value.static_shape or [counted(op, start, limit, step).within(0)]
    return (b.iota(count).cast(dtype) * step + start).cast(op.dtype)


def _float_count(op: Match, start: Expr, limit: Expr, step: Expr) -> Expr:
    """Runtimes and ONNX's inference divide doubles: a float may round down to a whole number."""
    dtype = DOUBLE if op.target.has("Div", DOUBLE) else step.dtype
    steps = (limit - start).cast(dtype) / step.cast(dtype)
    whole = steps.cast(INT64)
    return op.b.Max(whole + (steps > whole.cast(dtype)).cast(INT64), 0)


def _integer_count(op: Match, start: Expr, limit: Expr, step: Expr) -> Expr:
    """The ceiling of `(limit - start) / step`, or zero, although the difference may overflow."""
    direction = 1 - 2 * (step < 0).cast(INT64)
    heads_there = (start <= limit) ^ (step < 0)
    span = (limit - start) * heads_there.cast(INT64)
    stride = max(-step.bounds[0], step.bounds[1])
    farthest = max(limit.bounds[1] - start.bounds[0], start.bounds[1] - limit.bounds[0])
    if INT64.holds_integers(0, min(farthest, stride * dims.MAX_SIZE) + stride):
        return (span + (step - direction)) / step
    start = start * (step != -1).cast(INT64)  # The least integer cannot be divided by -1.
    ends = op.b.vector(start, start + span)
    quotients = ends // step
    rests = (ends - quotients * step) * direction
    return quotients.take(1) - quotients.take(0) + (rests.take(1) > rests.take(0)).cast(INT64)


@decomposes("ConstantOfShape", 9, 20, 21, 23, 24, 25)
def expanded_scalar(op: Match, b: Builder) -> Expr:
    fill = op.attrs["value"]
    return b.full(op.inputs[0], 0.0 if fill is None else fill.array().reshape(()))
