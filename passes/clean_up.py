"""clean-up: folds, merges and simplifies what rules made, and drops dead code.

An operator of the source is left as it is, unless it is dead, or shapes are being folded.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from onnxc.ir.builder import Builder
from onnxc.ir.dtypes import INT64
from onnxc.ir.expr import Expr
from onnxc.ir.graph import Module, Op, Origin, Region, Value
from onnxc.ir.inference.bounds import is_within, tighten
from onnxc.ir.rewriter import Replacement, extend, remove_dead_code, rewrite, set_inputs
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.driver import convert
from onnxc.passes.sharing import Available
from onnxc.passes.simplifications import simplified
from onnxc.target import Target

_COPIED = 2**16


def run(module: Module, target: Target) -> None:
    rewrite(module.graph, _Cleaner(target).visit)
    remove_dead_code(module.graph)
    separate_results(module, target)
    if any(each.separate_constants for each in target.consumers):
        _separate_constants(module.graph)
    if any(each.no_unused_inputs for each in target.consumers):
        _touch_unused_inputs(module, target)


class _Cleaner:
    def __init__(self, target: Target) -> None:
        self.target, self.available = target, Available()
        self.constants: dict[Hashable, Value] = {}
        self.canonical: dict[Value, Value] = {}

    def visit(self, op: Op) -> Replacement | None:
        for region in op.regions.values():
            with self.available.region():
                rewrite(region, self.visit)
        may_change = op.synthetic or self.target.folds_shapes
        if may_change and all(value.const is not None for value in op.results):
            return Replacement.folding(op)
        if may_change and (value := simplified(op, self.target)):
            return self.replaced(op, [value])
        if (inputs := [value and self.shared(value) for value in op.inputs]) != op.inputs:
            set_inputs(op, inputs)
        keys = self.available.keys(op)
        if (earlier := self.available.find(op, keys)) is None:
            self.available.add(keys, op.outputs)
        elif op.synthetic:
            return self.replaced(op, earlier)
        return None

    def replaced(self, op: Op, values: Sequence[Value | None]) -> Replacement | None:
        """Keeps the bounds that rules promised, since a user may be legal only by them."""
        for old, new in zip(op.outputs, values):
            if old and new and not is_within(new, old.bounds):
                if self.available.is_nested:  # A promise inside a branch holds only if it runs.
                    return None
                tighten(new, old.bounds)
        return Replacement([], values)

    def shared(self, value: Value) -> Value:
        """One value for all constants with the same data, unless the source told them apart."""
        if value.const is None or not value.is_literal:
            return value
        if value.name:
            return self.constants.setdefault(value.const, value)
        if value not in self.canonical:
            self.canonical[value] = self.constants.setdefault(value.const.key, value)
        return self.canonical[value]


def _separate_constants(graph: Region) -> None:
    """Gives each use of a constant its own copy. Weights that several operators share stay one."""
    for op in graph.walk():
        copies = [
            Value.constant(v.const, v.name)
            if v and v.const and v.is_literal and v.const.size <= _COPIED
            else v
            for v in op.inputs
        ]
        set_inputs(op, copies)


def _touch_unused_inputs(module: Module, target: Target) -> None:
    """Takes the shape of each input that the main graph's own operators do not read."""
    graph, schema = module.graph, target.schema("Shape")
    read = {value for op in graph.ops for value in op.operands}
    for value in graph.inputs:
        if value not in read:
            origin = Origin("Shape", "", value.name, excused=("empty-tensors",))
            op = Op(schema or "Shape", [value], [Value(TensorType(INT64))], {}, origin)
            if target.accepts(op):
                extend(graph, [op], [], graph.results)
            else:
                message = f"the {{node}} is unused, which {target} does not take"
                module.log.add("blocker", "no-rule", message, ("input", value.name))


def separate_results(module: Module, target: Target) -> None:
    """Copies each result that a region does not compute, or gives twice, as ONNX requires."""
    copies: set[Op] = set()
    for region in [module.graph, *(r for op in module.graph.walk() for r in op.regions.values())]:
        own = {value for op in region.ops for value in op.results}
        names = [port.name for port in module.outputs] if region is module.graph else []
        results = region.results
        given: dict[str | None, Value] = {}
        b = Builder(Origin("Identity", "", region.name))
        for index, value in enumerate(results):
            name = names[index] if names else None
            passes_through = name == value.name if names else not isinstance(value.type, TensorType)
            if name in given:
                results[index] = given[name]
            elif value in own:
                own.remove(value)
            elif not (passes_through and value in region.inputs):
                results[index] = b.copy(Expr(b, value)).value
            if name:
                given[name] = results[index]
        extend(region, [], b.ops, results)
        copies.update(b.ops)
    if not all(map(target.accepts, copies)):
        convert(module, target, copies.__contains__)
