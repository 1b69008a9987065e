"""Patterns that put operators on levels: as QLinear operators, or a Gather from a table."""

from __future__ import annotations

import numpy as np

from onnxc.dialects.onnx.quantized import DQ, Q, carried, single_grid, stated_grid, weight_of
from onnxc.ir.dtypes import INT8, INT32
from onnxc.ir.grids import Grid
from onnxc.passes.rewriting import Builder, Expr, Match, present, require, simplifies

_SAME_SCALE = 1e-6


def _parameters(b: Builder, grid: Grid) -> list[Expr]:
    require(grid.dtype.bits == 8 and grid.scale.dtype == np.float32 and not grid.block)
    return [b.constant(grid.scale), b.constant(grid.zero, grid.dtype)]


def _operand(x: Expr, axis: int | None = None) -> tuple[list[Expr], Grid]:
    """Levels, scale and zero point, and their grid. Only along `axis` may the parameters vary."""
    grid = present(stated_grid(x.producer(DQ)))
    require(grid.axis is None or (axis is not None and grid.axis == x.axis(axis)))
    return [x.operands_of(DQ)[0], *_parameters(x.b, grid)], grid


def _require_a_kernel(x: Grid, w: Grid, y: Grid) -> None:
    """The schemas admit any mixture of signs, but runtimes have only these."""
    require(x.dtype is y.dtype and w.dtype in (x.dtype, INT8))


def _layer(op: Match, kind: str) -> tuple[Match, Grid]:
    """A Relu is in the rounding, if the grid starts at zero."""
    y, grid = op.inputs[0], present(single_grid(op.raw))
    if (before := y.source("Relu")) and grid.steps[0] == 0 and len(y.value.uses) == 1:
        y = before[0]
    require(len(y.value.uses) == 1)
    layer = y.producer(kind)
    op.b.origin = layer.origin
    return Match(layer, op.b, op.attempt), grid


@simplifies(Q)
def integer_convolution(op: Match, b: Builder) -> Expr:
    layer, result = _layer(op, "Conv")
    (x, image), (w, kernel) = _operand(layer.inputs[0]), _operand(layer.inputs[1], axis=0)
    _require_a_kernel(image, kernel, result)
    require(kernel.zero.min() == kernel.zero.max())
    if (bias := layer.optional("B")) is not None:
        levels, grid = present(weight_of(bias.value))
        require(grid.dtype is INT32 and grid.is_symmetric)
        require(np.allclose(grid.scale, image.scale * kernel.scale, _SAME_SCALE, 0))
        bias = b.constant(levels)
    return b.QLinearConv(*x, *w, *_parameters(b, result), bias, **layer.raw.attrs)


@simplifies(Q)
def integer_product(op: Match, b: Builder) -> Expr:
    layer, result = _layer(op, "MatMul")
    left, right = layer.inputs
    (x, rows), (w, columns) = _operand(left), _operand(right, -1 if right.rank == 2 else None)
    _require_a_kernel(rows, columns, result)
    return b.QLinearMatMul(*x, *w, *_parameters(b, result))


@simplifies(Q)
def move_on_levels(op: Match, b: Builder) -> Expr:
    """A Pad would have to fill with the zero point, so it stays on floats."""
    y, grid = op.inputs[0].value, present(single_grid(op.raw))
    move = present(y.op)
    moved, operands = carried(move), Match(move, b, op.attempt).operands
    require(moved and move.kind != "Pad" and len(move.outputs) == len(y.uses) == 1)
    for index, x in enumerate(operands[: len(moved)]):
        require(grid.same(single_grid(present(x).producer(DQ))))
        operands[index] = present(x).operands_of(DQ)[0]
    b.origin = move.origin
    return b.like(move, *operands)


@simplifies("Gather")
def levels_first(op: Match, b: Builder) -> Expr:
    """Only the rows that are asked for get dequantized."""
    table, indices = op.inputs
    grid, axis = present(weight_of(table.value)).grid, table.axis(op.attrs["axis"])
    require(not (grid.block and grid.axis == axis))
    levels, *parameters = table.operands_of(DQ)
    is_listed = grid.axis == axis  # Then each row has its own scale, and those must be a list.
    places = indices.flatten() if is_listed else indices
    if grid.block or is_listed:
        parameters = [b.Gather(each, places, axis=0 if is_listed else axis) for each in parameters]
    along = grid.axis and grid.axis + (places.rank - 1) * (grid.axis > axis)
    picked = b.Gather(levels, places, axis=axis)
    require(not grid.block or picked.rank > 1)
    if table.producer(DQ).attr("block_size") and not grid.block:  # Its one block had one scale.
        return picked.dequantized(grid)
    rows = b.like(table.producer(DQ), picked, *parameters, axis=along)
    sizes = (*table.dims[:axis], *indices.dims, *table.dims[axis + 1 :])
    return rows.reshape(*sizes) if is_listed and indices.rank != 1 else rows
