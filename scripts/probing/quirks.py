"""Faults that ONNX's operator tests do not show, each with a model that does."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx.parser


class Quirk(NamedTuple):
    """Where a release gets the model wrong, these operators avoid the feature."""

    feature: str
    kinds: str
    graph: str
    feed: dict[str, Any]
    want: Any
    opset: int = 7

    def model(self) -> onnx.ModelProto:
        ir_version = 3 if self.opset < 9 else 4
        header = f'<ir_version: {ir_version}, opset_import: ["": {self.opset}]>'
        return onnx.parser.parse_model(f"{header} g {self.graph}")


QUIRKS = (
    Quirk(
        "string-blocks",
        "Gather",
        "(string[2,2] x, int64[2] i) => (string[2,2] y) { y = Gather(x, i) }",
        {"x": np.array([["a", "b"], ["c", "d"]]), "i": np.array([1, 0])},
        np.array([["c", "d"], ["a", "b"]]),
    ),
    Quirk(
        "cast-chains",
        "Cast",
        "(float[2] x) => (float[2] y) { i = Cast<to=7>(x)  f = Cast<to=1>(i)  y = Neg(f) }",
        {"x": np.float32([1.5, -2.5])},
        np.float32([-1, 2]),
    ),
    Quirk(
        "negative-pads",
        "Pad",
        "(float[2,3] x) => (float[3,2] y) { y = Pad<pads=[1,0,0,-1]>(x) }",
        {"x": np.float32([[1, 2, 3], [4, 5, 6]])},
        np.float32([[0, 0], [1, 2], [4, 5]]),
    ),
    Quirk(
        "captured-inputs",
        "If Loop Scan",
        """(float[2] x, bool c) => (float[2] y) { y = If(c) <
            then_branch = t () => (float[2] p) { p = Neg(x) },
            else_branch = e () => (float[2] q) { q = Abs(x) }> }""",
        {"x": np.float32([1, 2]), "c": np.array(True)},
        np.float32([-1, -2]),
    ),
    Quirk(
        "all-axes",
        "ReduceSum",
        "(float[2] x) => (float[2] y) { y = ReduceSum<noop_with_empty_axes=1>(x) }",
        {"x": np.float32([1, 2])},
        np.float32([1, 2]),
        opset=13,
    ),
)
