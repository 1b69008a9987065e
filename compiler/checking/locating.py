"""Finds where two models part. A value that replaces another keeps its name, so they line up."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from onnxc.checking.comparing import Tolerance, compare
from onnxc.checking.engines import Engine, RunError, Values
from onnxc.checking.loading import Feed
from onnxc.ir.dtypes import DType
from onnxc.lifting.ordering import in_order

Side = tuple[Engine, ModelProto]


def first_difference(
    source: Side, output: Side, feed: Feed, tolerance: Tolerance, folder: Path
) -> str | None:
    """The first source node, in the order of execution, with a result that the output has wrong."""
    nodes = in_order(source[1].graph.node)
    computed = {name for node in output[1].graph.node for name in node.output if name}
    computed.update(each.name for each in output[1].graph.initializer)
    shared = [name for node in nodes for name in node.output if name in computed]
    try:
        want = _all_values(source, [ValueInfoProto(name=name) for name in shared], feed, folder)
        got = _all_values(output, [_described(name, want[name]) for name in shared], feed, folder)
    except RunError:
        return None
    for node in nodes:
        for name in node.output:
            if name in want and not compare(name, got.get(name), want[name], tolerance).within:
                return f"{node.op_type} '{node.name or name}'"
    return None


def _described(name: str, value: object) -> ValueInfoProto:
    """Some runtimes insist on the type of every output."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_value_info(name, DType.of(value.dtype), None)
    return ValueInfoProto(name=name)


def _all_values(side: Side, infos: list[ValueInfoProto], feed: Feed, folder: Path) -> Values:
    engine, model = side
    probe = ModelProto()
    probe.CopyFrom(model)
    listed = {each.name for each in model.graph.output}
    probe.graph.output.extend(each for each in infos if each.name not in listed)
    return engine(probe, folder)(feed)
