"""Exact changes of a quantized weight: to floats, or to another storage type."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxc.dialects.onnx.evaluation import folded
from onnxc.dialects.onnx.quantized import DQ, Weight, converted_constant, weight_of
from onnxc.dialects.onnx.weight_folding import deferred
from onnxc.ir.dtypes import INT8, Array, DType
from onnxc.ir.graph import Op, Origin, Region, Value
from onnxc.ir.grids import Grid
from onnxc.ir.rewriter import Replacement, rewrite_throughout
from onnxc.ir.tensors import Tensor
from onnxc.target.conventions import UNSATURATED_LEVEL

_AT_ONCE = 2**16


class FloatWeights:
    """Layers that share a quantized weight share its floats too."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}

    def of(self, weight: Weight) -> Value:
        levels, grid = weight
        key = levels, grid.axis, grid.block, grid.scale.tobytes(), grid.zero.tobytes()
        if key not in self._known:
            tensor = weight.floats()
            self._known[key] = Value.constant(
                Tensor.of(tensor.array()) if tensor.size <= _AT_ONCE else tensor
            )
        return self._known[key]


def fold_unpacking(graph: Region, origins: Collection[Origin]) -> None:
    """Computes what the formulas of these nodes make of constants, however large that is."""
    weights = {op for op in graph.walk() if op.kind == DQ and weight_of(op.results[0])}

    def visit(op: Op) -> Replacement | None:
        if op.origin not in origins or op in weights or not all(v.const for v in op.operands):
            return None
        converted = converted_constant(op)
        tensors = [converted] if converted else deferred(op) or folded(op, sys.maxsize)
        if tensors is None:
            return None
        return Replacement([], [each and Value.constant(each) for each in tensors])

    rewrite_throughout(graph, visit)


def stored_in(weight: Weight, dtypes: Sequence[DType], symmetric: bool) -> Weight | None:
    """The same numbers in the first of these types that holds them. Narrow ones go first."""
    levels, grid = weight
    steps = levels.array().astype(np.int32) - grid.spread(grid.zero, levels.shape)
    for dtype in sorted(dtypes, key=lambda each: each.bits):
        for zero in _zero_points(grid, dtype, symmetric):
            moved = steps + grid.spread(zero, levels.shape)
            ends = min(moved.min(initial=0), zero.min()), max(moved.max(initial=0), zero.max())
            if dtype.holds_integers(*ends):
                tensor = Tensor.of(np.asarray(moved.astype(dtype.numpy)))
                return Weight(tensor, replace(grid, dtype=dtype, zero=zero))
    return None


def may_saturate(weight: Weight, layers: Sequence[Op]) -> bool:
    """A depthwise Conv adds no two channels, and has kernels of its own."""
    levels, grid = weight
    if grid.dtype is not INT8 or all(
        each.kind == "Conv" and levels.shape[:2] == (each.attr("group"), 1) for each in layers
    ):
        return False
    return bool(abs(levels.array().astype(np.int16)).max(initial=0) > UNSATURATED_LEVEL)


def _zero_points(grid: Grid, dtype: DType, symmetric: bool) -> Iterator[Array]:
    yield np.zeros_like(grid.zero)
    if not symmetric:
        yield np.asarray(grid.shifted(dtype).zero)
        yield grid.zero
