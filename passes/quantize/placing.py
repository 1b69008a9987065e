"""quantized-placement: puts pairs where the target looks for them, and writes its form.

Rounding to a grid twice is rounding once, and a move may come before or after it. So a pair can be
repeated on either side of a move, and no number changes.
"""

from __future__ import annotations

from onnxc.dialects.onnx.quantized import (
    CLAMPS,
    DQ,
    LAYERS,
    Grids,
    Q,
    carried,
    is_implied,
    is_weight,
    single_grid,
    weight_of,
)
from onnxc.ir.dtypes import FLOAT
from onnxc.ir.graph import Maker, Op, Region, Value
from onnxc.ir.grids import Grid
from onnxc.ir.rewriter import (
    Replacement,
    extend,
    remove_dead_code,
    replace_operand,
    rewrite_throughout,
    set_inputs,
)
from onnxc.passes.conversion.search import trial_replacement
from onnxc.passes.quantize.conforming import conform_formulas
from onnxc.passes.rewriting import Builder, Expr
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.greedy import apply_greedily


def place(context: Context) -> None:
    """Under no stated convention, it only mends what rules have done to the source's pairs."""
    graph, convention = context.module.graph, context.target.convention
    if not any(op.kind == DQ for op in graph.walk()):
        return
    conform_formulas(context)
    if "weights" in convention.forms:
        is_ours = bool(convention.stated or context.options.simplify)
        apply_greedily(
            context,
            context.registry.fusing,
            lambda op: op.kind == "Gather" and (is_ours or op.is_from_rule),
        )
    _Placer(context).run()
    if convention.forms[:1] == ("operators",):
        apply_greedily(context, context.registry.fusing, lambda op: op.kind == Q)
    if convention.stated:
        _separate_levels(graph)
    _note_islands(context)


class _Placer:
    def __init__(self, context: Context) -> None:
        self.context, self.convention, self.grids = context, context.target.convention, Grids()
        self.rounded_later: dict[Value, Grid] = {}
        """The values that are only moved, and then rounded to this grid."""
        self.awaited: set[Value] = set()
        """Those that an operator in integers reads, at once or after moves."""

    def run(self) -> None:
        graph = self.context.module.graph
        if self.convention.stated and self.convention.placement != "inputs":
            self.awaited.update(graph.results)
        for op in reversed(list(graph.walk())):
            self._look_ahead(op)
        rewrite_throughout(graph, self._visit)
        extend(graph, [], self._add_pairs(graph.exit), graph.results)
        remove_dead_code(graph)

    def _may_touch(self, move: Op) -> bool:
        is_ours = bool(self.convention.stated) or move.is_from_rule
        return is_ours and not move.promises.separates and move.results[0].dtype is FLOAT

    def _look_ahead(self, op: Op) -> None:
        moved, is_around = carried(op), self.convention.placement != "inputs"
        for value in op.results:
            first, *others = [self._rounding_by(user, value) for user in value.uses] or [None]
            if first and all(map(first.same, others)):
                self.rounded_later[value] = first
        is_rounded = any(each in self.rounded_later for each in op.results)
        if op.kind in CLAMPS and is_rounded:
            self.awaited.add(op.operands[0])
        if moved:
            if is_around and (is_rounded or not self.awaited.isdisjoint(op.results)):
                self.awaited.update(moved)
        elif op.kind not in (Q, DQ) and self.grids.is_in_integers(op):
            ends_in_a_pair = is_rounded or not self.awaited.isdisjoint(op.results)
            if op.kind in LAYERS or (is_around and ends_in_a_pair):
                self.awaited.update(op.operands)

    def _rounding_by(self, user: Op, value: Value) -> Grid | None:
        if user.kind == Q:
            return single_grid(user)
        if user.kind in CLAMPS and value is user.operands[0]:
            return self._rounding_before(user)
        if value not in carried(user) or not self._may_touch(user):
            return None
        first, *others = (self.rounded_later.get(each) for each in user.results)
        return first if first and all(map(first.same, others)) else None

    def _rounding_before(self, clamp: Op) -> Grid | None:
        """A clamp keeps the order, so its operand may be rounded too, where no unit takes it in."""
        grid, maker = self.rounded_later.get(clamp.results[0]), clamp.operands[0].op
        if grid is None or maker is None or self.convention.placement != "everywhere":
            return None
        return grid if carried(maker) or not is_implied(clamp, grid) else None

    def _visit(self, op: Op) -> Replacement | None:
        ops = self._add_pairs(op)
        return Replacement([*ops, op], op.outputs) if ops else None

    def _add_pairs(self, op: Op) -> list[Op]:
        """Gives each operand the pair that it lacks. They are yet to be placed."""
        ops, inputs = list[Op](), op.inputs
        for value in dict.fromkeys(op.operands):
            grid = self._lacking(op, value)
            if grid and (pair := self._legal_pair(op, value, grid)):
                inputs = [pair[-1].results[0] if each is value else each for each in inputs]
                ops += pair
        set_inputs(op, inputs)
        return ops

    def _lacking(self, op: Op, value: Value) -> Grid | None:
        maker = value.op
        if maker is None or value.dtype is not FLOAT or op.kind in (Q, DQ):
            return None
        own, later = self.grids.of(value), self._rounding_by(op, value)
        if own and later and op.kind in self.convention.tied and not own.same(later):
            return later
        if maker.kind == DQ:
            return None
        if own:
            return own if value in self.awaited and self._may_touch(maker) else None
        is_hoisted = self.convention.placement != "inputs" and self._ends_a_group(maker)
        return later if is_hoisted and value in self.rounded_later else None

    def _ends_a_group(self, op: Op) -> bool:
        if op.kind in CLAMPS and op.operands[0].op:
            return self.grids.is_in_integers(op) or self.grids.is_in_integers(op.operands[0].op)
        return self.grids.is_in_integers(op)

    def _legal_pair(self, op: Op, value: Value, grid: Grid) -> list[Op]:
        """Nothing if the target has no such pair, as for its rank. The move then runs on floats."""
        if not self.convention.takes_activations(grid):  # It may be a weight's.
            return []
        origin, pair = (value.op or op).origin, list[Op]()
        for kind, convert in ((Q, Expr.quantized), (DQ, Expr.dequantized)):
            convert(Expr(b := Builder(origin), value), grid)
            found = trial_replacement(self.context, b.ops[-1], self.context.target) if b.ops else []
            if not found or [each.kind for each in found] != [kind]:
                return []
            pair, value = pair + found, found[0].results[0]
        return pair


def separate_readers(context: Context) -> None:
    """One QuantizeLinear serves all the readers of a value, and each has a DequantizeLinear.

    It is a pass of its own, since any sweep of the greedy driver would merge the copies again.
    """
    is_stated = bool(context.target.convention.stated)
    first: dict[Value, list[Op]] = {}
    graph = context.module.graph
    bodies = [body for op in graph.walk() for body in op.regions.values()]
    home = {op: region for region in (graph, *bodies) for op in region.ops}

    def visit(op: Op) -> Replacement | None:
        if op.kind == Q and home[op] is graph and (grid := single_grid(op)):
            earlier = first.setdefault(op.operands[0], [])
            twin = next((each for each in earlier if grid.same(single_grid(each))), None)
            if twin and (is_stated or op.is_from_rule):
                return Replacement([], twin.outputs)
            earlier.append(op)
        if op.kind != DQ or not (is_stated or op.is_from_rule):
            return None
        result, copies = op.results[0], []
        if not is_stated and is_weight(result):  # Each copy would be unpacked on its own.
            return None
        # A body that gives an outer value reads it, since it gets a copy of its own later.
        users = [user for user in result.uses if user is not home[op].exit]
        for user in users[1:]:
            copies.append(op.like(op.inputs, [copy := Value(result.type)]))
            copy.range, copies[-1].maker = result.range, Maker.RULE
            replace_operand([user], result, copy)
        return Replacement([op, *copies], op.outputs) if copies else None

    rewrite_throughout(graph, visit)


def _separate_levels(graph: Region) -> None:
    """Toolchains keep the grid with the stored tensor, so equal levels on two grids are two."""
    stored: dict[Value, list[tuple[Grid, Value]]] = {}
    for op in graph.walk():
        if op.kind == DQ and (weight := weight_of(op.results[0])):
            levels, *parameters = op.operands
            copies = stored.setdefault(levels, [])
            own = next((value for grid, value in copies if grid.same(weight.grid)), None)
            if own is None:
                own = Value.constant(weight.levels, levels.name) if copies else levels
                copies.append((weight.grid, own))
            set_inputs(op, [own, *parameters])


def _note_islands(context: Context) -> None:
    """A formula that starts at a pair, and computes on from its own unrounded results."""
    grids, module = Grids(), context.module
    built = [op for op in module.graph.walk() if op.origin in module.expanded]
    computing = [op for op in built if op.kind not in (Q, DQ) and not carried(op)]
    entered = {op.origin for op in computing if any(map(grids.of, op.operands))}
    islands = (op for op in computing if op.origin in entered and not grids.is_in_integers(op))
    for origin in dict.fromkeys(op.origin for op in islands if op.results[0].dtype is FLOAT):
        message = "the formula for {node} runs in floats, between quantized operators"
        context.log.add("advice", "float-island", message, origin.node)
