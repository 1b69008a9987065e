"""Reads from the graph which values are quantized, and onto which grid.

A *pair* is a QuantizeLinear and a DequantizeLinear with one grid: it rounds a float. A *quantized
weight* is the DequantizeLinear of a constant. What a move makes of either is on the same grid.
A *unit* is an operator between DequantizeLinears and a QuantizeLinear, which runs on levels.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxc.dialects.onnx.evaluation import evaluate
from onnxc.dialects.onnx.traits import BROADCASTING, RESHAPES
from onnxc.ir.dtypes import FLOAT, Array, DType
from onnxc.ir.graph import Op, Value
from onnxc.ir.grids import Grid
from onnxc.ir.parameters import Unknown
from onnxc.ir.tensors import Tensor

Q, DQ = "QuantizeLinear", "DequantizeLinear"
LAYERS = frozenset(("Conv", "ConvTranspose", "Gemm", "MatMul"))
"""Their first two operands are multiplied, in integers if both are quantized."""
CLAMPS = ("Clip", "Relu")
"""A unit takes one of these in, if its grid ends at the same limits."""
REARRANGING = RESHAPES | {"Slice", "Transpose"}
"""A quantized weight takes these in."""
_PICKING = REARRANGING | frozenset("""
    DepthToSpace Expand Gather GatherElements GatherND GlobalMaxPool SpaceToDepth Split Tile
""".split())  # fmt: skip


class Pair(NamedTuple):
    source: Value
    grid: Grid


class Weight(NamedTuple):
    levels: Tensor
    grid: Grid

    def floats(self) -> Tensor:
        """The numbers that it stands for. They are computed when they are read."""
        levels, grid = self
        dtype = DType.of(grid.scale.dtype)
        return Tensor(dtype, levels.shape, lambda: grid.numbers(levels.array()))


def division_type(quantizer: Op) -> DType:
    """Before version 23 it is left open, and onnxruntime uses float."""
    if quantizer.version < 23:
        return FLOAT
    dtype = DType(quantizer.attr("precision") or quantizer.operands[1].dtype)
    return dtype if dtype.is_float and dtype.bits >= 16 else FLOAT


def any_grid(op: Op) -> Grid | None:
    """That of a QuantizeLinear or DequantizeLinear whose parameters are constant.

    Its levels may be narrow floats. Its scale has the type in which the operator computes.
    """
    if op.kind not in (Q, DQ) or not all(each.const for each in op.operands[1:]):
        return None
    levels = op.operands[0] if op.kind == DQ else op.results[0]
    dtype = op.results[0].dtype if op.kind == DQ else division_type(op)
    scale, *zeros = (each.const.array() for each in op.operands[1:] if each.const)
    if not (dtype and levels.dtype) or (levels.dtype.is_float and any(map(np.any, zeros))):
        return None
    scale = scale.astype(dtype.numpy, copy=False)
    zero = zeros[0].astype(np.int32) if zeros else np.zeros(scale.shape, np.int32)
    if scale.size == zero.size == 1:
        return Grid(levels.dtype, scale.reshape(()), zero.reshape(()))
    axis, block, shape = op.attr("axis"), op.attr("block_size") or 0, levels.shape
    if axis is None or not shape or scale.shape != zero.shape or not scale.size:
        return None
    return Grid(levels.dtype, scale, zero, axis % len(shape), block)


def stated_grid(op: Op) -> Grid | None:
    """The same, if the levels are integers, and the operator has one float type throughout.

    That of a QuantizeLinear must be float.
    """
    if (grid := any_grid(op)) is None or not grid.dtype.is_integer:
        return None
    others = [op.results[0].dtype] if op.kind == DQ else [op.operands[0].dtype, FLOAT]
    is_plain = {DType.of(grid.scale.dtype), *others} == {op.operands[1].dtype}
    return grid if is_plain else None


def converted_constant(op: Op) -> Tensor | None:
    """What a QuantizeLinear or DequantizeLinear makes of a constant. It is computed when read."""
    if not (op.kind in (Q, DQ) and (data := op.operands[0].const) and (grid := any_grid(op))):
        return None
    if op.kind == DQ:
        return Weight(data, grid).floats()
    if not grid.scale.all() or (grid.dtype.is_float and op.attr("saturate") == 0):
        return None
    return Tensor(grid.dtype, data.shape, lambda: grid.levels(data.array()))


def single_grid(op: Op) -> Grid | None:
    """The same, if one positive scale serves all elements. Rounding to it keeps their order."""
    is_single = op.kind in (Q, DQ) and op.operands[1].static_shape in ((), (1,))
    grid = stated_grid(op) if is_single else None
    return grid if grid and grid.scale.dtype == np.float32 and 0 < grid.scale < np.inf else None


def pair_of(value: Value) -> Pair | None:
    """The pair that ends in this value."""
    last = value.op
    first = last.operands[0].op if last and last.kind == DQ else None
    if last and first and first.kind == Q and (grid := single_grid(last)):
        return Pair(first.operands[0], grid) if grid.same(single_grid(first)) else None
    return None


def dynamic_source(value: Value) -> Value | None:
    """The float that this value is, once rounded to a grid that spans its data in each run."""
    last = value.op
    first = last.operands[0].op if last and last.kind == DQ else None
    if last and first and first.kind == "DynamicQuantizeLinear" and last.inputs == first.outputs:
        return first.operands[0]
    return None


def is_weight(value: Value) -> bool:
    """Whether it is a quantized weight, which counts as a constant."""
    op = value.op
    return op is not None and op.kind == DQ and all(each.const for each in op.operands)


def weight_of(value: Value) -> Weight | None:
    if value.op and is_weight(value) and (grid := stated_grid(value.op)):
        assert value.op.operands[0].const
        return Weight(value.op.operands[0].const, grid)
    return None


def summed_axes(layer: Op, factor: Value) -> list[int]:
    """The axes of one of a layer's factors along which the products are added up."""
    rank, is_first = len(factor.shape or ()), factor is layer.operands[0]
    if layer.kind == "Gemm":
        return [int(is_first != bool(layer.attr("transA" if is_first else "transB")))]
    if layer.kind == "MatMul":
        return [max(rank - (1 if is_first else 2), 0)]
    channels = int(is_first or layer.kind == "Conv")
    groups = 1 if layer.kind == "Conv" and not is_first else layer.attr("group")
    is_alone = (factor.shape or (0, 0))[channels] == groups
    return [channels] * (not is_alone) + list(range(2, rank))


def is_implied(clamp: Op, grid: Grid) -> bool:
    """Whether rounding to the grid does all that this Relu or Clip does."""
    limits = [0.0, np.inf] if clamp.kind == "Relu" else [-np.inf, np.inf]
    for index, name in enumerate(("min", "max")):
        if (limit := clamp.input(name)) and limit.const is None:
            return False
        given = limit.const.array().item() if limit and limit.const else clamp.attr(name)
        limits[index] = limits[index] if given is None else given
    with np.errstate(over="ignore"):
        return tuple(grid.levels(np.array(limits, np.float32))) == grid.dtype.limits


def quantizer_of(value: Value) -> Op | None:
    """The QuantizeLinear that alone reads it, at once or behind a clamp that it implies."""
    users = list(value.uses)
    clamp = users[0] if len(users) == 1 and users[0].kind in CLAMPS else None
    users = list(clamp.results[0].uses) if clamp else users
    if len(users) != 1 or users[0].kind != Q or (grid := single_grid(users[0])) is None:
        return None
    return users[0] if clamp is None or is_implied(clamp, grid) else None


def unquantized_constants(op: Op) -> list[Value]:
    """Those of its operands that would need levels too, unlike a bias, a limit or a size."""
    data = op.operands if op.kind in BROADCASTING | {"Concat", "PRelu"} else op.operands[:1]
    data = op.operands[:2] if op.kind in LAYERS else data
    return [each for each in data if each.const and each.dtype.is_float]


def is_unit(op: Op) -> bool:
    read = [each.op for each in op.operands if each.dtype.is_float and each.const is None]
    given = [each for each in op.results if each.dtype.is_float]
    is_between_pairs = all(each and each.kind == DQ for each in read) and all(
        map(quantizer_of, given)
    )
    return bool(read and given and is_between_pairs) and not unquantized_constants(op)


def carried(op: Op) -> list[Value]:
    """The operands of a move. Its results hold only their elements, or zeros."""
    if op.kind == "Concat":
        return op.operands
    if op.kind == "Pad":
        fill = op.input("constant_value")
        fills = op.attr("value") or (fill and (not fill.const or fill.const.array().any()))
        is_move = op.attr("mode") != "constant" or not fills
    elif op.kind == "Resize":
        crops = op.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
        is_move = op.attr("mode") == "nearest" and not crops
    else:
        is_move = op.kind in _PICKING or (op.kind == "MaxPool" and len(op.outputs) == 1)
    return op.operands[:1] * is_move


class Grids:
    """The single grid that each float is on, if any. It remembers, so ask in the graph's order."""

    def __init__(self) -> None:
        self._known: dict[Value, Grid | None] = {}

    def of(self, value: Value) -> Grid | None:
        pending = [value]
        while pending:
            op = pending[-1].op
            moved = carried(op) if op else []
            if unknown := [each for each in moved if each not in self._known]:
                pending += unknown
                continue
            first, *others = [self._known[each] for each in moved] or [None]
            if op and op.kind == DQ:
                first = single_grid(op)
            self._known[pending.pop()] = first if first and all(map(first.same, others)) else None
        return self._known[value]

    def is_quantized(self, value: Value) -> bool:
        """In any way: also with a scale for each channel, or one that is found at run time."""
        op = value.before(REARRANGING).op
        return (op is not None and op.kind == DQ) or self.of(value) is not None

    def is_in_integers(self, op: Op) -> bool:
        """Whether all that it multiplies is quantized, or else all the floats that it reads."""
        if op.kind in LAYERS:
            return all(map(self.is_quantized, op.operands[:2]))
        floats = [each for each in op.operands if each.dtype.is_float and each.const is None]
        return bool(floats) and all(map(self.is_quantized, floats))


def rearranged_weight(op: Op) -> Weight | None:
    """What a move makes of a quantized weight, if one grid can still describe it."""
    shape = op.results[0].static_shape if op.kind in REARRANGING else None
    if shape is None or 0 in shape or not all(each.const for each in op.operands[1:]):
        return None
    if (weight := weight_of(op.operands[0])) is None:
        return None
    (levels, grid), others = weight, [v.const.array() if v and v.const else None for v in op.inputs]
    frozen = op.like([v and Value(v.type) for v in op.inputs[:1]] + op.inputs[1:], op.outputs)

    def moved(data: Array) -> Array:
        return evaluate(frozen, [np.broadcast_to(data, levels.shape), *others[1:]])[0]

    if op.kind == "Transpose" and grid.axis is not None:
        order = op.attr("perm") or range(len(shape))[::-1]
        scale, zero = (p.transpose(order) if grid.block else p for p in (grid.scale, grid.zero))
        found: Grid | None = replace(grid, scale=scale, zero=zero, axis=order.index(grid.axis))
    elif grid.axis is None or grid.block:
        found = None if grid.block else grid
    else:
        try:
            scale, zero = (moved(grid.spread(p, levels.shape)) for p in (grid.scale, grid.zero))
        except Unknown:
            return None
        found = Grid.fitting(grid.dtype, scale, zero)
    tensor = Tensor(levels.dtype, shape, lambda: moved(levels.array()))
    return Weight(tensor, found) if found else None
