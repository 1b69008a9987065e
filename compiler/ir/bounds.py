"""The least and the greatest element of each value, so that rules can pick cheap exact forms."""

from __future__ import annotations

import math

import numpy as np

from onnxc import limits
from onnxc.ir.graph import Bounds, Value

_MAX_FLOATS = 4096  # Larger float constants are weights, and are not read.


def bounds_of(value: Value) -> Bounds | None:
    """Integers and bools always have bounds. A float has none if it may hold a NaN."""
    dtype, const = value.dtype, value.const
    if value.bounds is None and const is not None and (dtype.is_float or dtype.is_integral):
        is_index = dtype.is_integer and dtype.bits >= 32
        if const.size == 0:
            value.bounds = 0, 0
        elif const.size <= (limits.FOLDED_ELEMENTS if is_index else _MAX_FLOATS):
            numbers = const.array().astype(np.float64) if dtype.is_float else const.array()
            convert = float if dtype.is_float else int
            low, high = convert(numbers.min()), convert(numbers.max())
            value.bounds = None if math.isnan(low) else (low, high)
    return value.bounds or (dtype.limits if dtype.is_integral else None)


def is_bounded(value: Value) -> bool:
    """Whether it is known to hold no NaN or infinity."""
    bounds = bounds_of(value)
    return bounds is not None and math.isfinite(bounds[0] - bounds[1])


def is_within(value: Value, bounds: Bounds | None) -> bool:
    if bounds is None or (known := bounds_of(value)) is None:
        return bounds is None
    return bool(bounds[0] <= known[0] and known[1] <= bounds[1])


def tighten(value: Value, bounds: Bounds | None) -> None:
    """Adds to what is known."""
    if bounds is not None:
        low, high = bounds_of(value) or bounds
        low, high = max(low, bounds[0]), min(high, bounds[1])
        if low <= high:
            value.bounds = low, high
