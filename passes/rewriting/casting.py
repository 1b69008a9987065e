"""A Cast that passes place themselves, around operators and regions."""

from __future__ import annotations

from onnxc.dialects.catalog import schema_at
from onnxc.ir.dtypes import DType
from onnxc.ir.graph import Op, Value
from onnxc.ir.types import TensorType
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.expr import Expr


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
