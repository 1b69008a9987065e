"""Quantized outputs, whose errors count in steps of their grid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from onnxc.dialects.catalog import history
from onnxc.dialects.onnx.quantized import DQ, carried
from onnxc.ir.dtypes import Array, DType
from onnxc.ir.graph import Op, Value
from onnxc.ir.grids import Grid
from onnxc.ir.schemas import qualified
from onnxc.reports.checks import OutputError
from onnxc.running.models import ModelFile, all_nodes, replace_nodes

_RESULT_SCALES = ("y_scale", "Y_scale", "C_scale", "Z_scale")
_ROUNDS_UNSCALED = frozenset("""
    DynamicQuantizeLinear Round
    com.microsoft.DynamicQuantizeLSTM com.microsoft.DynamicQuantizeMatMul
""".split())  # fmt: skip
_FLIPPED_SHARE = 0.2
"""Of an output's elements, so many may be off by one step."""
_OFF_THE_GRID = 0.02
_DRIFT, _DRIFT_FACTOR = 0.25, 2
"""So many steps of the error may be systematic, plus this factor times the source's own drift."""


class Roundings:
    """Where a model rounds to a grid, and what that means for its outputs."""

    def __init__(self, model: ModelFile) -> None:
        kinds = {qualified(node.domain, node.op_type) for node in all_nodes(model.proto)}
        is_rounding = any(map(_may_round, kinds))  # Otherwise it need not be lifted.
        self._flat = model.inlined() if is_rounding else model
        module = self._flat.inferred if is_rounding else None
        self._ops: list[Op] = list(module.graph.ops) if module else []
        ends = zip(module.outputs, module.graph.results) if module else ()
        self._outputs: dict[str, Value] = {port.name: value for port, value in ends}

    @cached_property
    def _reached(self) -> set[str]:
        reached: set[Value] = set()
        for op in self._ops:
            if any(_rounds(each) or not reached.isdisjoint(each.operands) for each in op.walk()):
                reached.update(op.results)
        outputs = (name for name, value in self._outputs.items() if value in reached)
        return {*outputs, *(each.name for each in reached)}

    def reach(self, name: str) -> bool:
        """Whether a step that flips can move this value of the main graph."""
        return name in self._reached

    def step(self, output: str, data: Any) -> Array | None:
        """The distance between neighbouring numbers of a quantized output. For levels it is 1."""
        if output not in self._outputs or not isinstance(data, np.ndarray | np.generic):
            return None
        return _step(self._outputs[output], data.shape)

    def with_scales_nudged(self, units: int) -> ModelFile | None:
        """By so many units of the last place. Results at a tie then all fall on one side of it."""
        ops = (each for op in self._ops for each in op.walk())
        scales = {op.results[0].name: found for op in ops if (found := _result_scale(op))}
        factors = {
            name: (place, np.array(1 + units * 2.0 ** (1 - dtype.digits), dtype.numpy))
            for name, (place, dtype) in scales.items()
        }
        edit = partial(_scaled, factors)
        return self._flat.variant(lambda copy: replace_nodes(copy.graph, edit)) if factors else None


def _may_round(kind: str) -> bool:
    inputs = {name for schema in history(kind) for name in schema.positions}
    return kind in _ROUNDS_UNSCALED or not inputs.isdisjoint(_RESULT_SCALES)


def _result_scale(op: Op) -> tuple[int, DType] | None:
    """The position and the type of the scale by which it rounds its result."""
    for name in _RESULT_SCALES if op.schema else ():
        if op.schema and name in op.schema.positions and (scale := op.input(name)):
            return (op.schema.positions[name], scale.dtype) if scale.dtype.is_float else None
    return None


def _rounds(op: Op) -> bool:
    return op.kind in _ROUNDS_UNSCALED or _result_scale(op) is not None


def _step(value: Value, shape: tuple[int, ...]) -> Array | None:
    """Moves keep it, if it is the same for all that they move."""
    steps, pending, seen = list[Array](), [value], {value}
    while pending:
        if (op := (each := pending.pop()).op) is None:
            return None
        if moved := carried(op) or op.operands[: op.kind == "Cast" and each.dtype.is_float]:
            pending += set(moved) - seen
            seen.update(moved)
        elif op.kind.endswith(DQ) and op.operands[0].dtype.is_integer and op.operands[1].const:
            scale = np.abs(op.operands[1].const.array().astype(np.float64))
            if scale.size != 1 and (each is not value or op.attr("axis") is None or not shape):
                return None
            own = shape[-len(each.shape or shape) :]  # --batch may have put an axis in front.
            axis = None if scale.size == 1 else op.attr("axis") % len(own)
            grid = Grid(each.dtype, scale, scale, axis, op.attr("block_size") or 0)
            steps.append(scale.reshape(()) if axis is None else grid.spread(scale, own))
        elif _rounds(op) and each is op.outputs[0] and each.dtype.is_integer:
            steps.append(np.ones(()))
        else:
            return None
    is_one = all(np.array_equal(each, steps[0]) for each in steps)
    is_one &= all(n in (1, length) for n, length in zip(steps[0].shape[::-1], shape[::-1]))
    return steps[0] if is_one and (np.isfinite(steps[0]) & (steps[0] > 0)).all() else None


def _scaled(factors: dict[str, tuple[int, Array]], node: NodeProto) -> Iterator[NodeProto]:
    if node.output and node.output[0] in factors:
        place, data = factors[node.output[0]]
        factor, nudged = f"{node.output[0]} factor", f"{node.output[0]} nudged scale"
        yield helper.make_node("Constant", [], [factor], value=numpy_helper.from_array(data))
        yield helper.make_node("Mul", [node.input[place], factor], [nudged])
        node.input[place] = nudged
    yield node


class Steps:
    """The errors of one quantized output."""

    def __init__(self, got: Array, want: Array, step: Array) -> None:
        self.got, self.want, self.step = got, want, step
        self.errors = self._of(got)
        last_bit = np.spacing(np.abs(want)) if want.dtype.kind == "f" else 0
        self._margin = _OFF_THE_GRID + 2 * last_bit / step

    @staticmethod
    def between(got: Any, want: Any, step: Array | None) -> Steps | None:
        if step is None or np.shape(got) != np.shape(want) or not np.size(want):
            return None
        got = np.asarray(got)
        is_numeric = got.dtype.kind in "iuf" and np.isfinite(got).all() and np.isfinite(want).all()
        return Steps(got, np.asarray(want), step) if is_numeric else None

    def _of(self, other: Array) -> Array:
        return np.asarray((other.astype(np.float64) - self.want.astype(np.float64)) / self.step)

    def shown_in(self, error: OutputError) -> OutputError:
        sizes = np.abs(self.errors)
        return replace(error, steps=float(sizes.max()), flipped=float((sizes > 0.5).mean()))

    def unflipped(self) -> Array:
        """What was got, with the flips undone if they are few."""
        flips = np.abs(np.abs(self.errors) - 1) <= self._margin
        are_few = flips.sum() <= max(_FLIPPED_SHARE * flips.size, 1)
        return np.where(flips & are_few, self.want, self.got)

    def own_drift(self, others: Sequence[Any]) -> float:
        """`others` are the source's results, in other roundings."""
        alike = (np.asarray(each) for each in others if np.shape(each) == self.want.shape)
        return max((self._drift(self._of(each)) for each in alike), default=0)

    def bias(self, own_drift: float) -> str | None:
        """What is systematic in the errors."""
        if (np.abs(self.errors - np.rint(self.errors)) > self._margin).any():
            return "it is not on the source's grid"
        allowed = max(_DRIFT, 1 / math.sqrt(self.want.size)) + _DRIFT_FACTOR * own_drift
        if (drift := self._drift(self.errors)) > allowed * (1 + _OFF_THE_GRID):
            return f"it drifts by {drift:.2g} steps, as with a wrong scale or zero point"
        return None

    def _drift(self, errors: Array) -> float:
        """The size of the part that is a linear function of the right result. Flips have none."""
        levels = (self.want.astype(np.float64) / self.step).ravel()
        levels -= levels.mean()
        tilt = levels @ errors.ravel() / math.sqrt(levels @ levels * levels.size or 1)
        return math.hypot(errors.mean(), tilt)
