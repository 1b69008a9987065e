"""Fits pairs and quantized weights to the target's convention, by changes that add no error."""

from __future__ import annotations

from onnxc.dialects.onnx.quantized import (
    DQ,
    LAYERS,
    Grids,
    Pair,
    Weight,
    carried,
    dynamic_source,
    pair_of,
    single_grid,
    summed_axes,
    weight_of,
)
from onnxc.ir.dtypes import FLOAT, INT8, INT16, INT32, UINT8, UINT16
from onnxc.ir.graph import Op, Value
from onnxc.ir.grids import Grid
from onnxc.ir.rewriter import Replacement, remove_dead_code, rewrite_throughout
from onnxc.passes.conversion.search import trial_replacement
from onnxc.passes.quantize.floats import (
    levels_by_arithmetic,
    rounded_in_floats,
    rounded_over_its_range,
)
from onnxc.passes.quantize.weights import FloatWeights, may_saturate, stored_in
from onnxc.passes.rewriting import Builder, Expr
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.integer_share import is_quantized
from onnxc.support import advice
from onnxc.target.conventions import Convention

_OTHER_SIGN = {INT8: UINT8, UINT8: INT8, INT16: UINT16, UINT16: INT16}


def drop_repeated_pairs(context: Context) -> None:
    """A pair after a move rounds nothing. Without it, rules see a plain chain of moves."""
    grids = Grids()

    def visit(op: Op) -> Replacement | None:
        pair = pair_of(op.results[0]) if op.kind == DQ else None
        is_idle = pair and pair.grid.same(grids.of(pair.source))
        return Replacement([], [pair.source]) if pair and is_idle else None

    rewrite_throughout(context.module.graph, visit)
    remove_dead_code(context.module.graph)


def conform(context: Context) -> None:
    """Weights come second, since a layer is in integers only if its pairs have stayed."""
    conformer, graph = _Conformer(context), context.module.graph
    rewrite_throughout(graph, conformer.visit_pair)
    remove_dead_code(graph)
    if context.target.convention.stated:
        rewrite_throughout(graph, conformer.visit_port)
        rewrite_throughout(graph, conformer.visit_weight)
        remove_dead_code(graph)


def conform_formulas(context: Context) -> None:
    """A rule may have built a weight, or handed one to a layer that does not take it."""
    convention, floats, grids = context.target.convention, FloatWeights(), Grids()

    def visit(op: Op) -> Replacement | None:
        if op.kind != DQ or (weight := weight_of(op.results[0])) is None:
            return None
        layers = [each for each in op.results[0].uses if each.kind in LAYERS]
        is_stray = "weights" not in convention.forms and not all(map(grids.is_in_integers, layers))
        is_packed = bool(layers) and weight.grid.dtype.bits < 8
        fitted = _in_a_storage_type(convention, weight, "weights") if is_packed else weight
        if is_stray or not fitted or _too_many_scales(convention, weight.grid, op.results[0]):
            return Replacement([], [floats.of(weight)])
        is_one_block = op.attr("block_size") and not weight.grid.block  # That is one scale.
        if is_one_block or fitted is not weight:
            (restated,) = _restated(op, fitted).ops
            ops = trial_replacement(context, restated, context.target)
            return Replacement(ops, ops[-1].outputs) if ops else None
        return None

    if convention.stated:
        rewrite_throughout(context.module.graph, visit)


def _restated(op: Op, weight: Weight) -> Replacement:
    b = Builder.replacing(op)
    result = b.constant(weight.levels).dequantized(weight.grid)
    return Replacement(b.ops, [result.value])


def _in_a_storage_type(convention: Convention, weight: Weight, part: str) -> Weight | None:
    """One of those for the convention's "weights" or "activations"."""
    grid, dtypes, symmetric = weight.grid, getattr(convention, part), part in convention.symmetric
    if (dtypes is None or grid.dtype in dtypes) and (grid.is_symmetric or not symmetric):
        return weight
    return stored_in(weight, (grid.dtype, INT8) if dtypes is None else dtypes, symmetric)


def _too_many_scales(convention: Convention, grid: Grid, weight: Value) -> str | None:
    if grid.block:
        return None if convention.blocks else "has no blocks"
    if grid.axis is None or convention.per_channel is None:
        return None
    kinds = sorted(({each.kind for each in weight.uses} & LAYERS) - set(convention.per_channel))
    return f"takes only one scale for the weights of a {kinds[0]}" if kinds else None


class _Conformer:
    def __init__(self, context: Context) -> None:
        self.log, self.target = context.log, context.target
        self.convention = context.target.convention
        self.grids, self.floats = Grids(), FloatWeights()

    # Activations.

    def visit_pair(self, op: Op) -> Replacement | None:
        if op.kind != DQ:
            return None
        b, result, found = Builder.replacing(op), op.results[0], None
        if (source := dynamic_source(result)) and not self.target.runs_dynamic_ranges:
            found = rounded_over_its_range(Expr(b, source), self.target)
        elif pair := pair_of(result):
            found = self._pair(op, pair, b)
        if found is None:
            return None
        self.log.add("rewrite", "requantize", _RESTATED, op.origin.node)
        return Replacement(b.ops, [found.value])

    def _pair(self, op: Op, pair: Pair, b: Builder) -> Expr | None:
        x, grid, convention = Expr(b, pair.source), pair.grid, self.convention
        if not (convention.has_integer_kernels and self.target.has_pairs):
            return rounded_in_floats(x, grid, self.target)
        twins = self._twins(grid)
        if not twins:
            return rounded_in_floats(x, grid, self.target)
        if "activations" in convention.symmetric:
            twins = [each for each in twins if each.is_symmetric]
        if not twins:
            self._refuse(op, "takes only activations whose zero point is 0")
            return rounded_in_floats(x, grid, self.target)
        maker = x.value.op.kind if x.value.op else ""
        if (fixed := convention.fixed.get((maker, twins[0].dtype))) and not fixed.same(twins[0]):
            wanted = f"the scale {fixed.scale:g} and the zero point {fixed.zero}"
            self._refuse(op, f"gives the result of a {maker} {wanted}")
            return rounded_in_floats(x, grid, self.target)
        if len(x.value.shape or ()) > self.target.max_rank:  # It may have no Reshape of levels.
            return x.flatten().rounded(twins[0]).reshape(*x.dims)
        return None if twins[0] is grid else x.rounded(twins[0])

    def _twins(self, grid: Grid) -> list[Grid]:
        """The same numbers in each storage type that the target has for activations."""
        twins = [grid, *(grid.shifted(each) for each in [_OTHER_SIGN.get(grid.dtype)] if each)]
        taken = self.convention.activations
        held = (each for each in twins if self.target.has(DQ, each.dtype))
        return [each for each in held if taken is None or each.dtype in taken]

    def visit_port(self, op: Op) -> Replacement | None:
        """Levels that the model takes or gives keep their type, so arithmetic converts them."""
        convention = self.convention
        if (grid := single_grid(op)) is None or not _converts_a_port(op):
            return None
        is_symmetric = "activations" in convention.symmetric
        twins = [each for each in self._twins(grid) if each.is_symmetric or not is_symmetric]
        if convention.takes_activations(grid):
            return None
        if not (self.target.has("Cast", grid.dtype) and convention.has_integer_kernels):
            return None
        b = Builder.replacing(op)
        x = Expr(b, op.operands[0])
        if op.kind == DQ:
            x = (x.cast(FLOAT) - float(grid.zero)) * float(grid.scale)
        x = x.rounded(twins[0]) if twins else x
        self.log.add("rewrite", "requantize", _RESTATED, op.origin.node)
        result = x if op.kind == DQ else levels_by_arithmetic(x, grid, self.target)
        return Replacement(b.ops, [result.value])

    def _refuse(self, op: Op, cause: str) -> None:
        details = [f"the target {cause}"]
        if self.convention.otherwise == "floats":
            self.log.add("advice", "float-island", _IN_FLOATS, op.origin.node, details)
            return
        message = f"cannot fit {{node}} to {self.target} without adding error"
        self.log.add("blocker", "convention", message, op.origin.node, details, advice.REQUANTIZE)

    # Weights.

    def visit_weight(self, op: Op) -> Replacement | None:
        if op.kind != DQ or (weight := weight_of(op.results[0])) is None:
            return None
        if (fitted := self._weight(op, weight)) is weight:
            return None
        self.log.add("rewrite", "requantize", _RESTATED, op.origin.node)
        return _restated(op, fitted) if fitted else Replacement([], [self.floats.of(weight)])

    def _weight(self, op: Op, weight: Weight) -> Weight | None:
        """None if it is to be floats."""
        convention, grid, value = self.convention, weight.grid, op.results[0]
        users = list(value.uses)
        is_in_integers = all(self._is_in_integers(each, value) for each in users)
        if not self.target.has(DQ) or not (is_in_integers or "weights" in convention.forms):
            return None
        if grid.dtype is INT32:
            return weight if convention.bias == "int32" and is_in_integers else None
        if grid.block and not convention.blocks:
            return None
        layers = [each.kind for each in users if each.kind in LAYERS]
        products = [each for each in users if each.kind in LAYERS and value in each.operands[:2]]
        if not grid.block and any(grid.axis in summed_axes(each, value) for each in products):
            return None  # Such a scale cannot be taken out of the sum, so no kernel has it.
        # A constant that no layer multiplies is read as an activation is.
        fitted = _in_a_storage_type(convention, weight, "weights" if layers else "activations")
        if fitted is None:
            cause = "has no storage type for these weights, with a zero point that it takes"
        elif limit := _too_many_scales(convention, grid, value):
            cause = limit
        elif is_in_integers and convention.saturates and may_saturate(fitted, products):
            self.log.add("advice", "unsigned-weights", _UNSIGNED, op.origin.node, [_SLOWER])
            return stored_in(fitted, [UINT8], symmetric=False)
        else:
            return fitted
        if layers and is_in_integers and grid.dtype.bits <= 8:
            self._refuse(op, cause)
        return None

    def _is_in_integers(self, user: Op, weight: Value) -> bool:
        """A table that is only read has no other operand to say so."""
        others = (each for each in user.operands if each is not weight and each.dtype.is_float)
        if user.kind in LAYERS or any(each.const is None for each in others):
            return self.convention.has_integer_kernels and self.grids.is_in_integers(user)
        if self.convention.placement == "everywhere" and carried(user):
            return self.convention.has_integer_kernels and self.grids.of(weight) is not None
        return self.convention.has_integer_kernels and all(
            each.kind == "QuantizeLinear" for result in user.results for each in result.uses
        ) and bool(user.results)  # fmt: skip


def _converts_a_port(op: Op) -> bool:
    """Whether no pair and no integer product is on the side of its levels."""
    if op.kind == DQ:
        levels = op.operands[0].before(("Gather",))  # A table is a weight.
        is_paired = pair_of(op.results[0]) is not None
        return not is_paired and levels.const is None and levels.dtype.bits <= 16
    return not any(is_quantized(user) for user in op.results[0].uses)


_IN_FLOATS = "{node} is computed in floats, since no exact change fits it to the target"
_UNSIGNED = "the weights of {node} are now unsigned, since sums of signed ones may saturate"
_SLOWER = "the target may compute such a layer in floats; with VNNI, set `saturates = false`"
_RESTATED = "wrote the rounding of {node} as the target wants it"
