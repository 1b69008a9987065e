"""Shapes of operators that slide a window over an image."""

from __future__ import annotations

from onnxc.ir import dims
from onnxc.ir.dims import Dim, quotient
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op
from onnxc.ir.inference.parameters import (
    Unknown,
    shape_of,
)
from onnxc.ir.inference.shapes.registry import (
    Shapes,
    shapes,
)


@shapes("AveragePool", "LpPool", "MaxPool")
def _pool(op: Op) -> Shapes:
    """With `ceil_mode`, a window that starts in the padding is dropped, as runtimes do."""
    shape, kernel = shape_of(op.inputs[0]), op.attr("kernel_shape")
    if kernel is None:
        raise Unknown
    ones, padding = (1,) * len(kernel), op.attr("auto_pad")
    strides, dilations = op.attr("strides") or ones, op.attr("dilations") or ones
    pads = (padding != "VALID" and op.attr("pads")) or (0, 0) * len(kernel)
    lengths = {len(shape) - 2, len(kernel), len(strides), len(dilations), len(pads) / 2}
    if len(lengths) > 1 or min(*kernel, *strides, *dilations) < 1:
        raise MalformedError("its kernel, strides, dilations and pads do not fit its input")
    counts: list[Dim] = []
    for axis, (size, stride) in enumerate(zip(shape[2:], strides)):
        before, after = pads[axis :: len(kernel)]
        room = size + before + after - (kernel[axis] - 1) * dilations[axis] - 1
        starts_inside = quotient(size + before + stride - 1, stride)
        if padding.startswith("SAME"):
            counts.append(quotient(size + stride - 1, stride))
        elif op.attr("ceil_mode"):
            counts.append(dims.minimum(quotient(room + 2 * stride - 1, stride), starts_inside))
        else:
            counts.append(quotient(room, stride) + 1)
    return [(*shape[:2], *counts)] * len(op.outputs)
