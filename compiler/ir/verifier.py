"""Checks that operators fit their schemas, and that a module is well-formed SSA."""

from __future__ import annotations

from onnxc.ir.graph import Maker, Module, Op, Region, Value
from onnxc.ir.types import element_dtype


class VerificationError(AssertionError):
    """A pass left the IR broken. This is a fault of the compiler, never of the model."""


def signature_fault(op: Op) -> str | None:
    """Why the operator's attributes, or its number of inputs or outputs, do not fit its schema."""
    if (schema := op.schema) is None:
        return None
    for name in (*op.attrs, *op.regions):
        if name not in schema.attributes:
            return f"{schema} has no attribute '{name}'"
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in op.attrs and name not in op.regions:
            return f"{schema} needs the attribute '{name}'"
    if len(op.inputs) not in schema.input_counts:
        return f"{schema} does not take {len(op.inputs)} inputs"
    if len(op.outputs) not in schema.output_counts:
        return f"{schema} does not give {len(op.outputs)} outputs"
    for index, value in enumerate(op.inputs):
        if value is None and not schema.input(index).optional:
            return f"{schema} needs the input '{schema.input(index).name}'"
    return None


def type_fault(op: Op) -> str | None:
    """Why the types of the operator's operands do not fit its schema. Open types fit.

    A rule or a repair may leave a type for widening to deal with, but never two that must agree.
    Outside of ONNX's own domains, a runtime may take more types than the schema that is known.
    """
    only_agreement = op.maker is not Maker.SOURCE or not (
        op.schema and op.schema.dialect.is_standard
    )
    bound: dict[str, str] = {}
    for formal, value in op.typed_inputs():
        key = value.type.key
        is_listed = key in formal.allowed
        if not is_listed and not element_dtype(value.type):
            continue
        if formal.homogeneous and bound.setdefault(formal.variable, key) != key:
            return f"{op!r} gets both {spell(bound[formal.variable])} and {spell(key)}"
        if not is_listed and not only_agreement:
            return f"{op!r} does not take {spell(key)} as '{formal.name}'"
    return None


def spell(key: str) -> str:
    """A type as messages name it: `float` for `tensor(float)`."""
    return key[len("tensor(") : -1] if key.startswith("tensor(") else key


def verify(module: Module) -> None:
    """Raises unless each value is defined once, before its uses, and knows exactly those uses."""
    uses: dict[Value, set[Op]] = {}
    _verify_region(module.graph, set(), uses)
    for value, users in uses.items():
        _check(value.uses.keys() == users, "has a stale list of uses", value)
    _check(len(module.outputs) == len(module.graph.results), "lost an output", "the graph")


def _verify_region(region: Region, visible: set[Value], uses: dict[Value, set[Op]]) -> None:
    defined: list[Value] = []

    def define(value: Value, op: Op | None) -> None:
        _check(value not in uses, "is defined twice", value)
        _check(value.op is op, "names the wrong definition", value)
        uses[value] = set()
        visible.add(value)
        defined.append(value)

    for value in region.inputs:
        define(value, None)
    for op in (*region.ops, region.exit):
        for value in op.operands:
            _check(value.is_literal or value in visible, "is used where it is not defined", value)
            uses.setdefault(value, set()).add(op)
        if fault := signature_fault(op):
            raise VerificationError(fault)
        for inner in op.regions.values():
            _verify_region(inner, visible, uses)
        for value in op.results:
            define(value, op)
    visible.difference_update(defined)


def _check(condition: bool, complaint: str, subject: object) -> None:
    if not condition:
        raise VerificationError(f"{subject} {complaint}")
