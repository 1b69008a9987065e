"""Converts the types of what enters and leaves each region, the model's interface included."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxc.ir.dtypes import DType
from onnxc.ir.graph import Module, Op, Origin, Region, Value
from onnxc.ir.rewriter import Replacement, extend, redirect, rewrite
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.type_conversion import TypeConversion
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.casting import cast


def convert_borders(module: Module, conversion: TypeConversion) -> None:
    mapping, graph = conversion.mapping, module.graph
    for role, name, dtype in [
        *(("input", value.name, value.dtype) for value in graph.inputs),
        *(("output", port.name, value.dtype) for port, value in zip(module.outputs, graph.results)),
    ]:
        if dtype in mapping:
            message = f"the {{node}} is now {mapping[dtype]}, and no longer {dtype}"
            module.log.add("assumption", "interface-changed", message, (role, name))
    for value, tensor in module.defaults.items():
        if value.dtype in mapping:
            module.defaults[value] = conversion.constant(tensor)
    _Borders(mapping).region(graph, Origin("Cast", "", graph.name), counter=False)
    for port, value in zip(module.outputs, graph.results):
        if isinstance(port.type, TensorType) and port.type.dtype in mapping:
            port.type = TensorType(value.dtype, port.type.shape)


@dataclass
class _Borders:
    mapping: Mapping[DType, DType]

    def region(self, region: Region, origin: Origin, counter: bool) -> None:
        rewrite(region, self._owner)
        entry, exit = Builder(origin), Builder(origin)
        for value in region.inputs[counter:]:
            if (dtype := value.dtype) in self.mapping:
                value.type, value.elements = TensorType(self.mapping[dtype], value.shape), None
                redirect(value, cast(entry, value, dtype))
        results = [self._leaving(exit, value) for value in region.results]
        extend(region, entry.ops, exit.ops, results)

    def _owner(self, op: Op) -> Replacement | None:
        if not op.regions or op.schema is None:
            return None
        for inner in op.regions.values():
            self.region(inner, op.origin, counter=op.kind == "Loop")
        b, schema = Builder(op.origin), op.schema
        inputs = [
            self._leaving(b, value) if value and len(schema.input(n).allowed) > 1 else value
            for n, value in enumerate(op.inputs)
        ]
        outputs = [
            Value(TensorType(self.mapping[v.dtype], v.shape)) if v.dtype in self.mapping else v
            for v in op.results
        ]
        b.place(op.like(inputs, outputs))
        return Replacement(
            b.ops, [cast(b, new, old.dtype) for old, new in zip(op.results, outputs)]
        )

    def _leaving(self, b: Builder, value: Value) -> Value:
        return cast(b, value, self.mapping.get(value.dtype, value.dtype))
