"""Shapes as run-time data."""

from __future__ import annotations

from onnxc.ir.dtypes import FLOAT, INT64
from onnxc.passes.rewriting import Expr


def element_count(sizes: Expr) -> Expr:
    """The product of a list whose length is unknown, and may be zero."""
    return sizes.b.ReduceProd(sizes.b.vector(1, sizes), keepdims=0).within(0)


def axis_mask(axes: Expr, rank: Expr | int) -> Expr:
    """For each of `rank` axes, 1 if it is among those given at run time, and otherwise 0."""
    b = axes.b
    positions = b.iota(rank).unsqueeze(1)
    axes = b.concat([axes.flatten().cast(INT64), b.vector(rank)], 0)  # Never an empty reduction.
    is_listed = (positions == axes) | (positions - rank == axes)
    return b.ReduceMax(is_listed.cast(FLOAT), [1], keepdims=0).cast(INT64).within(0, 1)
