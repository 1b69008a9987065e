"""Chooses how each activation is rounded: its range, and what equalization is worth its price."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from onnxc.ir.graph import Value
from onnxc.ir.range_analysis import range_of
from onnxc.passes.quantize.methods.equalization import Prices, Ranging, Reader, Rounding, equalize
from onnxc.passes.quantize.post_training import speed
from onnxc.passes.quantize.post_training.calibration import Calibration
from onnxc.passes.quantize.post_training.scheme import Scheme
from onnxc.passes.quantize.post_training.steps import Layer, Site, Step

_LEAST_GAIN, _DECIBELS_FOR_ALL_THE_TIME = 0.3, 100
"""An operator that is added must gain the first, and a decibel for each percent of time."""
_MOST_ADDED_TIME = 0.04
_ROW_PASSES = 6
_FLAT_OUTSIDE = {
    frozenset(["Gelu"]): (-4.5, math.inf),
    frozenset(["HardSwish"]): (-3, math.inf),
    frozenset(["Relu"]): (0, math.inf),
    frozenset(["Sigmoid"]): (-14, 14),
    frozenset(["Tanh"]): (-5, 5),
}
"""Beyond these bounds, a value's readers cannot tell its numbers apart."""
_SWISH_IS_FLAT_BELOW = -10


class Quantizers:
    def __init__(
        self,
        scheme: Scheme,
        seen: Calibration,
        layers: list[Layer],
        in_integers: list[Step],
        equalizes: bool,
        has_floats_between: bool,
    ) -> None:
        self._scheme, self._seen, self._equalizes = scheme, seen, equalizes
        self._has_floats_between = has_floats_between
        self._readers: dict[Site, list[Step]] = defaultdict(list)
        self._makers: dict[Site, Step] = {}
        self._chosen: dict[Site, Rounding] = {}
        self._adaptable = {
            each.steps[0] for each in layers if len(each.steps) == 1 and each.steps[0].kernel
        }
        """The steps that have weights of their own, which can take in an equalization."""
        for step in in_integers:
            self._makers.update(dict.fromkeys(step.results, step))
            for site in step.operands.values():
                self._readers[site].append(step)

    def of(self, site: Site) -> Rounding:
        """What is only moved stays on its grid."""
        while (maker := self._makers.get(site)) and maker.is_move:
            site = maker.operands[0]
        if site not in self._chosen:
            self._chosen[site] = self._choose(site)
        return self._chosen[site]

    def _choose(self, site: Site) -> Rounding:
        scheme, channels, readers = (
            self._scheme,
            self._seen.channels[site.value],
            self._readers[site],
        )
        dtype, limits, maker = scheme.activations, _limits(site.value), site.value.op
        assert dtype
        low, high = channels.expected(2**dtype.bits, alone=False).within(*limits)
        if site.summed and not all(each.kernel for each in readers):
            return Rounding(-float(low.min() < 0), 1, Ranging.EACH_ROW)
        ranging = Ranging.EACH_RUN if site.summed else Ranging.CALIBRATED
        plain = Rounding(float(low.min()), float(high.max()), ranging, axis=channels.axis or -1)
        plain = replace(plain, fixed_by=maker.kind if maker else "")
        if not self._equalizes or (prices := self._prices(site)) == Prices():
            return plain
        kernels = [each.kernel for each in readers if each.kernel]
        weights = [Reader.of(k.weights(), scheme.storage(scheme.ladder[0])[1]) for k in kernels]
        return equalize(
            plain, channels, weights, prices, limits, dtype, scheme.is_symmetric("activations")
        )

    def _prices(self, site: Site) -> Prices:
        """Layers take in a gain or an offset for nothing. Anywhere else it is an operator."""
        scheme, seen = self._scheme, self._seen
        readers, maker = self._readers[site], self._makers.get(site)
        steps = [*readers, *filter(None, [maker])]
        if not (seen.channels[site.value].axis and self._adaptable.issuperset(steps)):
            return Prices()
        ends = maker is None or len(site.value.uses) > len(readers)
        time = sum(speed.multiply_adds(each, seen) for each in steps)
        share = seen.elements(site.value) * speed.ELEMENTWISE / time

        def price(passes: int) -> float:
            if self._has_floats_between or not passes:
                return _LEAST_GAIN
            if scheme.placement == "everywhere":
                return math.inf
            if scheme.is_thorough:
                return _LEAST_GAIN
            cost = _LEAST_GAIN + passes * share * _DECIBELS_FOR_ALL_THE_TIME
            return cost if passes * share < _MOST_ADDED_TIME else math.inf

        activation = maker and maker.activation
        has_columns = not (maker and maker.kernel) or scheme.has_columns(maker.kernel)
        may_scale = has_columns and not (activation and activation.kind == "Clip")
        is_padded = any(each.kernel and each.kernel.is_padded for each in readers)
        has_biases = all(each.kernel and scheme.takes_bias(each.kernel) for each in steps)
        may_shift = may_scale and has_biases and not (activation or is_padded)
        return Prices(
            price(ends) if may_scale else math.inf,
            price(ends) if may_shift else math.inf,
            price(_ROW_PASSES) if site.summed else math.inf,
        )


def _limits(value: Value) -> tuple[float, float]:
    (least, most), known = _told_apart(value), range_of(value)
    return min(max(least, known.low), most), max(min(most, known.high), least)


def _told_apart(value: Value) -> tuple[float, float]:
    users = {user.kind: user for user in value.uses}
    kinds = frozenset(users if len(users) == len(value.uses) else ())
    if kinds == {"Clip"} and all(each.const for each in users["Clip"].operands[1:]):
        return range_of(users["Clip"].results[0]).bounds
    if kinds == {"HardSigmoid"} and (slope := users["HardSigmoid"].attr("alpha")) > 0:
        middle = users["HardSigmoid"].attr("beta")
        return -middle / slope, (1 - middle) / slope
    if kinds == {"Mul", "Sigmoid"} and set(users["Sigmoid"].results[0].uses) == {users["Mul"]}:
        return _SWISH_IS_FLAT_BELOW, math.inf
    return _FLAT_OUTSIDE.get(kinds, (-math.inf, math.inf))
