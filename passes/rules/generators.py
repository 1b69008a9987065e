"""Operators that make a tensor from a shape or a count: Range, ConstantOfShape, Expand and Tile."""

from __future__ import annotations

import numpy as np

from onnxc.ir import dims
from onnxc.ir.dtypes import DOUBLE, FLOAT, INT64
from onnxc.passes.conversion import Builder, Expr, Match, decomposes, keeps_meaning, require

keeps_meaning("Expand Tile", 13)
keeps_meaning("ConstantOfShape", 20, 21, 23, 24, 25)
keeps_meaning("Range", 27)

_MAX_CONCATENATED_COPIES = 16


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
    count = _count_of(op)
    require(count.is_const)
    return b.table(count.ints("")[0], np.arange)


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
    _, positions = b.loop(count + is_empty, [b.constant([0.0])], lambda n, idle: [idle, n])
    return b.Tile(positions.flatten(), b.vector(1 - is_empty))


@decomposes("Range", 11, 27)
def scaled_iota(op: Match, b: Builder) -> Expr:
    start, limit, step = (x.scalar() for x in op.inputs)
    if op.dtype.is_integer:
        start, limit, step = (x.cast(INT64) for x in (start, limit, step))
        direction = 1 - 2 * (step < 0).cast(INT64)
        span, stride = (limit - start) * direction, step * direction
        count = (b.Max(span, 0) + (stride - 1)) / stride
    else:
        stash = DOUBLE if op.dtype is DOUBLE or op.attrs.get("stash_type") == DOUBLE else FLOAT
        start, limit, step = (x.cast(stash) for x in (start, limit, step))
        count = b.Max(b.Ceil((limit - start) / step).cast(INT64), 0)
    return (b.iota(count.within(0)).cast(start.dtype) * step + start).cast(op.dtype)


@decomposes("ConstantOfShape", 9, 20, 21, 23, 24, 25)
def expanded_scalar(op: Match, b: Builder) -> Expr:
    fill = op.attrs["value"]
    return b.full(op.inputs[0], 0.0 if fill is None else fill.array().reshape(()))


@decomposes("Expand", 8, 13)
def by_tiling(op: Match, b: Builder) -> Expr:
    """Repeats each axis of length one as often as the shape asks."""
    x, shape = op.inputs
    if x.value.shape is not None and x.type == op.result.type:
        return x
    rank = op.result.rank
    shape = b.vector(*[1] * (rank - shape.length(0)), shape)
    x = x.unsqueeze(*range(rank - x.rank))
    if all(size == 1 for size in x.shape):
        return b.Tile(x, shape)
    pairs = zip(x.shape, shape.elements)
    grows = [None if dims.broadcast(size, wish) != size else 0 for size, wish in pairs]
    grows = [1 if size == 1 else each for size, each in zip(x.shape, grows)]
    mask = (b.Shape(x) == 1).cast(INT64) if None in grows else b.constant(grows, INT64)
    return b.Tile(x, (shape - 1) * mask + 1)


@decomposes("Tile", 6, 13)
def by_concatenating(op: Match, b: Builder) -> Expr:
    x, repeats = op.inputs
    require(
        repeats.is_const and repeats.bounds[0] > 0 and repeats.bounds[1] <= _MAX_CONCATENATED_COPIES
    )
    for axis, count in enumerate(repeats.ints("")):
        x = b.concat([x] * count, axis)
    return x


@decomposes("Tile", 6, 13)
def by_gathering(op: Match, b: Builder) -> Expr:
    x, repeats = op.inputs
    require(repeats.is_const or op.target.has("Range") or op.target.has("Tile", FLOAT))
    for axis in range(x.rank):
        if repeats.elements[axis] != 1:
            size = x.dim(axis)
            x = x.take(b.iota((size * repeats.take(axis)).within(0)) % b.Max(size, 1), axis)
    return x
