"""What a Slice with constant parameters takes."""

from __future__ import annotations

from onnxc.dialects.onnx.shapes.slicing import slice_range
from onnxc.ir.graph import Op
from onnxc.ir.parameters import constant_parameter, integers, normalized_axes, shape_of


def ranges_of(cut: Op) -> dict[int, tuple[int, int, int]]:
    """Its start, end and step for each axis that it names."""
    starts, ends = (constant_parameter(cut, name) or [] for name in ("starts", "ends"))
    named = constant_parameter(cut, "axes") or range(len(starts))
    axes = normalized_axes(named, len(shape_of(cut.inputs[0])))
    return dict(zip(axes, zip(starts, ends, constant_parameter(cut, "steps") or [1] * len(starts))))


def places_of(cut: Op, axis: int) -> range:
    """The positions along an axis of fixed length."""
    (size,) = integers([shape_of(cut.inputs[0])[axis]])
    return slice_range(size, *ranges_of(cut).get(axis, (0, size, 1)))


def slices_of(cut: Op) -> dict[int, range]:
    return {axis: places_of(cut, axis) for axis in ranges_of(cut)}
