"""The way back: `--dequantize` and `--keep-float` take pairs away, and make weights floats."""

from __future__ import annotations

from collections.abc import Collection
from itertools import starmap, zip_longest

import numpy as np

from onnxc.dialects.onnx.quantized import (
    CLAMPS,
    DQ,
    LAYERS,
    Grids,
    Q,
    Weight,
    any_grid,
    carried,
    dynamic_source,
)
from onnxc.ir.graph import Module, Op, Value
from onnxc.ir.range_analysis import range_of
from onnxc.ir.rewriter import Replacement, replace_operand, rewrite_throughout
from onnxc.passes.quantize.weights import FloatWeights
from onnxc.passes.rewriting import Builder, Expr

_USUAL_LIMITS = (-1, 0), (1, 6)
"""Those of Relu, Relu6 and Hardtanh. Quantizers drop them where the end of a grid does the same."""


def dequantize(module: Module) -> None:
    """Levels stay where the model takes or gives them, and so does what converts those."""
    _restore(module, {op: list(op.results[0].uses) for op in module.graph.walk() if op.kind == DQ})


def keep_float(module: Module, names: Collection[str]) -> None:
    """The operators of these names read unrounded values, and give such to all but layers."""
    readers: dict[Op, list[Op]] = {}
    grids = Grids()
    for op in (each for each in module.graph.walk() if not each.names.isdisjoint(names)):
        for reader in (op, *_moves_before(op)):
            for value in (each for each in reader.operands if each.op and each.op.kind == DQ):
                assert value.op
                readers.setdefault(value.op, []).append(reader)
        for last in _pairs_after(op):
            users = last.results[0].uses
            others = (u for u in users if not (u.kind in LAYERS and grids.is_in_integers(u)))
            readers.setdefault(last, []).extend(others)
    _restore(module, readers)


def _moves_before(op: Op) -> list[Op]:
    """Those that serve it alone."""
    moves, pending = [], list(op.operands)
    while pending:
        value = pending.pop()
        if value.op and len(value.uses) == 1 and (moved := carried(value.op)):
            moves.append(value.op)
            pending += moved
    return moves


def _pairs_after(op: Op) -> list[Op]:
    """The second operator of each, behind any activation that is fused with a layer."""
    found, pending = list[Op](), list(op.results)
    while pending:
        for user in pending.pop().uses:
            if user.kind == Q:
                found += (each for each in user.results[0].uses if each.kind == DQ)
            elif user.kind in CLAMPS:
                pending += user.results
    return found


def _restore(module: Module, readers: dict[Op, list[Op]]) -> None:
    """For some DequantizeLinears, the users that are to read the plain float instead."""
    floats = FloatWeights()
    # No activation was dropped from an input, but one may have been between two pairs after it.
    computed = {op for op in readers if (first := _quantizer(op)) and first.operands[0].op}

    def visit(op: Op) -> Replacement | None:
        b = Builder.replacing(op)
        if not readers.get(op):
            return None
        result = op.results[0]
        if (levels := op.operands[0].const) and (grid := any_grid(op)):
            plain = floats.of(Weight(levels, grid))
        elif source := dynamic_source(result):
            plain = source
        elif first := _quantizer(op):
            x = Expr(b, first.operands[0]).cast(result.dtype)
            plain = (_with_implied_activation(x, op) if op in computed else x).value
        else:
            return None
        replace_operand(readers[op], result, plain)
        module.log.add("rewrite", "dequantize", "took {node} out of quantization", op.origin.node)
        return Replacement([*b.ops, op], op.outputs)

    rewrite_throughout(module.graph, visit)


def _quantizer(last: Op) -> Op | None:
    """The QuantizeLinear that this undoes, of any type, and with a scale from anywhere."""
    first = last.operands[0].op
    if first is None or first.kind != Q or first.operands[0].const:  # Weights keep their error.
        return None
    if last.operands[1].static_shape not in ((), (1,)) and _layout(first) != _layout(last):
        return None
    parameters = zip_longest(first.operands[1:], last.operands[1:])
    return first if all(starmap(_are_equal, parameters)) else None


def _layout(op: Op) -> tuple[int, int]:
    axis, rank = op.attr("axis") or 0, len(op.operands[0].shape or ())
    return axis + rank * (axis < 0), op.attr("block_size") or 0


def _are_equal(*parameters: Value | None) -> bool:
    """A zero point that is left out is 0."""
    if not all(each is None or each.const for each in parameters):
        return parameters[0] is parameters[1]
    first, second = (each.const.array() if each and each.const else 0 for each in parameters)
    first, second = (np.ravel(each).astype(np.float64) for each in (first, second))
    return (first.size == second.size or None in parameters) and bool(np.all(first == second))


def _with_implied_activation(x: Expr, last: Op) -> Expr:
    """A limit that was never an activation does no harm: the quantized model had it too."""
    known, (low, high) = range_of(x.value), _implied_limits(last)
    low = None if low is None or known.low >= low else low
    high = None if high is None or known.high <= high else high
    if high is None and low in (None, 0):
        return x if low is None else x.b.Relu(x)
    return x.b.Clip(x, low, high)


def _implied_limits(last: Op) -> list[int | None]:
    """Of a pair that has no single positive scale, only a start at zero can be told."""
    levels, _, *zero = last.operands
    if not levels.dtype.is_integer:
        return [None, None]
    if (grid := any_grid(last)) is None or grid.axis is not None or not grid.scale > 0:
        highest = range_of(zero[0]).high if zero else 0
        is_positive = grid is None or (grid.scale > 0).all()
        return [0 if is_positive and highest == levels.dtype.limits[0] else None, None]
    scale = float(grid.scale)

    def is_at(limit: int, end: int) -> bool:
        return abs(limit - end * scale) <= scale * 0.51 < 0.25 or limit == end == 0

    ends = zip(grid.steps, _USUAL_LIMITS)
    return [next((each for each in usual if is_at(each, end)), None) for end, usual in ends]
