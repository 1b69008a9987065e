"""A feature is a predicate on one operator, with a sentence for users and a model that has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx.parser
from onnx import numpy_helper

from onnxc.dialects.onnx.opsets import ML, release_of
from onnxc.ir.dtypes import Array, DType
from onnxc.ir.graph import Op


@dataclass(frozen=True, eq=False)
class ReproducerText:
    graph: str
    """In ONNX's text syntax, without its name."""
    opset: int
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """One that is not given holds 1, 2, 3 and so on."""
    want: Any = None
    """The right output, for a fault that onnxruntime has had. None leaves it to today's release."""

    def model(self) -> onnx.ModelProto:
        others = (f', "{name}": 1' for name in ("com.microsoft", ML) if f"{name}." in self.graph)
        imports = f'"": {self.opset}' + "".join(others)
        header = f"<ir_version: {release_of(self.opset)[0]}, opset_import: [{imports}]>"
        model = onnx.parser.parse_model(f"{header} g {self.graph}")
        for each in model.graph.initializer:  # As raw bytes, which is how onnxc writes them.
            each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each), each.name))
        return model

    def feed(self) -> dict[str, Array]:
        feed = {}
        for each in self.model().graph.input:
            shape = [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            data = self.inputs.get(each.name, np.arange(1, math.prod(shape) + 1).reshape(shape))
            feed[each.name] = np.array(data, DType(each.type.tensor_type.elem_type).numpy)
        return feed


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    sentence: str
    holds: Callable[[Op], bool]
    reproducer: ReproducerText
    counts_last: bool = False

    def __call__(self, op: Op) -> bool:
        return self.holds(op)


def feature(
    graph: str, opset: int = 13, want: Any = None, **inputs: Any
) -> Callable[[Callable[[Op], bool]], Feature]:
    """Declares a feature by its reproducer. The predicate's docstring is its sentence."""

    def declare(holds: Callable[[Op], bool]) -> Feature:
        name = holds.__name__.replace("_", "-")
        return Feature(name, holds.__doc__ or "", holds, ReproducerText(graph, opset, inputs, want))

    return declare


def counted_last(declared: Feature) -> Feature:
    """It depends on distant neighbours, so it counts only once no other pass changes those."""
    return replace(declared, counts_last=True)
