"""The two models of a check, as messages. The source does not pass through the IR."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper

from onnxc.dialects.onnx.traits import RANDOM
from onnxc.lifting.ordering import nested, subgraphs
from onnxc.lifting.reading import Source, read

_SEED = 20


def source_model(source: Source) -> ModelProto:
    """The model with all of its weights inline."""
    model, weights = read(source)
    for proto in _tensors(model) if weights.path else ():
        if weights.is_elsewhere(proto):
            proto.raw_data = b"".join(weights.tensor(proto, proto.name).chunks())
            proto.ClearField("external_data")
            proto.ClearField("data_location")
    return model


def runnable_copy(model: ModelProto) -> ModelProto:
    """A copy whose random operators all have a seed, and whose nodes have distinct names."""
    copy = ModelProto()
    copy.CopyFrom(model)
    names: set[str] = set()
    for node in _nodes(copy):
        takes_seed = node.op_type in RANDOM and (node.op_type != "Dropout" or len(node.input) > 2)
        if takes_seed and not node.domain and all(each.name != "seed" for each in node.attribute):
            seed = _SEED if node.op_type == "Dropout" else float(_SEED)
            node.attribute.append(helper.make_attribute("seed", seed))
        while node.name and node.name in names:
            node.name += "'"
        names.add(node.name)
    return copy


def _nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested(model.graph.node)
    for function in model.functions:
        yield from nested(function.node)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in _nodes(model):
        yield from (each.t for each in node.attribute if each.type == AttributeProto.TENSOR)
        for graph in subgraphs(node):
            yield from graph.initializer
