"""The values that parameters have when a node leaves them out, and the schema has no default."""

from __future__ import annotations

from typing import Any

from onnxc.dialects.onnx.shapes.windows import padding_of
from onnxc.dialects.onnx.traits import REDUCTIONS
from onnxc.ir.graph import Op
from onnxc.ir.parameters import integers, parameter, shape_of

_SLIDING = {
    "AveragePool", "Conv", "ConvInteger", "ConvTranspose", "DeformConv", "LpPool", "MaxPool",
    "QLinearConv",
}  # fmt: skip


def implied_parameter(op: Op, name: str) -> tuple[Any, ...] | None:
    """None if leaving it out implies no value. Raises Unknown if that depends on unknown sizes."""
    if op.kind in _SLIDING and name in ("kernel_shape", "strides", "dilations", "pads"):
        return _of_a_window(op, name)
    if op.kind == "Slice" and name in ("axes", "steps"):
        count = len(parameter(op, "starts") or ())
        return tuple(range(count)) if name == "axes" else (1,) * count
    if op.kind == "Split" and name == "split":
        return _parts(op)
    if op.kind == "Transpose" and name == "perm":
        return tuple(reversed(range(len(shape_of(op.inputs[0])))))
    if op.kind in REDUCTIONS and name == "axes" and not op.attr("noop_with_empty_axes"):
        return tuple(range(len(shape_of(op.inputs[0]))))
    return None


def _parts(op: Op) -> tuple[int, ...] | None:
    """A list of them can be left out only if they are equal, and not empty."""
    sizes = tuple(integers([shape_of(part)[op.attr("axis")] for part in op.outputs]))
    return sizes if not parameter(op, "split") or 0 < min(sizes) == max(sizes) else None


def _of_a_window(op: Op, name: str) -> tuple[int, ...] | None:
    kernel = op.attr("kernel_shape") or shape_of(op.input("W") or op.input("w"))[2:]
    if name == "kernel_shape":
        return tuple(integers(kernel))
    if name == "pads":
        return None if padding_of(op).startswith("SAME") else (0, 0) * len(kernel)
    return (1,) * len(kernel)
