"""A dialect whose schemas, and whose inference for one node, come from the onnx package."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnxc.dialects.onnx.baseline import baseline_types
from onnxc.ir.dialect import Dialect
from onnxc.ir.dtypes import UNDEFINED, DType
from onnxc.ir.graph import Op
from onnxc.ir.protos import read_attribute
from onnxc.ir.schemas import Attribute, Formal, Schema, qualified
from onnxc.ir.types import TensorType, Type


class StandardDialect(Dialect):
    is_standard = True

    def kinds(self) -> list[str]:
        found = (each for each in onnx.defs.get_all_schemas() if each.domain == self.domain)
        return [qualified(self.domain, each.name) for each in found]

    def has(self, kind: str) -> bool:
        domain, _, name = kind.rpartition(".")
        return domain == self.domain and name.isidentifier() and onnx.defs.has(name, domain)

    def read_versions(self, kind: str) -> list[Schema]:
        name, opset = kind.rpartition(".")[2], self.newest
        found: list[Schema] = []
        with suppress(onnx.defs.SchemaError):
            while opset:
                found.insert(0, self._schema(onnx.defs.get_schema(name, opset, self.domain)))
                opset = found[0].version - 1
        return found

    def plain_types(self, op: Op) -> list[Type]:
        return baseline_types(op)

    def result_dtype(self, op: Op, index: int) -> DType:
        if dtype := super().result_dtype(op, index):
            return dtype
        type = baseline_types(op)[index]
        return type.dtype if isinstance(type, TensorType) else UNDEFINED

    def _schema(self, source: Any) -> Schema:
        bodies = *source.function_opset_versions, *source.context_dependent_function_opset_versions
        types = {each.type_param_str: each.allowed_type_strs for each in source.type_constraints}
        return Schema(
            self,
            self.domain,
            source.name,
            source.since_version,
            tuple(_formal(each, types) for each in source.inputs),
            tuple(_formal(each, types) for each in source.outputs),
            {name: _attribute(each) for name, each in source.attributes.items()},
            range(source.min_input, source.max_input + 1),
            range(source.min_output, source.max_output + 1),
            source.deprecated,
            min(bodies, default=None),
        )


def _formal(source: OpSchema.FormalParameter, types: dict[str, Any]) -> Formal:
    return Formal(
        source.name,
        source.type_str,
        frozenset(key.replace(" ", "") for key in types.get(source.type_str, [source.type_str])),
        source.option == OpSchema.FormalParameterOption.Optional,
        source.option == OpSchema.FormalParameterOption.Variadic,
        source.is_homogeneous,
    )


def _attribute(source: Any) -> Attribute:
    default = read_attribute(source.default_value) if source.default_value.type else None
    return Attribute(getattr(onnx.AttributeProto, source.type.name), default, source.required)
