"""Gather, GatherElements and GatherND."""

from __future__ import annotations

from onnxc.ir.dtypes import INT64
from onnxc.passes.formulas.indices import element_positions, from_the_front, row_positions
from onnxc.passes.rewriting import Builder, Expr, Match, Revision, decomposes, keeps_meaning, lowers

REVIEWED = (
    keeps_meaning("Gather", 11, 13),
    keeps_meaning("GatherElements", 13),
    keeps_meaning("GatherND", 12, 13, 29),
)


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
