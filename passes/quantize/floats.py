"""The rounding of a pair in float arithmetic, for a target that has no kernels for its levels."""

from __future__ import annotations

from onnxc.ir.dtypes import FLOAT, FLOAT16, UINT8
from onnxc.ir.grids import Grid
from onnxc.ir.range_analysis import promise
from onnxc.ir.ranges import Range
from onnxc.passes.formulas.narrow_types import NO_FRACTION
from onnxc.passes.rewriting import Expr
from onnxc.target.legality import Target


def rounded_in_floats(x: Expr, grid: Grid, target: Target) -> Expr:
    """The limits are whole, so clipping may come first. Then the numbers to round are small."""
    scale, (low, high) = float(grid.scale), grid.steps
    if target.computes_in_halves and max(-low, high) > 2**FLOAT16.digits:
        return x.b.Clip(x, low * scale, high * scale)  # A half cannot count so many steps.
    return _nearest(x.b.Clip(x / scale, low, high), target) * scale


def levels_by_arithmetic(x: Expr, grid: Grid, target: Target) -> Expr:
    """What a QuantizeLinear gives."""
    steps = _nearest(x.b.Clip(x / float(grid.scale), *grid.steps), target)
    return (steps + float(grid.zero)).within(*grid.dtype.limits).cast(grid.dtype)


def rounded_over_its_range(x: Expr, target: Target) -> Expr:
    """As DynamicQuantizeLinear does. Its zero point is rounded, so the top may be out of reach.

    A half may hold a tensor and not its scale, so that is kept 256 times as large, which is exact.
    Any scale serves a tensor of zeros, but for 0.
    """
    b, top = x.b, UINT8.limits[1]
    gain, least = (256, 2.0**-24) if target.computes_in_halves else (1, FLOAT.smallest_normal)
    low, width = span_of(x)
    scale = b.Max(width / (top / gain), least)

    def steps(value: Expr) -> Expr:
        quotient = value / scale * gain
        if b.made(quotient.value):  # Ranges alone do not show that the scale grows with it.
            promise(quotient.value, Range(-top - 1, top + 1))
        return _nearest(quotient, target)

    return b.Min(steps(x), steps(low) + top) * (1 / gain) * scale


def span_of(x: Expr) -> tuple[Expr, Expr]:
    """The lower end and the width of its range, which takes in 0. Both have the rank of `x`."""
    b = x.b
    low = b.Min(b.ReduceMin(x), 0)
    return low, b.Max(b.ReduceMax(x), 0) - low


def _nearest(x: Expr, target: Target) -> Expr:
    """A half cannot hold the offset that pushes out a fraction. There one term steps up at 1.5, 3.5
    and so on, and the other just after 0.5, 2.5 and so on."""
    if target.has("Round"):
        return x.b.Round(x)
    if not target.computes_in_halves:
        return (x + NO_FRACTION) - NO_FRACTION
    half = x * 0.5
    return x.b.Floor(half + 0.25) - x.b.Floor(0.25 - half)
