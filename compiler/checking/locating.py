"""Finds where two models part. A value that replaces another keeps its name, so they line up."""

from __future__ import annotations

import numpy as np
from onnx import ValueInfoProto, helper

from onnxc.checking.comparing import OutputError, Tolerance, compare
from onnxc.checking.engines import Engine, RunError, onnxruntime, reference
from onnxc.checking.loading import Feed
from onnxc.checking.models import ModelFile
from onnxc.ir.dtypes import DType
from onnxc.lifting.ordering import in_order

Side = tuple[Engine, ModelFile]


def differences(
    source: Side, output: Side, feed: Feed, tolerance: Tolerance, precision: str
) -> list[tuple[str, OutputError]]:
    """The error at each source node whose result the output has too, in the order of execution."""
    nodes, graph = in_order(source[1].proto.graph.node), output[1].proto.graph
    computed = {name for node in graph.node for name in node.output if name}
    computed.update(each.name for each in graph.initializer)
    shared = [name for node in nodes for name in node.output if name in computed]
    try:
        want = source[0](source[1].showing(ValueInfoProto(name=name) for name in shared))(feed)
        is_typed = output[0] not in (onnxruntime, reference)
        infos = (_described(name, want[name] if is_typed else None) for name in shared)
        got = output[0](output[1].showing(infos))(feed)
    except RunError:
        return []
    return [
        (
            f"{node.op_type} '{node.name or name}'",
            compare(name, got.get(name), want[name], tolerance, precision),
        )
        for node in nodes
        for name in node.output
        if name in want and name in got
    ]


def _described(name: str, value: object) -> ValueInfoProto:
    """Some runtimes insist on the type of every output."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_value_info(name, DType.of(value.dtype), None)
    return ValueInfoProto(name=name)
