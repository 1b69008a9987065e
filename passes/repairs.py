"""What the two repairing passes share: casts around an operator, and casts at the outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxc.ir.builder import Builder
from onnxc.ir.dtypes import STRING, DType
from onnxc.ir.expr import Expr
from onnxc.ir.graph import Module, Op, Origin, Value
from onnxc.ir.rewriter import Replacement, extend
from onnxc.ir.schemas import Schema, schema_at
from onnxc.ir.types import TensorType


def cast(b: Builder, value: Value, dtype: DType) -> Value:
    """A Cast that folds only literals: inside a loop, other knowledge may still be provisional."""
    if value.dtype is dtype:
        return value
    if value.is_literal:
        return Expr(b, value).cast(dtype).value
    result, schema = Value(TensorType(dtype, value.shape)), schema_at("Cast", 21)
    assert schema
    b.place(Op(schema, [value], [result], {"to": int(dtype)}, b.origin))
    return result


def retyped(op: Op, dtypes: Sequence[DType | None], schema: Schema | None = None) -> Replacement:
    """The operator on operands cast to `dtypes`, at another version if `schema` is given."""
    b = Builder(op.origin)
    inputs = [cast(b, v, dtype) if v and dtype else v for v, dtype in zip(op.inputs, dtypes)]
    repaired = Op(
        schema or op.schema or op.kind, inputs, op.outputs, op.attrs, op.origin, op.regions
    )
    repaired.synthetic, repaired.repaired = False, True
    return Replacement([*b.ops, repaired], op.outputs)


def keep_output_types(module: Module, selects: Callable[[DType], bool]) -> None:
    """Casts each output of a selected type to the type that the model declares for it."""
    results, ops = module.graph.results, []
    for index, (port, value) in enumerate(zip(module.outputs, results)):
        declared = port.type.dtype if isinstance(port.type, TensorType) else None
        if declared and value.dtype and declared is not value.dtype and selects(value.dtype):
            message = f"the output '{port.name}' is declared {declared}, but is {value.dtype}"
            if STRING in (declared, value.dtype):
                module.log.add("invalid", "output-type", message)
                continue
            module.log.add("repair", "output-type", f"{message}; added a Cast")
            b = Builder(value.op.origin if value.op else Origin("Cast", "", port.name))
            results[index] = cast(b, value, declared)
            ops += b.ops
    extend(module.graph, [], ops, results)
