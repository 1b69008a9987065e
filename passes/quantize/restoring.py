"""The way back: `--dequantize` and `--keep-float` take pairs away, and make weights floats."""

from __future__ import annotations

from collections.abc import Collection

from onnxc.dialects.onnx.quantized import (
    CLAMPS,
    DQ,
    LAYERS,
    Grids,
    Q,
    carried,
    dynamic_source,
    pair_of,
    stated_grid,
    weight_of,
)
from onnxc.ir.graph import Module, Op, Value
from onnxc.ir.grids import Grid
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
    computed = {op for op in readers if (pair := pair_of(op.results[0])) and pair.source.op}

    def visit(op: Op) -> Replacement | None:
        b = Builder.replacing(op)
        if not readers.get(op):
            return None
        result = op.results[0]
        if weight := weight_of(result):
            plain = floats.of(weight)
        elif (found := _unrounded(result, b, op in computed)) is not None:
            plain = found.value
        else:
            return None
        replace_operand(readers[op], result, plain)
        module.log.add("rewrite", "dequantize", "took {node} out of quantization", op.origin.node)
        return Replacement([*b.ops, op], op.outputs)

    rewrite_throughout(module.graph, visit)


def _unrounded(value: Value, b: Builder, is_computed: bool) -> Expr | None:
    if source := dynamic_source(value):
        return Expr(b, source)
    if pair := pair_of(value):
        x = Expr(b, pair.source)
        return _with_implied_activation(x, pair.grid) if is_computed else x
    assert value.op
    first, grid = value.op.operands[0].op, stated_grid(value.op)
    is_pair = first and first.kind == Q and grid and grid.same(stated_grid(first))
    return Expr(b, first.operands[0]) if first and is_pair else None


def _with_implied_activation(x: Expr, grid: Grid) -> Expr:
    """A limit that was never an activation does no harm: the quantized model had it too."""
    scale, known = float(grid.scale), range_of(x.value)
    low, high = (
        next(
            (n for n in usual if abs(n - end * scale) <= scale * 0.51 < 0.25 or n == end == 0), None
        )
        for end, usual in zip(grid.steps, _USUAL_LIMITS)
    )
    low = None if low is None or known.low >= low else low
    high = None if high is None or known.high <= high else high
    if high is None and low in (None, 0):
        return x if low is None else x.b.Relu(x)
    return x.b.Clip(x, low, high)
