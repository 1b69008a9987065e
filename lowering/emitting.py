"""Builds the model's message. Large initializers get their data only when it is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
import onnx_ir
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from onnxscript import TapeBuilder

from onnxc.ir.dims import Dim
from onnxc.ir.dtypes import INT32, INT64, STRING, DType
from onnxc.ir.graph import Module, Op, Region, Value
from onnxc.ir.inference import has_disputed_shapes
from onnxc.ir.parameters import axis_names, declared_type
from onnxc.ir.protobuf.protos import read_type, write_attribute, write_tensor, write_type
from onnxc.ir.schemas import Trait
from onnxc.ir.shapes import without_sizes
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType, Type, element_dtype
from onnxc.lowering.naming import node_names, value_names
from onnxc.support import limits
from onnxc.target.legality import Target

_LARGE = 1024
_NODE_METADATA_SINCE = 10
_UNLISTED_INITIALIZERS_SINCE = 4


@dataclass(frozen=True)
class Skeleton:
    """A model whose large initializers are empty, and their data by name."""

    model: ModelProto
    weights: dict[str, Tensor]

    def copy(self) -> tuple[ModelProto, list[tuple[TensorProto, Tensor]]]:
        """A copy of the model, and its empty initializers with the data that each needs."""
        model = ModelProto()
        model.CopyFrom(self.model)
        tensors = (each for graph in graphs_of(model.graph) for each in graph.initializer)
        return model, [(t, self.weights[t.name]) for t in tensors if t.name in self.weights]

    def filled(self) -> ModelProto:
        model, empty = self.copy()
        for proto, tensor in empty:
            proto.raw_data = b"".join(tensor.chunks())
        return model


def graphs_of(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from graphs_of(attribute.g)


def emit(module: Module, target: Target, fill_sizes: bool) -> Skeleton:
    """With `fill_sizes`, the source's notes on its values get the sizes that are now known."""
    return _Emitter(module, target, fill_sizes).skeleton()


class _Emitter:
    def __init__(self, module: Module, target: Target, fill_sizes: bool) -> None:
        self.module, self.target, self.fill_sizes = module, target, fill_sizes
        self.tape = TapeBuilder()
        self.names, self.node_names = value_names(module), node_names(module)
        self.values = {value: onnx_ir.Value(name=name) for value, name in self.names.items()}
        self.lists_initializers = target.ir_version < _UNLISTED_INITIALIZERS_SINCE
        self.constants = _constants_by_region(module.graph, self.lists_initializers)
        self.weights: dict[str, Tensor] = {}
        self.domains = {"": target.opset}

    def skeleton(self) -> Skeleton:
        module, model = self.module, ModelProto()
        model.CopyFrom(module.envelope)
        model.ir_version = self.target.ir_version
        graph = model.graph
        for value in module.graph.inputs:
            graph.input.append(_interface(value.name, value.type, value.declared))
        for value, tensor in module.defaults.items():
            self.initializer(graph, value.name, tensor)
        self.region(module.graph, graph)
        written = {each.name for each in graph.initializer}
        for name in sorted(module.annotated.keys() - written):
            self.initializer(graph, name, module.annotated[name])
        graph.output.extend(_interface(p.name, p.type, p.declared) for p in module.outputs)
        for weight in graph.initializer if self.lists_initializers else ():
            type = TensorType(DType(weight.data_type), tuple(weight.dims))
            graph.input.add(name=weight.name, type=write_type(type))
        for domain, version in self.domains.items():
            model.opset_import.add(domain=domain, version=version)
        return Skeleton(model, self.weights)

    def region(self, region: Region, graph: GraphProto) -> None:
        graph.name = region.name or "graph"
        for value in self.constants[region]:
            assert value.const
            self.initializer(graph, self.names[value], value.const)
        results = set(region.results)
        for op in region.ops:
            self.node(op, graph.node.add())
            for value in op.results:
                if value not in results and (note := self.note(op, value)):
                    graph.value_info.append(note)

    def note(self, op: Op, value: Value) -> ValueInfoProto | None:
        """The source's note on a result, with the sizes filled in once shapes have been fixed."""
        name = self.names[value]
        if op.schema and (axes := list(op.schema.dialect.misnamed_axes(op))):
            return _with_own_names(name, value.type, axes)
        if value.declared and _still_holds(value) and not self.has_stale_names(value):
            type = value.type if self.fill_sizes else declared_type(value)
            return _interface(name, type, value.declared)
        if value.declared and op.domain and value.shape is None:
            return _interface(name, value.type, value.declared)
        if self.target.consumers and _hides_its_rank(op):
            return ValueInfoProto(name=name, type=write_type(without_sizes(value.type)))
        return None

    def has_stale_names(self, value: Value) -> bool:
        """A consumer may take axes of one name to be equal, and reject a name that is new to it."""
        if not self.target.consumers or (value.op and value.op.domain):
            return False
        axes = zip(axis_names(value), value.shape or ())
        return any(
            (name, size) not in self.input_axes
            for name, size in axes
            if not isinstance(size, int) or (name and not self.fill_sizes)
        )

    @cached_property
    def input_axes(self) -> set[tuple[str, Dim]]:
        axes = (zip(axis_names(value), value.shape or ()) for value in self.module.graph.inputs)
        return {(name, size) for each in axes for name, size in each if name}

    def subgraph(self, region: Region, graph: GraphProto) -> None:
        self.region(region, graph)
        for protos, values in ((graph.input, region.inputs), (graph.output, region.results)):
            for value in values:
                info = protos.add(name=self.names[value])
                is_vaguer = value.shape is None and declared_type(value).key == value.type.key
                if value.declared and (_still_holds(value) or (is_vaguer and value.dtype)):
                    info.type.CopyFrom(value.declared.type)
                elif element_dtype(value.type):
                    info.type.CopyFrom(write_type(self.undisputed(value)))

    def undisputed(self, value: Value) -> Type:
        """Its type, without sizes that ONNX's checker may work out differently."""
        return without_sizes(value.type) if value.shape and self.has_disputed_shapes else value.type

    @cached_property
    def has_disputed_shapes(self) -> bool:
        return has_disputed_shapes(self.module.graph)

    def initializer(self, graph: GraphProto, name: str, tensor: Tensor) -> None:
        if tensor.nbytes < _LARGE or tensor.dtype is STRING or _may_be_parameter(tensor):
            graph.initializer.append(write_tensor(tensor))
            graph.initializer[-1].name = name
        else:
            graph.initializer.add(name=name, data_type=tensor.dtype, dims=tensor.shape)
            self.weights[name] = tensor
        if notes := self.module.tensor_notes.get(name):
            graph.initializer[-1].MergeFrom(notes)

    def node(self, op: Op, proto: NodeProto) -> None:
        if op.domain:
            self.domains[op.domain] = (
                self.target.opsets.get(op.domain) or self.module.opsets[op.domain]
            )
        outputs = [self.values[v] if v else onnx_ir.Value(name="") for v in op.outputs]
        self.tape.call_op(
            op.kind.rpartition(".")[2],
            [value and self.values[value] for value in op.inputs],
            {},
            domain=op.domain,
            outputs=outputs,
            name=self.node_names[op] or None,
        )
        node: Any = outputs[0].producer()
        onnx_ir.serde.serialize_node_into(proto, node)
        # The schema types each attribute; onnxscript would guess from the Python value.
        proto.attribute.extend(_attribute(op, name) for name in op.attrs)
        for name, region in op.regions.items():
            self.subgraph(region, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        if not op.is_from_rule:
            if op.origin.doc:
                proto.doc_string = op.origin.doc
            if self.target.ir_version >= _NODE_METADATA_SINCE:
                for key, text in op.origin.metadata:
                    proto.metadata_props.add(key=key, value=text)


def _may_be_parameter(tensor: Tensor) -> bool:
    """Shape inference reads lists of sizes and axes, and cannot do so from external data."""
    is_list = tensor.dtype in (INT32, INT64) and len(tensor.shape) < 2
    return is_list and tensor.size <= limits.FOLDED_ELEMENTS


def _attribute(op: Op, name: str) -> AttributeProto:
    value = op.attrs[name]
    if isinstance(value, AttributeProto):
        return value
    kind = op.schema.attributes[name].kind if op.schema else AttributeProto.TENSOR
    return write_attribute(name, value, kind)


def _constants_by_region(graph: Region, hoist_all: bool) -> dict[Region, list[Value]]:
    """A constant lives in the only region that uses it, or else in the main graph."""
    homes: dict[Value, Region] = {}
    for region in (graph, *(inner for op in graph.walk() for inner in op.regions.values())):
        for op in (*region.ops, region.exit):
            for value in op.operands:
                if value.is_literal and (
                    homes.setdefault(value, region) is not region or hoist_all
                ):
                    homes[value] = graph
    found = defaultdict(list)
    for value, region in homes.items():
        found[region].append(value)
    return found


def _hides_its_rank(op: Op) -> bool:
    """Old runtimes lose the rank after a computed shape, and some then take it to be zero."""
    result = op.results[0]
    is_ranked = bool(result.dtype and result.shape)
    return op.has(Trait.SHAPED_BY_DATA) and is_ranked and result.static_shape is None


def _with_own_names(name: str, type: Type, axes: list[int]) -> ValueInfoProto:
    """Or onnxruntime would take it for as large as its operand, and give it the same memory."""
    info = ValueInfoProto(name=name, type=write_type(without_sizes(type)))
    for axis in axes:
        info.type.tensor_type.shape.dim[axis].dim_param = f"{name}_{axis}"
    return info


def _still_holds(value: Value) -> bool:
    """Whether inference bears out every type, rank and size that the source noted for a value."""
    assert value.declared
    declared = read_type(value.declared.type, lambda _: -1)
    if not isinstance(declared, TensorType) or declared.key != value.type.key:
        return False
    if declared.shape is None or value.shape is None or len(declared.shape) != len(value.shape):
        return False
    dims = value.declared.type.tensor_type.shape.dim
    return all(
        noted == found or (noted == -1 and not dim.dim_value)
        for noted, found, dim in zip(declared.shape, value.shape, dims)
    )


def _interface(name: str, type: Type, declared: ValueInfoProto | None) -> ValueInfoProto:
    """The source's own declaration, changed only where `type` departs from it."""
    info = ValueInfoProto()
    if declared:
        info.CopyFrom(declared)
    info.name, written = name, read_type(info.type)
    if not isinstance(type, TensorType):
        if written.key != type.key:
            info.type.CopyFrom(write_type(type))
        return info
    tensor = info.type.tensor_type
    tensor.elem_type = type.dtype
    if type.shape is not None:
        if not tensor.HasField("shape") or len(tensor.shape.dim) != len(type.shape):
            tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * len(type.shape)))
        for dim, size in zip(tensor.shape.dim, type.shape):
            if isinstance(size, int):
                dim.dim_value = size
            else:
                dim.ClearField("dim_value")
    return info
