"""Computes an operator on constants with onnxruntime, where numpy has no simple way."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, ModelProto

from onnxc.dialects.onnx.opsets import release_of
from onnxc.dialects.onnx.standard import node_of
from onnxc.ir.dtypes import INT8, UINT8
from onnxc.ir.graph import Op
from onnxc.ir.protobuf.protos import write_tensor
from onnxc.ir.tensors import Tensor

_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")
"""With factors of both signs, their sums saturate on some processors."""


def computed(op: Op, opset: int) -> list[Tensor | None] | None:
    """None if it has no exact kernel for them, or fails on them."""
    import onnxruntime

    assert op.schema
    if op.kind in _INTEGER_PRODUCTS and {INT8, UINT8} <= {each.dtype for each in op.operands}:
        return None
    names = [f"o{n}" if value else "" for n, value in enumerate(op.outputs)]
    graph = GraphProto(
        name="constant", node=[node_of(op)], output=[{"name": n} for n in names if n]
    )
    for index, value in enumerate(op.inputs):
        if value and value.const:
            graph.initializer.append(write_tensor(value.const))
            graph.initializer[-1].name = f"i{index}"
    model = ModelProto(
        ir_version=max(release_of(opset)[0], 4), graph=graph, opset_import=[{"version": opset}]
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        arrays = iter(session.run(None, {}))
    except Exception:  # It raises whatever it likes, and would do so at run time too.
        return None
    found = [value and Tensor.of(np.asarray(next(arrays))) for value in op.outputs]
    return found if all(v.dtype is t.dtype for v, t in zip(op.outputs, found) if v and t) else None
