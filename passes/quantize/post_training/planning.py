"""Applies the methods to each layer, which gets levels and a bias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxc.dialects.onnx.quantized import Weight
from onnxc.ir.dtypes import INT32, Array
from onnxc.ir.grids import Grid
from onnxc.ir.tensors import Tensor
from onnxc.passes.quantize.methods import gptq
from onnxc.passes.quantize.methods.bias_correction import correction
from onnxc.passes.quantize.methods.equalization import Ranging, Rounding
from onnxc.passes.quantize.methods.levels import Levels, for_blocks, for_columns
from onnxc.passes.quantize.post_training.calibration import Calibration
from onnxc.passes.quantize.post_training.kernels import Kernel
from onnxc.passes.quantize.post_training.roundings import Quantizers
from onnxc.passes.quantize.post_training.scheme import BLOCK, Precision, Scheme
from onnxc.passes.quantize.post_training.steps import Layer, Step

EQUALIZATION, GPTQ, BIAS_CORRECTION = "equalization", "GPTQ", "bias correction"
FLOATS_BETWEEN = "floats between layers"
"""No follower is in integers, and equalization may add operators wherever it gains."""
METHODS = EQUALIZATION, GPTQ, BIAS_CORRECTION, FLOATS_BETWEEN


class Fitted(NamedTuple):
    """A layer's parameters, for its equalized input and result."""

    weight: Weight
    bias: Array | None
    correction: Array | None = None


class Recipe:
    """It computes what it is asked for, once."""

    def __init__(
        self, scheme: Scheme, seen: Calibration, layers: list[Layer], methods: frozenset[str]
    ) -> None:
        self.scheme, self.seen, self.layers, self.methods = scheme, seen, layers, methods
        rounded = [
            step for each in layers if each.is_in_integers for step in self.in_integers(each)
        ]
        self.rounding = Quantizers(
            scheme, seen, layers, rounded, EQUALIZATION in methods, FLOATS_BETWEEN in methods
        ).of
        self._first = {step: each.steps[0] for each in layers for step in each.steps}
        """Of the steps that share its weights."""
        self._scales: dict[tuple[Step, Precision], Levels] = {}
        self._fitted: dict[tuple[Step, Precision], Fitted] = {}

    def using(self, methods: frozenset[str]) -> Recipe:
        """It keeps what the other methods do not change."""
        plan, changed = Recipe(self.scheme, self.seen, self.layers, methods), methods ^ self.methods
        if changed.isdisjoint((EQUALIZATION, FLOATS_BETWEEN)):
            plan.rounding, plan._scales = self.rounding, self._scales
            plan._fitted = plan._fitted if GPTQ in changed else self._fitted
        return plan

    def in_integers(self, layer: Layer) -> list[Step]:
        return layer.steps if FLOATS_BETWEEN in self.methods else layer.steps + layer.followers

    @property
    def has_biases(self) -> bool:
        return any(step.kernel and self.scheme.takes_bias(step.kernel) for step in self._first)

    def parameters(self, step: Step, precision: Precision) -> tuple[Weight, Array | None]:
        if (step, precision) not in self._fitted:
            self._fitted[step, precision] = self._fit(step, precision)
        weight, bias, corrected = self._fitted[step, precision]
        if corrected is None or BIAS_CORRECTION not in self.methods:
            return weight, bias
        return weight, corrected if bias is None else bias + corrected

    def _fit(self, step: Step, precision: Precision) -> Fitted:
        """Steps that share weights share their levels, if they read them in one layout."""
        first, kernel = self._first[step], step.kernel
        if step is not first and _reads_alike(step, first):
            bias = kernel.biases() if kernel and kernel.bias else None
            return Fitted(self.parameters(first, precision)[0], bias)
        if kernel:
            return self._fit_kernel(step, kernel, precision)
        assert step.table
        return Fitted(_table(step.table, self.scheme), None)

    def _fit_kernel(self, step: Step, kernel: Kernel, precision: Precision) -> Fitted:
        groups, _, taps, _ = kernel.shape
        sites = (step.operands[0], *step.results) if precision.activations else ()
        before, after = [*map(self.rounding, sites), Rounding(0, 0), Rounding(0, 0)][:2]

        def along_depth(data: Array | None, default: float) -> Array:
            if data is None:
                return np.full((groups, 1, kernel.depth), default, np.float32)
            return data.repeat(taps).reshape(groups, 1, -1)

        gain, offset = along_depth(before.gain, 1), along_depth(before.offset, 0)
        weights = kernel.weights().reshape(groups, kernel.depth, -1)
        bias = kernel.biases() + (0 if before.offset is None else (offset @ weights).ravel())
        bias = after.equalized(bias)
        weights = weights if before.gain is None else weights * gain.swapaxes(1, 2)
        weights = weights if after.gain is None else weights / after.gain.reshape(groups, 1, -1)

        moments = self.seen.moments(kernel)
        if (levels := self._scales.get((step, precision))) is None:
            levels = self._levels(kernel, precision, weights, bias, before)
            self._scales[step, precision] = levels
        if moments and GPTQ in self.methods:
            parts = [
                gptq.rounded(
                    weights[:, span],
                    levels.within(span),
                    moments.hessian(n, offset, gain),
                    moments.count,
                )
                for n, span in enumerate(moments.spans)
            ]
            steps = np.concatenate(parts, 1)
        else:
            steps = levels.nearest(weights)
        corrected = None
        if moments and self.scheme.takes_bias(kernel):
            drift = along_depth(self._drift(step, before, precision), 0)
            corrected = correction(
                weights, levels.numbers(steps), (moments.mean - offset) / gain, drift
            )
        weight = self._stored(kernel, precision, levels, steps)
        return Fitted(weight, bias if kernel.bias or bias.any() else None, corrected)

    def _levels(
        self, kernel: Kernel, precision: Precision, weights: Array, bias: Array, before: Rounding
    ) -> Levels:
        dtype, most = self.scheme.storage(precision)
        if precision.bits < 8:
            channels = self.seen.channels[kernel.op.operands[0]]
            is_known = channels.axis and channels.is_quantizable
            energy = np.square(channels.rows).mean(0) if is_known else np.ones(kernel.depth)
            return for_blocks(weights, BLOCK, dtype, self.scheme.is_symmetric("weights"), energy)
        least: Array | float = 0
        if precision.activations and kernel.kind != "MatMul":  # The bias has to fit its levels.
            step = self.scheme.grid(before, precision.activations).scale
            least = 4 * abs(bias).reshape(len(weights), 1, -1) / step / INT32.limits[1]
        return for_columns(weights, most, least, alike=not self.scheme.has_columns(kernel))

    def _drift(self, step: Step, rounding: Rounding, precision: Precision) -> Array | None:
        """What rounding adds to each channel on average, as when a quiet one becomes all zeros."""
        channels = self.seen.channels[step.op.operands[0]]
        if not (precision.activations and channels.axis) or rounding.ranging is Ranging.EACH_RUN:
            return None
        grid = self.scheme.grid(rounding, precision.activations)
        return np.asarray(rounding.errors(channels.rows, grid).mean(0))

    def _stored(self, kernel: Kernel, precision: Precision, levels: Levels, steps: Array) -> Weight:
        dtype, _ = self.scheme.storage(precision)
        if levels.block:
            zero = (dtype.limits[0] - levels.low[0]).astype(np.int32)
            grid = Grid(dtype, levels.scale[0], zero, 0, levels.block)
            data = steps[0] + zero.repeat(levels.block, 0).astype(np.float32)
        else:
            middle = 0 if dtype.is_signed_integer else 2 ** (dtype.bits - 1)
            (data, axis), scale = kernel.laid_out(steps + middle), levels.scale.ravel()
            grid = Grid(dtype, scale, np.full(scale.shape, middle, np.int32), axis)
            if not self.scheme.has_columns(kernel) or scale.size == 1:
                grid = Grid.single(dtype, scale[0], middle)
        return Weight(Tensor.of(np.ascontiguousarray(data, dtype.numpy)), grid)


def _table(table: Tensor, scheme: Scheme) -> Weight:
    """Each row has a scale."""
    dtype, most = scheme.storage(Precision(None))
    columns, middle = table.array().T[None], 0 if dtype.is_signed_integer else most + 1
    levels = for_columns(columns, most)
    data = np.ascontiguousarray(levels.nearest(columns)[0].T + middle, dtype.numpy)
    scale = levels.scale.ravel()
    return Weight(Tensor.of(data), Grid(dtype, scale, np.full(scale.shape, middle, np.int32), 0))


def _reads_alike(step: Step, first: Step) -> bool:
    """A table reads the columns of a product with its own transpose."""
    if not (kernel := first.kernel):
        return True
    theirs = kernel.kind, kernel.shape, kernel.is_transposed, kernel.op.attr("alpha") or 1
    if own := step.kernel:
        return theirs == (own.kind, own.shape, own.is_transposed, own.op.attr("alpha") or 1)
    return theirs == ("MatMul", kernel.shape, True, 1)
