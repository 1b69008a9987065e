"""Operators and element types, as a user types them."""

from __future__ import annotations

from onnxc.diagnostics import OptionError
from onnxc.dialects.catalog import all_kinds, history
from onnxc.dialects.onnx.opsets import ML
from onnxc.ir.dtypes import DType
from onnxc.options import suggestion

_DTYPES = {str(dtype): dtype for dtype in DType if dtype} | {
    "float32": DType.FLOAT,
    "float64": DType.DOUBLE,
    "half": DType.FLOAT16,
    "fp16": DType.FLOAT16,
    "fp32": DType.FLOAT,
    "fp64": DType.DOUBLE,
    "bf16": DType.BFLOAT16,
}


def dtype_named(name: str) -> DType:
    spelling = name.strip().lower().removeprefix("tensor(").removesuffix(")")
    if spelling not in _DTYPES:
        raise OptionError(f"'{name}' is not an element type{suggestion(spelling, _DTYPES)}")
    return _DTYPES[spelling]


def operator_named(name: str) -> str:
    """An operator's kind. One of another domain, as `com.microsoft.Gelu`, is taken on trust."""
    domain, _, op_type = name.strip().rpartition(".")
    if domain not in ("", "ai.onnx", ML):
        return name.strip()
    for kind in (f"{ML}.{op_type}",) if domain == ML else (op_type, f"{ML}.{op_type}"):
        if history(kind):
            return kind
    known = [kind.removeprefix(f"{ML}.") for kind in all_kinds()]
    raise OptionError(f"'{name}' is not an ONNX operator{suggestion(op_type, known)}")
