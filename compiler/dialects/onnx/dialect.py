"""Ties together what the files of this folder know about ONNX's own operators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnx import AttributeProto

from onnxc.dialects.onnx import costs as cost_file
from onnxc.dialects.onnx import ranges as range_files
from onnxc.dialects.onnx import shapes as shape_files
from onnxc.dialects.onnx.control_flow import region_types
from onnxc.dialects.onnx.elements import propagate_elements
from onnxc.dialects.onnx.evaluation import fold
from onnxc.dialects.onnx.implied import implied_parameter
from onnxc.dialects.onnx.opsets import NEWEST_OPSET
from onnxc.dialects.onnx.standard import StandardDialect, baseline_types
from onnxc.dialects.onnx.traits import BROADCASTING, COMPARISONS, LOGIC, TRAITS
from onnxc.ir.costs import Cost, multiply_adds
from onnxc.ir.dialect import Visit
from onnxc.ir.dtypes import BOOL, FLOAT, INT32, INT64, STRING, UNDEFINED, DType
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op, Value
from onnxc.ir.range_analysis import count_of, range_of, ranges
from onnxc.ir.ranges import Range
from onnxc.ir.schemas import Attribute, Schema
from onnxc.ir.shapes import shapes
from onnxc.ir.types import TensorType, Type, shapes_conflict

_INDEXING = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_NEGATIVE_INDICES_SINCE = 11
_EARLY_MEAN_VARIANCE = {
    "across_channels": Attribute(AttributeProto.INT, 0),
    "normalize_variance": Attribute(AttributeProto.INT, 1),
}
"""Its attributes as an experiment, which onnx has dropped and onnxruntime still runs."""


class OnnxDialect(StandardDialect):
    name, domain, newest = "ai.onnx", "", NEWEST_OPSET
    traits = TRAITS
    shapes = shapes.declared_in(shape_files)
    ranges = ranges.declared_in(range_files)
    multiply_adds = multiply_adds.declared_in(cost_file)

    def read_versions(self, kind: str) -> list[Schema]:
        found = super().read_versions(kind)
        if kind != "MeanVarianceNormalization":
            return found
        early = replace(found[0], version=1, attributes=_EARLY_MEAN_VARIANCE, function_since=None)
        return [replace(early, deprecated=True), *found]

    def result_types(self, op: Op, visit: Visit) -> list[Type]:
        return region_types(op, visit) if op.regions else super().result_types(op, visit)

    def result_dtype(self, op: Op, index: int) -> DType:
        if op.kind != "Cast":
            return super().result_dtype(op, index)
        to = op.attrs["to"]
        try:
            return DType[to.upper()] if isinstance(to, str) else DType(to)  # Cast-1 spells it out.
        except (KeyError, ValueError):
            raise MalformedError(f"{to} is not an element type") from None

    def types_despite_fault(self, op: Op) -> list[Type]:
        """Comparisons and logic give bool, and Where the type of its branches if they agree."""
        dtypes = {value.dtype for value in op.operands[1:]} if op.kind == "Where" else {BOOL}
        if op.kind not in COMPARISONS | LOGIC | {"Where"} or len(dtypes) > 1 or not any(dtypes):
            return []
        shape: Any = (
            self.shapes[op.kind](op)[0] if op.kind in BROADCASTING else op.operands[0].shape
        )
        return [TensorType(dtypes.pop(), shape)]

    def refine(self, op: Op) -> None:
        if not op.regions and not fold(op):
            propagate_elements(op)

    def cost(self, op: Op) -> Cost:
        return cost_file.as_run(op, super().cost)

    def valid_indices(self, op: Op) -> Iterator[tuple[Value, Range]]:
        if op.kind in _INDEXING and count_of(op.operands[0]).high:
            length = count_of(op.operands[0], [op.attr("axis")]).high
            least = -length if op.version >= _NEGATIVE_INDICES_SINCE else 0
            yield op.operands[1], Range(least, length - 1)
        if op.kind == "Range" and range_of(op.operands[2]).bounds == (1, 1):
            yield op.operands[1], Range(-math.inf, range_of(op.operands[0]).high + INT32.limits[1])

    def implied(self, op: Op, name: str) -> tuple[Any, ...] | None:
        return implied_parameter(op, name)

    def disputes_shape(self, op: Op) -> bool:
        may_differ = op.attr("ceil_mode") or (op.kind == "Slice" and op.input("steps"))
        with suppress(MalformedError):
            return bool(may_differ) and shapes_conflict(baseline_types(op)[0], op.results[0].type)
        return False

    def misnamed_axes(self, op: Op) -> Iterator[int]:
        if (op.kind, op.version) == ("Slice", 10):
            sizes = zip(op.operands[0].shape or (), op.results[0].shape or ())
            yield from (n for n, (a, b) in enumerate(sizes) if a != b and not isinstance(a, int))

    def form_fault(self, op: Op, opset: int) -> str | None:
        if op.kind == "Range" and any(value.shape for value in op.operands):
            return "Range takes scalars"
        if op.kind == "OneHot" and op.is_from_rule and not _is_usual_one_hot(op):
            return "runtimes have OneHot only for a few combinations of types"
        if op.kind == "CenterCropPad" and op.is_from_rule and op.operands[1].dtype is INT32:
            return "the function that runtimes run for CenterCropPad takes only int64"
        if op.kind == "MeanVarianceNormalization" and op.version < 29 and _is_no_float(op):
            return "the function that defines it has constants of type float"
        if op.kind == "STFT" and len(op.operands[0].shape or ()) == 2:
            return "STFT takes a signal of rank 3"
        if repr(op) == "Squeeze-1" and list(listed := op.attr("axes") or ()) != sorted(listed):
            return "ONNX's checker reads the axes of Squeeze-1 only in order"
        if op.kind == "Pad" and (axes := op.input("axes")) and axes.const and axes.dtype is INT32:
            return "ONNX's checker takes the axes of Pad only as int64"
        return None


def _is_no_float(op: Op) -> bool:
    return op.operands[0].dtype not in (FLOAT, UNDEFINED)


def _is_usual_one_hot(op: Op) -> bool:
    indices, depth, values = (value.dtype for value in op.operands)
    if values is FLOAT:
        return indices is depth is FLOAT or (
            indices in (INT32, INT64) and depth in (indices, FLOAT)
        )
    return indices in (INT64, FLOAT) and depth is INT64 and values in (INT64, STRING)


ONNX = OnnxDialect()
