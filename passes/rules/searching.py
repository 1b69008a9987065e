"""NonZero and Compress, and the binary search that finds positions where the target has neither."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxc.ir.dims import MAX_SIZE
from onnxc.ir.dtypes import BOOL, FLOAT, INT64, STRING
from onnxc.passes.conversion import Builder, Expr, Match, decomposes, keeps_meaning, require

keeps_meaning("NonZero", 13)
keeps_meaning("Compress", 28)


def doublings(size: Expr) -> Expr:
    """How often one has to be doubled to reach `size`."""
    powers = size.b.constant([2**n for n in range(MAX_SIZE.bit_length())])
    return (powers < size).cast(FLOAT).sum(0).cast(INT64).within(0, MAX_SIZE.bit_length())


def repeated(
    reach: Expr, carried: Sequence[Expr], step: Callable[..., Sequence[Expr]]
) -> list[Expr]:
    """Takes as many steps as one needs doublings to get to `reach`: unrolled, if that is fixed."""
    if not reach.is_const:
        results = reach.b.loop(doublings(reach), carried, lambda _, *values: step(*values))
        return [new.shaped(old.shape) for old, new in zip(carried, results)]
    for _ in range(max(reach.ints("")[0] - 1, 0).bit_length()):
        carried = step(*carried)
    return list(carried)


def count_at_most(ascending: Expr, limits: Expr) -> Expr:
    """For each limit, how many entries of a sorted list are no greater."""
    b, length = ascending.b, ascending.dim(0)
    table = b.concat([b.constant([0], ascending.dtype), ascending], 0)

    def halve(least: Expr, candidates: Expr) -> list[Expr]:
        half = candidates / 2
        fits = table.take(least + half) <= limits
        return [least + fits.cast(INT64) * half, candidates - half]

    return repeated(length + 1, [b.full(limits.dims, 0), length + 1], halve)[0].within(0)


def true_positions(mask: Expr) -> Expr:
    """Where a list of bools is true."""
    if mask.is_const:
        return mask.b.constant(np.flatnonzero(mask.data("")), INT64)
    return mask.b.NonZero(mask).squeeze(0)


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
