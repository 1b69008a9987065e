"""What can be known about an operator's results: types, shapes, data and bounds."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from onnxc import limits
from onnxc.ir.dtypes import BOOL, DType
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op, Region
from onnxc.ir.inference import bounds, control_flow, elements, evaluation
from onnxc.ir.inference.baseline import baseline_types
from onnxc.ir.inference.parameters import Unknown, declared_type
from onnxc.ir.inference.shapes import SHAPES
from onnxc.ir.schemas import TENSOR_DTYPES
from onnxc.ir.traits import COMPARISONS, LOGIC
from onnxc.ir.types import OPEN, TensorType, Type
from onnxc.ir.verifier import type_fault


def infer(op: Op, visit: Callable[[Region], None] | None = None) -> None:
    """Replaces all that is known about the results, or raises MalformedError.

    `visit` infers a nested region once its inputs are typed. An operand of a type that the schema
    does not list is no obstacle: a rule may emit one, and leave it to be widened.
    """
    if op.regions:
        types = control_flow.result_types(op, visit or infer_region)
    else:
        types = _result_types(op)
    reset(op, types)
    if op.schema and not op.regions and not evaluation.fold(op):
        elements.propagate(op)
        bounds.propagate(op)


def infer_region(region: Region) -> None:
    for op in region.ops:
        infer_leniently(op)


def infer_leniently(op: Op) -> None:
    try:
        infer_source(op)
    except MalformedError:
        forget_shapes(op)


def forget_shapes(op: Op) -> None:
    """For a malformed operator: its results keep the element types that their operands imply."""
    bound = {formal.variable: value.dtype for formal, value in op.typed_inputs()}
    variables = [op.schema.output(n).variable for n in range(len(op.outputs))] if op.schema else []
    reset(op, [TensorType(bound.get(variable, DType.UNDEFINED)) for variable in variables])


def infer_source(op: Op, visit: Callable[[Region], None] | None = None) -> None:
    """Like `infer`, but the results of an ill-typed operator stay open until it is repaired."""
    if op.regions or not type_fault(op):
        infer(op, visit)
        return
    types: list[Type] = []
    if op.kind in COMPARISONS | LOGIC | {"Where"}:
        branches = {value.dtype for value in op.operands[1:]}
        dtype = BOOL if op.kind != "Where" else branches.pop() if len(branches) == 1 else None
        with suppress(Unknown):
            types = [TensorType(dtype, SHAPES[op.kind](op)[0])] if dtype else []
        types = types or ([TensorType(dtype)] if dtype else [])
    reset(op, types)


def reset(op: Op, types: list[Type]) -> None:
    """Gives the results these types and forgets the rest. Those past the list become open."""
    for index, value in enumerate(op.outputs):
        if value is not None:
            value.type = types[index] if index < len(types) else OPEN
            value.const = value.elements = value.bounds = None


def _result_types(op: Op) -> list[Type]:
    if op.schema is None:
        return [declared_type(value) for value in op.outputs]
    if (shapes_of := SHAPES.get(op.kind)) is None:
        types = baseline_types(op)
        if op.domain:
            return [declared_type(v) if t == OPEN else t for v, t in zip(op.outputs, types)]
        return types
    try:
        shapes = shapes_of(op)
    except Unknown:
        return baseline_types(op)
    if any(isinstance(dim, int) and dim < 0 for shape in shapes for dim in shape or ()):
        raise MalformedError("its result would have a negative size")
    return [
        TensorType(_result_dtype(op, index), None if len(shape or ()) > limits.RANK else shape)
        for index, shape in enumerate(shapes)
    ]


def _result_dtype(op: Op, index: int) -> DType:
    assert op.schema
    formal = op.schema.output(index)
    for each, value in op.typed_inputs():
        if each.variable == formal.variable and value.dtype:
            return value.dtype
    if len(formal.allowed) == 1:
        return TENSOR_DTYPES[next(iter(formal.allowed))]
    if op.kind == "Cast":
        return cast_target(op)
    type = baseline_types(op)[index]
    return type.dtype if isinstance(type, TensorType) else DType.UNDEFINED


def cast_target(op: Op) -> DType:
    to = op.attrs["to"]
    try:
        return DType[to.upper()] if isinstance(to, str) else DType(to)  # Cast-1 spells it out.
    except (KeyError, ValueError):
        raise MalformedError(f"{to} is not an element type") from None
