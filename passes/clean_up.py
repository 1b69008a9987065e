"""clean-up: folds, merges and simplifies what rules made, and drops dead code.

An operator of the source is left as it is, unless it is dead, or shapes are being folded.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from onnxc.ir.builder import Builder
from onnxc.ir.expr import Expr
from onnxc.ir.graph import Module, Op, Origin, Region, Value
from onnxc.ir.inference.bounds import tighten
from onnxc.ir.rewriter import Replacement, extend, remove_dead_code, rewrite, set_inputs
from onnxc.ir.tensors import Tensor
from onnxc.ir.traits import RANDOM
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.driver import convert
from onnxc.passes.simplifications import simplified
from onnxc.target import Target


def run(module: Module, target: Target) -> None:
    _Cleaner(target).region(module.graph)
    remove_dead_code(module.graph)
    separate_results(module, target)


class _Cleaner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.constants: dict[Hashable, Value] = {}
        self.canonical: dict[Value, Value] = {}
        self.available: dict[Hashable, list[Value | None]] = {}

    def region(self, region: Region) -> None:
        outer = len(self.available)
        rewrite(region, self.visit)
        while len(self.available) > outer:  # What a region computes ends with it.
            self.available.popitem()

    def visit(self, op: Op) -> Replacement | None:
        for region in op.regions.values():
            self.region(region)
        inputs = [value and self.shared(value) for value in op.inputs]
        if inputs != op.inputs:
            set_inputs(op, inputs)
        if op.synthetic or self.target.folds_shapes:
            if all(value.const is not None for value in op.results):
                return Replacement(
                    [], [v and v.const and Value.constant(v.const) for v in op.outputs]
                )
            if (value := simplified(op, self.target)) is not None:
                return Replacement([], [value])
        if op.regions or op.schema is None or op.kind in RANDOM:
            return None
        for key in _keys(op):
            earlier = self.available.setdefault(key, op.outputs)
            if earlier is not op.outputs and op.synthetic:
                for old, new in zip(op.results, filter(None, earlier)):
                    tighten(new, old.bounds)
                for own in _keys(op):
                    if self.available.get(own) is op.outputs:
                        self.available[own] = earlier
                return Replacement([], earlier)
        return None

    def shared(self, value: Value) -> Value:
        """One value for all nameless constants with the same bytes."""
        if value.const is None or not value.is_literal or value.name:
            return value
        if value not in self.canonical:
            self.canonical[value] = self.constants.setdefault(value.const.key, value)
        return self.canonical[value]


def _keys(op: Op) -> list[Hashable]:
    """Operators that share a key compute the same."""
    attrs = tuple((name, _hashable(op.attrs[name])) for name in sorted(op.attrs))
    inputs = tuple(v.const.key if v and v.const and v.const.size <= 8 else v for v in op.inputs)
    keys: list[Hashable] = [(op.schema, attrs, inputs, tuple(v is None for v in op.outputs))]
    if len(op.outputs) == 1 and (result := op.results[0]).elements:
        keys.append((result.type, result.elements))
    return keys


def _hashable(attribute: Any) -> Any:
    return attribute.key if isinstance(attribute, Tensor) else repr(attribute)


def separate_results(module: Module, target: Target) -> None:
    """Copies each result that a region does not compute itself, or gives twice, as ONNX requires."""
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
