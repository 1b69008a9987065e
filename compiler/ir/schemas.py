"""ONNX's operator schemas, read once and kept in a form that is cheap to ask."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx.defs import OpSchema

from onnxc.ir.dtypes import DType
from onnxc.ir.protos import read_attribute

ML = "ai.onnx.ml"
OLDEST_TARGET = 7
NEWEST_REVIEWED = 29
NEWEST_OPSET = min(NEWEST_REVIEWED, onnx.defs.onnx_opset_version())
NEWEST_ML_OPSET = 5

TENSOR_DTYPES = {f"tensor({dtype})": dtype for dtype in DType}


class Formal(NamedTuple):
    """An input or an output. Those that share a `variable` must have one type."""

    name: str
    variable: str
    allowed: frozenset[str]
    optional: bool
    variadic: bool
    homogeneous: bool

    @property
    def wants_truth(self) -> bool:
        return self.allowed == {"tensor(bool)"}


class Attribute(NamedTuple):
    kind: onnx.AttributeProto.AttributeType
    default: Any
    required: bool


class Schema:
    """One version of one operator."""

    def __init__(self, source: Any) -> None:
        self.source, self.domain, self.version = source, source.domain, source.since_version
        self.kind = qualified(source.domain, source.name)
        self.deprecated = source.deprecated
        bodies = *source.function_opset_versions, *source.context_dependent_function_opset_versions
        self.function_since = min(bodies, default=None)
        constraints = {c.type_param_str: c.allowed_type_strs for c in source.type_constraints}
        self.inputs = tuple(_formal(each, constraints) for each in source.inputs)
        self.outputs = tuple(_formal(each, constraints) for each in source.outputs)
        self.attributes = {name: _attribute(each) for name, each in source.attributes.items()}
        self.defaults = {name: each.default for name, each in self.attributes.items()}
        self.positions = {formal.name: index for index, formal in enumerate(self.inputs)}
        self.input_counts = range(source.min_input, source.max_input + 1)
        self.output_counts = range(source.min_output, source.max_output + 1)

    def input(self, index: int) -> Formal:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def __repr__(self) -> str:
        return f"{self.kind}-{self.version}"


def qualified(domain: str, op_type: str) -> str:
    """An operator's kind: `Relu`, but `com.microsoft.Gelu`."""
    return f"{domain}.{op_type}" if domain else op_type


@cache
def schema_at(kind: str, opset: int) -> Schema | None:
    """The version of an operator that is in force at an opset of its domain."""
    domain, _, op_type = kind.rpartition(".")
    if domain not in ("", ML) or not op_type.isidentifier() or not 0 < opset < 2**31:
        return None
    try:
        source = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return (
        Schema(source) if source.since_version == opset else schema_at(kind, source.since_version)
    )


@cache
def history(kind: str) -> tuple[Schema, ...]:
    """Every version of an operator, oldest first."""
    found: list[Schema] = []
    opset = NEWEST_OPSET
    while schema := schema_at(kind, opset):
        found.insert(0, schema)
        opset = schema.version - 1
    return tuple(found)


@cache
def all_kinds() -> tuple[str, ...]:
    """Every operator of ai.onnx and ai.onnx.ml that this compiler knows."""
    kinds = {qualified(each.domain, each.name) for each in onnx.defs.get_all_schemas()}
    return tuple(sorted(filter(history, kinds)))


def _formal(source: OpSchema.FormalParameter, constraints: dict[str, Any]) -> Formal:
    allowed = constraints.get(source.type_str, [source.type_str])
    return Formal(
        source.name,
        source.type_str,
        frozenset(key.replace(" ", "") for key in allowed),
        source.option == OpSchema.FormalParameterOption.Optional,
        source.option == OpSchema.FormalParameterOption.Variadic,
        source.is_homogeneous,
    )


def _attribute(source: Any) -> Attribute:
    default = read_attribute(source.default_value) if source.default_value.type else None
    kind = getattr(onnx.AttributeProto, source.type.name)
    return Attribute(kind, default, source.required)
