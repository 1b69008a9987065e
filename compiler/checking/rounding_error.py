"""How far the source's own results move when nothing but its rounding changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnxc.checking.oracle import Oracle
from onnxc.checking.steps import Roundings
from onnxc.checking.true_float16 import in_true_float16
from onnxc.ir.dtypes import DOUBLE, FLOAT, FLOAT16
from onnxc.lifting.metadata import copied
from onnxc.running.engines import RunError, Runner, Values, onnxruntime
from onnxc.running.loading import Feed
from onnxc.target.names import dtype_named

_NUDGES = (1, 1, 2, 4, 8)
"""In units of the last place. Inside a model, reordered sums move a value by several."""
_TRANSFORMS = {"DFT": (0,), "STFT": (0, 2)}
"""With the positions of their real operands."""


class RoundingRuns:
    def __init__(self, oracle: Oracle, precision: str) -> None:
        self.oracle, self.precision = oracle, precision
        self.engine, self.model = oracle.engine, oracle.model
        self.roundings = Roundings(oracle.model)
        self.random = np.random.default_rng(0)

    def results(self, feed: Feed) -> list[Values]:
        """With the last bits of the inputs, weights or scales changed, and with other kernels."""
        found = []
        has_floats = any(map(_has_fractions, feed.values()))
        for run in (*self._other_runners, *(() if has_floats else self._flipping_runners)):
            with suppress(RunError):
                found.append(run(feed))
        return [*found, *self.with_nudged_inputs(feed, _NUDGES)]

    def with_nudged_inputs(self, feed: Feed, nudges: Iterable[int]) -> Iterator[Values]:
        hints = self.oracle.hints.inputs  # Trees compare their inputs before anything is rounded.
        exact = {name for name, hint in hints.items() if hint.thresholds}
        rounded = {n: data for n, data in feed.items() if _has_fractions(data) and n not in exact}
        for units in nudges if rounded else ():
            nudged = {name: self._nudged(data, units) for name, data in rounded.items()}
            with suppress(RunError):
                yield self.oracle.run(feed | nudged)

    @cached_property
    def _other_runners(self) -> list[Runner]:
        runners = []
        with suppress(RunError):
            runners.append(self.engine(self.model.variant(self._nudge_weights)))
            if self.engine is onnxruntime:
                runners.append(onnxruntime(self.model, optimize=True))
                if (rounding := in_true_float16(self.model)) is not self.model:
                    runners.append(onnxruntime(rounding))
            if any(each.op_type in _TRANSFORMS for each in self.model.proto.graph.node):
                runners.append(self.engine(self.model.variant(_transform_doubles)))
        for units in (-_NUDGES[-1], _NUDGES[-1]):
            with suppress(RunError):
                if nudged := self.roundings.with_scales_nudged(units):
                    runners.append(self.engine(nudged))
        return runners

    @cached_property
    def _flipping_runners(self) -> list[Runner]:
        """Tokens and masks have no last bit, so a quantized model's flips start at its weights."""
        if any(self.roundings.reach(each.name) for each in self.model.proto.graph.output):
            with suppress(RunError):
                edits = (partial(self._nudge_weights, units=units) for units in _NUDGES)
                return [self.engine(self.model.variant(edit)) for edit in edits]
        return []

    def _nudge_weights(self, model: ModelProto, units: int = 1) -> None:
        """For a model of tokens they are the only floats. Biases and scales are enough."""
        for each in model.graph.initializer:
            is_inline = each.data_location != TensorProto.EXTERNAL
            if each.data_type in (FLOAT, FLOAT16) and len(each.dims) == 1 and each.dims[0] > 8:
                data = numpy_helper.to_array(each, "" if is_inline else str(self.model.path.parent))
                each.CopyFrom(numpy_helper.from_array(self._nudged(data, units), each.name))

    def _nudged(self, data: Any, units: int) -> Any:
        """Whole numbers stay: they may be masks, codes or counts, and were never rounded."""
        if not _is_real(data):
            return data
        unit = max(np.finfo(data.dtype).eps, ml_dtypes.finfo(dtype_named(self.precision).numpy).eps)
        factor = 1 + float(unit) * units * self.random.integers(-1, 2, data.shape)
        return np.where(data == np.rint(data), data, data * factor).astype(data.dtype)


def _transform_doubles(model: ModelProto) -> None:
    """onnxruntime's angles for a long transform are off in the same way for every input."""
    nodes: list[NodeProto] = []
    for node in map(copied, model.graph.node):
        if node.op_type not in _TRANSFORMS:
            nodes.append(node)
            continue
        signal, result = node.input[0], node.output[0]
        for n in (n for n in _TRANSFORMS[node.op_type] if any(node.input[n : n + 1])):
            nodes.append(
                helper.make_node("Cast", [node.input[n]], [f"{result}/{n}"], to=int(DOUBLE))
            )
            node.input[n] = f"{result}/{n}"
        node.output[0] = f"{result}/wide"
        nodes += [node, helper.make_node("CastLike", [node.output[0], signal], [result])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _is_real(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f" and data.dtype.itemsize > 1


def _has_fractions(data: Any) -> bool:
    return _is_real(data) and bool((data != np.rint(data)).any())
