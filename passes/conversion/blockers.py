"""Explains each operator that stays illegal: the node, the cause, and a way forward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Module, Op, Value
from onnxc.ir.schemas import NEWEST_OPSET
from onnxc.ir.types import Type
from onnxc.ir.verifier import spell
from onnxc.passes.conversion.legalizer import Stuck
from onnxc.passes.interface import shape_flag
from onnxc.target import Target, release_of

CanLegalize = Callable[[Op, Target], bool]


def report_blockers(
    module: Module,
    target: Target,
    illegal: list[Op],
    failures: dict[Op, Stuck | MalformedError],
    can_legalize: CanLegalize,
) -> None:
    ports = [(value.name, value.type) for value in module.graph.inputs]
    for name, type in ports + [(port.name, port.type) for port in module.outputs]:
        if not target.holds(type):
            message = f"'{name}' is {spell(type.key)}, a type that {target} lacks"
            module.log.add("blocker", "interface-type", message, help=_first_holder(target, type))

    helps: dict[object, str] = {}
    for op in illegal:
        failure = failures.get(op)
        if isinstance(failure, MalformedError):
            details = [str(failure)]
            module.log.add("invalid", "malformed", "{node} is malformed", op.origin.node, details)
            continue
        details = _causes(op, target, failure)
        if (group := (op.origin.operator, *details)) not in helps:
            helps[group] = _help(module, op, target, failure, can_legalize)
        message = f"cannot express {{node}} at {target}"
        module.log.add("blocker", "no-rule", message, op.origin.node, details, helps[group])


def _causes(op: Op, target: Target, failure: Stuck | None) -> list[str]:
    if failure is None:
        return [f"its result is {spell(op.results[0].type.key)}, a type that the target lacks"]
    reasons = [
        f"a rewrite needs {each.reason}" if isinstance(each, Stuck) else each.reason
        for each in failure.declines
    ]
    is_version_gap = op.schema is not None and target.schema(op.kind) not in (None, op.schema)
    found = reasons if reasons and is_version_gap else [failure.objection, *reasons]
    return list(dict.fromkeys(found))


def _help(
    module: Module, op: Op, target: Target, failure: Stuck | None, can_legalize: CanLegalize
) -> str:
    ways = []
    newest = min([NEWEST_OPSET, *(each.opset for each in target.consumers if each.opset)])
    for opset in range(target.opset + 1, newest + 1) if op.schema else ():
        if can_legalize(op, _at(target, opset)):
            ways.append(f"it compiles at opset {opset}")
            break
    if failure and (needed := failure.shape_of or failure.value_of):
        inputs = _inputs_behind(module, needed)
        if failure.shape_of is None and (defaults := [v for v in inputs if v in module.defaults]):
            ways.append(f"--freeze-defaults would make '{defaults[0].name}' constant")
        elif failure.shape_of is None and needed in module.graph.inputs:
            ways.append(f"make the input '{needed.name}' a constant")
        elif flags := [shape_flag(value) for value in inputs if value.static_shape is None]:
            ways.append(f"fixing shapes may help: {' '.join(flags)}")
    return "; ".join(ways)


def _at(target: Target, opset: int) -> Target:
    ir_version, ml_opset = release_of(opset)
    return replace(target, opset=opset, ir_version=ir_version, ml_opset=ml_opset)


def _first_holder(target: Target, type: Type) -> str:
    opsets = range(target.opset, NEWEST_OPSET + 1)
    return next((f"opset {n} has it" for n in opsets if _at(target, n).holds(type)), "")


def _inputs_behind(module: Module, value: Value) -> list[Value]:
    seen, pending = {value}, [value]
    while pending:
        op = pending.pop().op
        for each in op.walk() if op else ():
            fresh = [operand for operand in each.operands if operand not in seen]
            seen.update(fresh)
            pending += fresh
    return [each for each in module.graph.inputs if each in seen]
