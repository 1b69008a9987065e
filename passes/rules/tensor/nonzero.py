"""NonZero and Compress, which find the true elements of a mask."""

from __future__ import annotations

from onnxc.ir.dtypes import BOOL, FLOAT, INT64, STRING
from onnxc.passes.formulas.searching import count_at_most, true_positions
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning, require

REVIEWED = (
    keeps_meaning("NonZero", 13),
    keeps_meaning("Compress", 28),
)


def _flat_mask(op: Match) -> Expr:
    (x,) = op.inputs
    return (x != "" if op.dtype is STRING else x.cast(BOOL)).flatten()


def _coordinates(op: Match, places: Expr) -> Expr:
    """One row for each axis, from places in the flattened input."""
    (x,), b = op.inputs, op.b
    if x.rank == 0:
        return b.full([0, places.dim(0)], 0)
    rows = []
    for size in x.dims[:0:-1]:
        outer = places / b.Max(size, 1)
        rows.append(places - outer * size)
        places = outer
    return b.concat([row.unsqueeze(0) for row in [places, *rows[::-1]]], 0)


@decomposes("NonZero", 9, 13)
def of_a_constant(op: Match, b: Builder) -> Expr:
    mask = _flat_mask(op)
    require(mask.is_const)
    return _coordinates(op, true_positions(mask))


@decomposes("NonZero", 9, 13)
def of_a_mask(op: Match, b: Builder) -> Expr:
    require(op.dtype is not BOOL and op.target.has("NonZero", BOOL))
    return b.NonZero(_flat_mask(op).reshape(b.Shape(op.inputs[0])))


@decomposes("NonZero", 9, 13)
def by_sorting_the_mask(op: Match, b: Builder) -> Expr:
    """TopK keeps equal elements in their order. The added zero gives it something to sort."""
    mask = _flat_mask(op)
    require(mask.value.static_shape and op.target.has("TopK"))
    keys = b.concat([mask.cast(FLOAT), b.constant([0.0])], 0)
    _, order = b.multi("TopK", 2, keys, b.Shape(keys), axis=0)
    total = keys.sum(0) if FLOAT.holds_integers(0, mask.length(0)) else mask.cast(INT64).sum(0)
    return _coordinates(op, order.take(b.iota(total.cast(INT64).within(0))))


@decomposes("NonZero", 9, 13)
def by_searching_the_counts(op: Match, b: Builder) -> Expr:
    """Before the n-th hit, counted from zero, lie the places with at most n hits up to them."""
    counts = b.CumSum(_flat_mask(op).cast(INT64), 0).within(0)
    total = b.vector(0, counts).take(counts.dim(0))
    return _coordinates(op, count_at_most(counts, b.iota(total)))


@decomposes("Compress", 9, 11, 28)
def at_the_true_positions(op: Match, b: Builder) -> Expr:
    (x, condition), axis = op.inputs, op.attrs["axis"]
    positions = true_positions(condition.flatten())
    return x.flatten().take(positions) if axis is None else x.take(positions, axis)
