"""Work-arounds that keep a toolchain from running an operator on levels, where that goes wrong."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxc.dialects.onnx.quantized import DQ, Grids, Q, quantizer_of, single_grid, weight_of
from onnxc.ir.dtypes import UINT16
from onnxc.ir.grids import Grid
from onnxc.ir.tensors import Tensor
from onnxc.passes.formulas.special_values import with_itself
from onnxc.passes.rewriting import FIRST, Builder, Expr, Match, present, require, works_around
from onnxc.target.features.units import (
    attention_operands,
    grids_ahead,
    level_widths,
    misfused_operand,
    spare_levels,
)


@works_around("unusual-units")
def apart_from_its_levels(op: Match, b: Builder) -> list[Expr]:
    require(op.target.has("Identity"))
    fused = present(misfused_operand(op.raw))
    operands = (b.copy(x) if x is not None and x.value is fused else x for x in op.operands)
    return op.again_multi(op.output_count, *operands)


@works_around("unrounded-pools", kinds="MaxPool")
def behind_a_constant(op: Match, b: Builder) -> list[Expr]:
    """The trail of first operands then ends at the 1."""
    return op.again_multi(op.output_count, b.Mul(1.0, op.inputs[0]))


@works_around("mixed-levels", "rounded-outputs")
def after_two_operands(op: Match, b: Builder) -> Expr:
    """A copy would count as one more function."""
    return op.again(with_itself(op.inputs[0]), *op.operands[1:])


@works_around("clipped-levels", "float-constants", "narrow-sigmoids", "padded-levels")
@works_around("regridded-moves", "rounded-biases", "shifted-probabilities", "summed-levels")
@works_around("wide-levels", "wide-products")
def on_floats(op: Match, b: Builder) -> Expr:
    """An optimizer would drop a copy before it looks for units."""
    first = next(each for each in op.raw.operands if each.const is None)
    return op.again(
        *(with_itself(x) if x is not None and x.value is first else x for x in op.operands)
    )


@works_around("untied-grids", kinds="GlobalAveragePool", priority=FIRST)
def as_a_reduction(op: Match, b: Builder) -> Expr:
    (x,) = op.inputs
    return b.ReduceMean(x, list(range(2, x.rank)))


@works_around("untied-grids")
def in_floats_on_both_sides(op: Match, b: Builder) -> Expr:
    x, *others = op.inputs[0], *op.operands[1:]
    y = op.again(with_itself(x) if Grids().of(x.value) else x, *others)
    return with_itself(y) if grids_ahead(op.raw) else y


@works_around("asymmetric-weights", "stray-weights", "unusual-channels", kinds=DQ)
@works_around("column-scales", "positive-filters", "transposed-zero-points", kinds=DQ)
def unpacked(op: Match, b: Builder) -> Expr:
    return b.constant(present(weight_of(op.result.value)).floats())


@works_around("centred-weights", kinds=DQ)
def one_level_lower(op: Match, b: Builder) -> Expr:
    """Levels and zero point move together, so the numbers stay."""
    levels, grid = weight = present(weight_of(op.result.value))
    drop = spare_levels(weight)
    moved = grid.spread(drop, levels.shape).astype(grid.dtype.numpy)
    lower = Tensor(grid.dtype, levels.shape, lambda: np.asarray(levels.array() - moved))
    return b.constant(lower).dequantized(replace(grid, zero=grid.zero - drop))


@works_around("quantized-attention", kinds="MatMul")
def apart_from_its_factors(op: Match, b: Builder) -> Expr:
    """What parts them is between pairs too, so the product stays in integers."""

    def parted(x: Expr) -> Expr:
        grid = Grids().of(x.value)
        return with_itself(x).rounded(grid) if grid else with_itself(x)

    fused = attention_operands(op.raw)
    return op.again(*(parted(x) if x.value in fused else x for x in op.inputs))


@works_around("quantized-rows", kinds=Q)
def after_a_copy(op: Match, b: Builder) -> Expr:
    return op.again(b.copy(op.inputs[0]), *op.operands[1:])


def _finer(grid: Grid) -> Grid:
    """Its numbers among 256 times as many. Kernels for 16 bits are not exact in the last few."""
    zero = (grid.zero - grid.dtype.limits[0]) * 256
    return Grid.single(UINT16, float(grid.scale) / 256, int(zero))


def _longer(grid: Grid) -> Grid:
    """Its numbers, and more at both ends. Rounding to them first changes nothing."""
    return replace(grid, dtype=UINT16, zero=grid.zero + 2**15)


@works_around("mixed-widths")
def between_wider_pairs(op: Match, b: Builder) -> Expr:
    (x, *others), (given, read, *_) = op.operands, level_widths(op.raw)
    b.excused += ("mixed-widths",)
    if x is not None and read < 16:
        x = x.rounded(_finer(present(single_grid(x.producer(DQ)))))
    y = op.again(x, *others)
    last = present(quantizer_of(op.result.value))
    return y if given == 16 else y.rounded(_longer(present(single_grid(last))))
