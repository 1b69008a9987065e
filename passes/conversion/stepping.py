"""Carries an operator from one of its versions to another, a step at a time."""

from __future__ import annotations

from functools import cache

from onnxc.ir.builder import Builder, attributes
from onnxc.ir.errors import Decline, require
from onnxc.ir.graph import Op
from onnxc.ir.schemas import Schema, history
from onnxc.ir.verifier import signature_fault
from onnxc.passes.conversion.match import Attempt, Match
from onnxc.passes.conversion.registry import SAME_MEANING, STEPS_DOWN, STEPS_UP, Step


def carry(op: Op, goal: Schema, b: Builder, attempt: Attempt) -> Op:
    """The operator at version `goal`, with the same outputs. What it needs is built in `b`."""
    assert op.schema
    for schema, step in _route(op.schema, goal):
        op = _stepped(op, schema, step, b, attempt)
    return op


@cache
def _route(start: Schema, goal: Schema) -> list[tuple[Schema, Step | None]]:
    """The versions to pass through. One that only restamps the same signature is passed over."""
    versions = history(start.kind)
    first, last = versions.index(start), versions.index(goal)
    direction = 1 if first < last else -1
    route: list[tuple[Schema, Step | None]] = []
    for index in range(first, last, direction):
        here, there = versions[index], versions[index + direction]
        key = start.kind, max(here.version, there.version)
        step = (STEPS_UP if direction > 0 else STEPS_DOWN).get(key)
        if step is None and key not in SAME_MEANING:
            raise Decline(f"onnxc has no rule that takes {here} to {there}")
        if step is None and route and _signature(here) == _signature(there):
            route[-1] = there, route[-1][1]
        else:
            route.append((there, step))
    return route


def _signature(schema: Schema) -> object:
    formals = [(each.name, each.optional) for each in schema.inputs]
    return formals, schema.output_counts, schema.attributes


def _stepped(op: Op, schema: Schema, step: Step | None, b: Builder, attempt: Attempt) -> Op:
    assert op.schema
    inputs, attrs, dropped = op.inputs, op.attrs, {}
    if step is not None:
        revision = step(Match(op, b, attempt), b)
        attrs, dropped = attributes(attrs | revision.attrs), revision.attrs
        if revision.inputs is not None:
            inputs = b.operands(schema, revision.inputs)
    # An attribute at its default may go. One whose default changes must be spelled out.
    old, new = op.schema.defaults, schema.defaults
    implied = {
        n: v for n, v in old.items() if v is not None and new.get(n, v) != v and n not in dropped
    }
    attrs = {n: v for n, v in (implied | attrs).items() if n in new or v != old.get(n)}
    for name in attrs:
        require(name in new, f"{schema} cannot express {name} = {attrs[name]}")
    result = Op(schema, inputs, op.outputs, attrs, op.origin, op.regions, op.synthetic)
    result.repaired = op.repaired
    if fault := signature_fault(result):
        raise Decline(fault)
    return result
