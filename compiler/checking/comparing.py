"""How far one value is from another, and whether that is within the tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnxc.ir.dtypes import Array

Tolerance: TypeAlias = tuple[float | None, float | None]
"""The relative and the absolute tolerance. None takes the default for the output's type."""

_FLOOR = 1e-6
_SENTINEL = 1e30  # Masks hold such numbers, which say nothing about the size of the others.


@dataclass(frozen=True)
class OutputError:
    name: str
    largest_error: float
    within: bool
    detail: str = ""

    def __str__(self) -> str:
        measured = f"largest error {self.largest_error:.3g}"
        verdict = "" if self.within else f", {self.detail}"
        return (
            f"{self.name}: {measured + verdict if self.largest_error < math.inf else self.detail}"
        )


def compare(name: str, got: Any, want: Any, tolerance: Tolerance) -> OutputError:
    def unlike(detail: str) -> OutputError:
        return OutputError(name, math.inf, False, detail)

    if got is None or want is None:
        return OutputError(name, 0.0, True) if got is want else unlike("one side has no value")
    if isinstance(want, Mapping):
        if not isinstance(got, Mapping) or got.keys() != want.keys():
            return unlike("the keys differ")
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list):
        if len(got) != len(want):
            return unlike(f"{len(got)} elements where the source has {len(want)}")
        parts = [compare(name, *pair, tolerance) for pair in zip(got, want)]
        worst = max(parts, key=lambda each: (not each.within, each.largest_error), default=None)
        return worst or OutputError(name, 0.0, True)

    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return unlike(f"the shape is {list(got.shape)} where the source's is {list(want.shape)}")
    if want.dtype.kind in "OSU" or got.dtype.kind in "OSU":
        wrong = got.astype(str) != want.astype(str)
        errors = np.where(wrong, math.inf, 0.0)
    else:
        wrong, errors = _numeric(got, want, tolerance)
    if not wrong.any():
        return OutputError(name, float(errors.max(initial=0)), True)
    at = np.unravel_index(np.where(wrong, errors, -1).argmax(), want.shape)
    place = f" at {list(map(int, at))}" * bool(at)
    detail = f"{wrong.sum()} of {want.size} differ; {got[at]}{place} should be {want[at]}"
    return OutputError(name, float(errors.max()), False, detail)


def _numeric(got: Array, want: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """Integers must be equal. NaN matches NaN, and an infinity the same infinity."""
    a, b = (
        each.astype(np.result_type(np.float64, each) if each.dtype.kind == "c" else np.float64)
        for each in (got, want)
    )
    with np.errstate(all="ignore"):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.where(same, 0.0, np.nan_to_num(np.abs(a - b), nan=math.inf, posinf=math.inf))
    if "float" not in want.dtype.name and want.dtype.kind != "c":
        wrong = got != want if got.dtype.kind in "biu" and want.dtype.kind in "biu" else ~same
        return np.asarray(wrong), np.maximum(errors, wrong)

    size = np.where(np.isfinite(b), np.abs(b), 0)
    scale = {"float16": 4e-3, "bfloat16": 3e-2}.get(want.dtype.name, 1e-4)
    rtol, atol = tolerance
    if atol is None:  # Long sums err in proportion to their largest result, not to each.
        atol = scale * float(size[size < _SENTINEL].max(initial=0)) + _FLOOR
    return np.asarray(errors > atol + (max(scale, 1e-3) if rtol is None else rtol) * size), errors
