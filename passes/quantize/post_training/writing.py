"""Writes a plan into a graph, as pairs and quantized weights around float operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxc.dialects.onnx.quantized import Weight
from onnxc.ir.dtypes import FLOAT, INT32, Array, DType
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.grids import Grid
from onnxc.ir.rewriter import Replacement, remove_dead_code, rewrite
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType
from onnxc.passes.quantize.methods.equalization import TINY, Ranging, Rounding
from onnxc.passes.quantize.post_training.planning import Recipe
from onnxc.passes.quantize.post_training.scheme import Precision
from onnxc.passes.quantize.post_training.steps import NORMALIZATIONS, Layer, Step
from onnxc.passes.rewriting import Builder, Expr

Choice: TypeAlias = Mapping[Layer, Precision]
"""The layers that are quantized."""


class _Rounded(NamedTuple):
    """An equalized value on its grid."""

    value: Value
    peaks: Value | None = None
    """By which its rows were divided."""


class Writer:
    """`twin` gives the operator of the graph that stands for one of the plan.

    With `switches`, each step is in an If, which is taken if its layer's entry there is true.
    """

    def __init__(
        self, plan: Recipe, twin: Callable[[Op], Op] = lambda op: op, switches: Value | None = None
    ) -> None:
        self._plan, self._scheme, self._twin, self._switches = plan, plan.scheme, twin, switches
        self._known: dict[tuple[Value, Rounding], dict[DType, _Rounded]] = {}
        self._ranged: dict[tuple[Value, Rounding], list[Value]] = {}
        self._constants: dict[Tensor, Value] = {}

    def write(self, graph: Region, choice: Choice) -> None:
        steps = {
            self._twin(step.ops[-1]): (step, precision, number)
            for number, (layer, precision) in enumerate(choice.items())
            for step in (self._plan.in_integers(layer) if precision.activations else layer.steps)
        }

        def visit(op: Op) -> Replacement | None:
            for region in op.regions.values():
                with self._apart():
                    rewrite(region, visit)
            if op not in steps:
                return None
            step, precision, number = steps[op]
            b = Builder.replacing(self._twin(step.op))
            if self._switches:
                return self._switched(b, step, precision, number)
            results = self._step(b, step, precision)
            return Replacement(b.ops, [each.value for each in results])

        rewrite(graph, visit)
        remove_dead_code(graph)

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """What is built inside a region is of no use outside it."""
        outer = self._known, self._ranged
        self._known, self._ranged = {}, {}
        yield
        self._known, self._ranged = outer

    def _switched(self, b: Builder, step: Step, precision: Precision, number: int) -> Replacement:
        assert self._switches
        last = self._twin(step.ops[-1])
        plain = last.like(last.inputs, [Value(each.type) for each in last.results])
        b.place(plain)
        self._known, self._ranged = {}, {}
        results = b.multi(
            "If",
            len(plain.results),
            b.Gather(Expr(b, self._switches), number),
            then_branch=b.region([], lambda: list(map(b.copy, self._step(b, step, precision)))),
            else_branch=b.region([], lambda: [b.copy(Expr(b, each)) for each in plain.results]),
        )
        for new, old in zip(results, last.results):
            new.value.type = old.type
        return Replacement(b.ops, [each.value for each in results])

    def _step(self, b: Builder, step: Step, precision: Precision) -> list[Expr]:
        build = self._layer if step.kernel else self._lookup if step.table else self._operator
        results = build(b, step, precision)
        if step.activation:
            op = self._twin(step.activation)
            b.origin = op.origin
            results = [b.like(op, *results, *_operands(b, op)[1:])]
        if not (precision.activations and step.results):
            return results
        roundings = map(self._plan.rounding, step.results)
        return [self._result(y, each, precision.activations) for y, each in zip(results, roundings)]

    # Activations.

    def _result(self, y: Expr, rounding: Rounding, dtype: DType) -> Expr:
        """The step gives it equalized. That is undone for the readers that do not expect it."""
        plain = rounded = y.rounded(self._scheme.grid(rounding, dtype))
        if rounding.gain is not None:
            plain = plain * _along(y.b, rounding.gain, rounding.axis)
        if rounding.offset is not None:
            plain = plain + _along(y.b, rounding.offset, rounding.axis)
        self._known[plain.value, rounding] = {dtype: _Rounded(rounded.value)}
        return plain

    def _operand(self, x: Expr, rounding: Rounding, dtype: DType, axis: int = -1) -> _Rounded:
        grid = self._scheme.grid(rounding, dtype)
        known = self._known.setdefault((x.value, rounding), {})
        if dtype in known:
            return known[dtype]
        if (data := x.const) is not None:
            return _Rounded(
                self._dequantized(x.b, Weight(Tensor.of(grid.levels(data)), grid)).value
            )
        x = Expr(x.b, next(iter(known.values())).value) if known else _equalized(x, rounding)
        if rounding.ranging is Ranging.EACH_ROW:
            peaks = x.b.Max(x.b.ReduceMax(x, [axis]), TINY)
            if rounding.low:
                peaks = x.b.Max(peaks, x.b.ReduceMin(x, [axis]) * (1 / rounding.low))
            known[dtype] = _Rounded((x / peaks).rounded(grid).value, peaks.value)
        else:
            known[dtype] = _Rounded(x.rounded(grid).value)
        return known[dtype]

    # Steps.

    def _layer(self, b: Builder, step: Step, precision: Precision) -> list[Expr]:
        assert step.kernel
        op, dtype, kind = self._twin(step.op), precision.activations, step.kernel.kind
        x, (weight, bias) = Expr(b, op.operands[0]), self._plan.parameters(step, precision)
        peaks = scale = None
        if dtype is None:
            w = self._unpacked(b, weight)
        elif (rounding := self._plan.rounding(step.operands[0])).ranging is Ranging.EACH_RUN:
            return [_plus(self._dynamic_product(x, rounding, weight), bias)]
        else:
            rounded, peaks = self._operand(x, rounding, dtype)
            x, w = Expr(b, rounded), self._dequantized(b, weight)
            scale = self._scheme.grid(rounding, dtype).scale * weight.grid.scale
        if kind == "MatMul":
            y = b.MatMul(x, w)
            return [_plus(y * Expr(b, peaks) if peaks else y, bias)]
        c = None if bias is None else self._bias(b, bias, scale)
        return [b.Gemm(x, w, c, transB=1) if kind == "Gemm" else b.like(op, x, w, c)]

    def _dynamic_product(self, x: Expr, rounding: Rounding, weight: Weight) -> Expr:
        """In the one form that onnxruntime fuses, with its bias, into a single kernel."""
        b, grid, key = x.b, weight.grid, (x.value, rounding)
        if key not in self._ranged:
            found = b.multi("DynamicQuantizeLinear", 3, _equalized(x, rounding))
            self._ranged[key] = [each.value for each in found]
        levels, scale, zero = (Expr(b, each) for each in self._ranged[key])
        middle = b.constant(grid.zero.flat[0], grid.dtype)
        sums = b.MatMulInteger(levels, self._constant(b, weight.levels), zero, middle)
        return sums.cast(FLOAT) * b.Mul(scale, b.constant(Tensor.of(grid.scale)))

    def _operator(self, b: Builder, step: Step, precision: Precision) -> list[Expr]:
        op, dtype = self._twin(step.op), precision.activations
        assert dtype and op.schema
        operands = _operands(b, op)
        roundings = {n: self._plan.rounding(site) for n, site in step.operands.items()}
        if any(each.summed for each in step.operands.values()):
            return [self._attention_product(b, step, dtype)]
        for n, rounding in roundings.items():
            operands[n] = Expr(b, self._operand(Expr(b, op.operands[n]), rounding, dtype).value)
        if op.kind in NORMALIZATIONS and len(op.operands) > 2 and (bias := op.operands[2].const):
            x, w = (self._scheme.grid(each, dtype).scale for each in roundings.values())
            operands[2] = self._bias(b, bias.array(), x * w)
        return b.multi(op.schema, len(op.outputs), *operands, **op.attrs)

    def _attention_product(self, b: Builder, step: Step, dtype: DType) -> Expr:
        """Each row of the one and each column of the other has its own range.

        The other is centred first. A Softmax does not see the mean of the keys at all. That of the
        values is added back exactly, so it stands in for the weights too small for a level.
        """
        x, y = (Expr(b, each) for each in self._twin(step.op).operands)
        left, right = map(self._plan.rounding, step.operands.values())
        is_scores, mean = _only_softmax_reads(step.op.results[0]), None
        if (is_scores or left.low == 0) and not y.is_const:
            centre = b.ReduceMean(y, [-1 if is_scores else -2])
            y, right, mean = y - centre, replace(right, low=-1), None if is_scores else centre
        rows, columns = self._operand(x, left, dtype), self._operand(y, right, dtype, -2)
        product = b.MatMul(Expr(b, rows.value), Expr(b, columns.value))
        for peaks in filter(None, (rows.peaks, columns.peaks)):
            product = product * Expr(b, peaks)
        return product if mean is None else product + x.sum(-1, keepdims=True) * mean

    def _lookup(self, b: Builder, step: Step, precision: Precision) -> list[Expr]:
        """Only the rows that are picked become floats. A tied table has them as its columns."""
        assert step.table
        indices = Expr(b, self._twin(step.op).operands[1])
        (levels, grid), _ = self._plan.parameters(step, precision)
        axis = int(grid.axis == 1 or levels.shape != step.table.shape)
        rows = b.Gather(self._constant(b, levels), indices, axis=axis).cast(FLOAT)
        rows = (rows.moveaxis(0, -1) if axis else rows) - float(grid.zero.flat[0])
        scales = np.broadcast_to(grid.scale, step.table.shape[:1]).reshape(-1, 1)
        return [rows * b.Gather(b.constant(Tensor.of(scales)), indices)]

    # Constants.

    def _constant(self, b: Builder, tensor: Tensor) -> Expr:
        return Expr(b, self._constants.setdefault(tensor, Value.constant(tensor)))

    def _dequantized(self, b: Builder, weight: Weight) -> Expr:
        return self._constant(b, weight.levels).dequantized(weight.grid)

    def _unpacked(self, b: Builder, weight: Weight) -> Expr:
        """onnxruntime folds a Cast and a Mul as it loads, and runs a DequantizeLinear each time."""
        levels, grid = weight
        if grid.block or not (self._scheme.is_onnxruntime and grid.is_symmetric):
            return self._dequantized(b, weight)
        scale = b.constant(Tensor.of(grid.spread(grid.scale, levels.shape)))
        floats = self._unfolded(b, "Cast", self._constant(b, levels), to=int(FLOAT))
        return self._unfolded(b, "Mul", floats, scale)

    def _unfolded(self, b: Builder, kind: str, *operands: Expr, **attrs: int) -> Expr:
        result = Value(TensorType(FLOAT, operands[0].shape))
        schema = self._scheme.target.schema(kind) or kind
        b.place(Op(schema, [each.value for each in operands], [result], attrs, b.origin))
        return Expr(b, result)

    def _bias(self, b: Builder, bias: Array, scale: Array | None) -> Expr:
        if scale is None or self._scheme.target.convention.bias == "float":
            return b.constant(Tensor.of(bias.astype(np.float32)))
        scale = np.asarray(scale, np.float32).clip(np.finfo(np.float32).tiny)
        grid = Grid(INT32, scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)
        return self._dequantized(b, Weight(Tensor.of(grid.levels(bias)), grid))


def _operands(b: Builder, op: Op) -> list[Expr | None]:
    return [each and Expr(b, each) for each in op.inputs]


def _along(b: Builder, data: Array, axis: int) -> Expr:
    return b.constant(Tensor.of(data.astype(np.float32).reshape(-1, *[1] * (-1 - axis))))


def _equalized(x: Expr, rounding: Rounding) -> Expr:
    if rounding.offset is not None:
        x = x - _along(x.b, rounding.offset, rounding.axis)
    return x if rounding.gain is None else x * _along(x.b, 1 / rounding.gain, rounding.axis)


def _plus(y: Expr, bias: Array | None) -> Expr:
    return y if bias is None else y + _along(y.b, bias, -1)


def _only_softmax_reads(scores: Value) -> bool:
    """Along the last axis, and after nothing but a scale and masks."""
    user, *others = list(scores.uses)
    if others or not user.results or scores.shape is None or user.operands.count(scores) > 1:
        return False
    if user.kind == "Softmax":
        return user.attr("axis") in (-1, len(scores.shape) - 1)
    is_scaled = user.kind in ("Div", "Mul") and user.operands[1].static_shape == ()
    is_passed = user.kind == "Add" or (is_scaled and user.operands[0] is scores)
    return is_passed and bool(user.results[0].uses) and _only_softmax_reads(user.results[0])
