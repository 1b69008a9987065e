"""The shapes of TopK, whose k is often a symbolic size."""

from __future__ import annotations

from onnxc.ir import dims
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op
from onnxc.ir.parameters import entries, normalized_axis, shape_of
from onnxc.ir.shapes import Shapes, shapes, with_axis


@shapes("TopK")
def _top_k(op: Op) -> Shapes:
    shape = shape_of(op.inputs[0])
    axis = normalized_axis(op.attr("axis"), len(shape))
    counts = (op.attrs["k"],) if "k" in op.attrs else entries(op.inputs[1])
    if len(counts) != 1:
        raise MalformedError(f"its k has {len(counts)} elements")
    if isinstance(counts[0], int) and dims.less(shape[axis], counts[0]):
        raise MalformedError(f"it asks for {counts[0]} of {shape[axis]} elements")
    return [with_axis(shape, axis, counts[0])] * 2
