"""Gather, GatherElements and GatherND."""

from __future__ import annotations

from onnxc.ir.dtypes import INT64
from onnxc.passes.conversion import (
    Builder,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
)
from onnxc.passes.rules.slicing import from_the_front

keeps_meaning("Gather", 11, 13)
keeps_meaning("GatherElements", 13)
keeps_meaning("GatherND", 12, 13, 29)


def element_positions(data: Expr, indices: Expr, axis: int) -> Expr:
    """The places in the flattened data that GatherElements reads, or ScatterElements writes."""
    b, axis = data.b, data.axis(axis)
    flat = b.constant(0)
    for each in range(data.rank):
        if each == axis:
            coordinate = from_the_front(indices, data.dim(axis))
        else:
            coordinate = b.iota(indices.dim(each)).along(each, data.rank)
        flat = coordinate * b.product(data.dims[each + 1 :]) + flat
    return flat.within(0)


def row_positions(data: Expr, indices: Expr, batch: int = 0) -> tuple[Expr, Expr]:
    """The data with its indexed axes merged into one, and the rows that GatherND reads there."""
    b, depth = data.b, batch + indices.length(-1)
    flat = b.constant(0) if depth > batch else b.full(indices.dims[:-1], 0)
    for axis in range(depth):
        if axis < batch:
            coordinate = b.iota(data.dim(axis)).along(axis, indices.rank - 1)
        else:
            column = indices.take(axis - batch, indices.rank - 1)
            coordinate = from_the_front(column, data.dim(axis))
        flat = coordinate * b.product(data.dims[axis + 1 : depth]) + flat
    return data.reshape(b.product(data.dims[:depth]), *data.dims[depth:]), flat.within(0)


@lowers("Gather", 11)
def indices_from_the_front(op: Match, b: Builder) -> Revision:
    (data, indices), axis = op.inputs, op.attrs["axis"]
    if indices.bounds[0] < 0:
        indices = from_the_front(indices, data.dim(axis)).within(0)
    return op.revised([data, indices], axis=axis if data.value.shape is None else data.axis(axis))


@decomposes("GatherElements", 11, 13)
def elements_from_the_flat_data(op: Match, b: Builder) -> Expr:
    data, indices = op.inputs
    return data.flatten().take(element_positions(data, indices, op.attrs["axis"]))


@decomposes("GatherND", 12, 13, 29)
def rows_from_the_merged_data(op: Match, b: Builder) -> Expr:
    data, indices = op.inputs
    rows, positions = row_positions(data, indices.cast(INT64), op.attrs["batch_dims"])
    return rows.take(positions)
