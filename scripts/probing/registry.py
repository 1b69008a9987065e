"""What the schemas and the installed onnxruntime say without running anything."""

from __future__ import annotations

from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from onnxc.dialects.catalog import all_kinds, history, schema_at
from onnxc.dialects.onnx.opsets import OLDEST_TARGET, release_of
from onnxc.ir.dtypes import DType
from onnxc.ir.schemas import TENSOR_DTYPES, Schema
from probing.entries import Entry

TODAY = onnxruntime.__version__


def schemas_up_to(opset: int) -> list[Schema]:
    """Every version that a target up to this opset can hold."""
    found = []
    for kind in all_kinds():
        is_ml = bool(history(kind)[0].domain)
        opsets = range(1, release_of(opset)[1] + 1) if is_ml else range(OLDEST_TARGET, opset + 1)
        found += dict.fromkeys(schema_at(kind, each) for each in opsets)
    return [each for each in found if each and not each.deprecated and each.kind != "Constant"]


def allowed_dtypes(schema: Schema, variable: str) -> set[DType]:
    formal = next(each for each in schema.inputs + schema.outputs if each.variable == variable)
    return {TENSOR_DTYPES[key] for key in formal.allowed if key in TENSOR_DTYPES}


_KERNELS = [each for each in get_all_opkernel_def() if each.provider == "CPUExecutionProvider"]


def _kernels(schema: Schema) -> list[Any]:
    """An open range covers only the version at which it starts."""
    return [
        each
        for each in _KERNELS
        if (each.domain, each.op_name) == (schema.domain, schema.source.name)
        and (
            each.version_range[0] == schema.version
            or each.version_range[0] < schema.version <= each.version_range[1] < 1000
        )
    ]


def registered(schema: Schema, variable: str, release: str) -> set[DType]:
    """Only today's release publishes its registry, which also has the types that numpy lacks."""
    kernels = _kernels(schema) if release == TODAY else []
    if release == TODAY and schema.kind == "CastLike":  # It is inlined as a Cast.
        return allowed_dtypes(schema, variable)
    keys = [key for each in kernels for key in each.type_constraints.get(variable, ())]
    return {TENSOR_DTYPES[key] for key in keys if key in TENSOR_DTYPES}


def unsampled(schema: Schema) -> Entry | None:
    """Control flow, sequences and ai.onnx.ml count as present wherever today's release has them."""
    kernels = _kernels(schema)
    entry = Entry()
    for variable in {name for each in kernels for name in each.type_constraints}:
        if any(each.variable == variable for each in schema.inputs + schema.outputs):
            found = registered(schema, variable, TODAY) & allowed_dtypes(schema, variable)
            found |= (
                {DType.FLOAT16} & allowed_dtypes(schema, variable)
                if DType.FLOAT in found
                else set()
            )
            if found != allowed_dtypes(schema, variable):
                entry.types[variable] = found
    entry.types = dict(sorted(entry.types.items()))
    return entry if kernels or schema.function_since else None
