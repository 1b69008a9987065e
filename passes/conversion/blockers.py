"""Explains each operator that stays illegal: the node, the cause, and a way forward."""

from __future__ import annotations

from collections.abc import Iterator

from onnxc.dialects.catalog import history
from onnxc.dialects.onnx.opsets import NEWEST_OPSET
from onnxc.dialects.onnx.quantized import DQ, Q
from onnxc.dialects.onnx.traits import COUNTING
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Module, Op, Value
from onnxc.ir.ranges import FINITE, Range
from onnxc.ir.types import TensorType, Type
from onnxc.ir.verifier import spell
from onnxc.passes.conversion.legalizer import Stuck
from onnxc.passes.conversion.search import lowest_opset_at_which
from onnxc.passes.conversion.suggestions import fixed_shapes, helpful_ranges, inputs_behind, pinned
from onnxc.passes.formulas.narrow_types import FLOAT8
from onnxc.passes.rewriting.context import Context
from onnxc.support import advice
from onnxc.target.choosing import at_opset
from onnxc.target.legality import Target


def report_blockers(
    context: Context, illegal: list[Op], failures: dict[Op, Stuck | MalformedError], cut_advice: str
) -> None:
    """`cut_advice` is advice for them all."""
    module, target = context.module, context.target
    ports = [(value.name, value.type) for value in module.graph.inputs]
    for name, type in ports + [(port.name, port.type) for port in module.outputs]:
        if not target.holds(type):
            message = f"'{name}' is {spell(type.key)}, a type that {target} lacks"
            module.log.add("blocker", "interface-type", message, help=_first_holder(target, type))
        if isinstance(type, TensorType) and len(type.shape or ()) > target.max_rank:
            message = f"'{name}' is {type}, and {target} takes ranks up to {target.max_rank}"
            module.log.add("blocker", "interface-type", message)

    helps: dict[object, str] = {}
    for op in illegal:
        failure = failures.get(op)
        if isinstance(failure, MalformedError):
            details = [str(failure)]
            module.log.add("invalid", "malformed", "{node} is malformed", op.origin.node, details)
            continue
        details = _causes(op, target, failure)
        if (group := (op.origin.operator, *details)) not in helps:
            helps[group] = "; ".join(filter(None, (_help(context, op, failure), cut_advice)))
        message = f"cannot express {{node}} at {target}"
        code = "unproved" if failure and failure.unproved else "no-rule"
        module.log.add("blocker", code, message, op.origin.node, details, helps[group])


def _causes(op: Op, target: Target, failure: Stuck | None) -> list[str]:
    if failure is None and target.converts(op.results[0].type):
        return [f"a rewrite needs {op.kind}, and {target.violation(op)}"]
    if failure is None:
        return [f"its result is {spell(op.results[0].type.key)}, a type that the target lacks"]
    reasons = [
        f"a rewrite needs {each.reason}" if isinstance(each, Stuck) else each.reason
        for each in failure.declines
    ]
    is_version_gap = op.schema is not None and target.schema(op.kind) not in (None, op.schema)
    found = reasons if reasons and is_version_gap else [str(failure.violation), *reasons]
    return list(dict.fromkeys(found))


def _help(context: Context, op: Op, failure: Stuck | None) -> str:
    module, ways = context.module, []
    if opset := lowest_opset_at_which(context, op):
        ways.append(f"it compiles with --target-opset {opset}")
    if op.schema is None and not history(op.kind):
        ways.append(advice.define(op.kind))
    if op.kind in COUNTING and not context.options.pads:
        ways.append(advice.PAD_OUTPUTS)
    if op.origin.kind in (Q, DQ) and any(v.dtype in FLOAT8 for v in op.operands + op.results):
        ways += [advice.REQUANTIZE] * (not context.options.restores_floats)
    if failure and failure.unproved:
        ways += filter(None, _promises(context, *failure.unproved))
    elif failure and (needed := failure.shape_of or failure.value_of):
        inputs = inputs_behind(module, needed)
        if failure.shape_of is None and (defaults := [v for v in inputs if v in module.defaults]):
            ways.append(advice.freeze_default(defaults[0].name))
        elif failure.shape_of is None and needed in inputs:
            ways.append(pinned(context, needed))
        elif any(value.static_shape is None for value in inputs):
            ways.append(fixed_shapes(context))
    if not ways and (switches := _switches_behind(module, op)):
        ways += (pinned(context, each) for each in switches)
    return "; ".join(ways)


def _promises(context: Context, value: Value, condition: Range) -> Iterator[str]:
    yield helpful_ranges(context, value, lambda prover: prover.range_of(value) <= condition)
    if condition >= FINITE and value.const is None and not context.options.assume_finite:
        yield advice.PROMISE_FINITE


def _switches_behind(module: Module, op: Op) -> list[Value]:
    """The inputs on which it or its condition depends, if they are all single whole numbers."""
    operands = op.operands[:1] if op.kind == "If" else op.operands
    inputs = inputs_behind(module, *operands)
    return inputs if all(v.shape in ((), (1,)) and v.dtype.is_integral for v in inputs) else []


def _first_holder(target: Target, type: Type) -> str:
    if at_opset(target, target.opset).holds(type):
        return f"--ir-version {at_opset(target, target.opset).ir_version} has it"
    opsets = range(target.opset, NEWEST_OPSET + 1)
    return next(
        (f"--target-opset {n} has it" for n in opsets if at_opset(target, n).holds(type)), ""
    )
