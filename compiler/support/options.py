"""What the user can ask for. The command and the API take the same options."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxc.support.advice import GIVE_SAMPLES
from onnxc.support.diagnostics import OptionError

PRECISIONS = ("float32", "float16", "bfloat16")
QUANTIZATIONS = ("int8", "int16", "int8-weights", "int4-weights")
_USUAL_SNR = 20
_LAYOUTS = {"nwc": "ncw", "nhwc": "nchw", "ndhwc": "ncdhw", "hwc": "chw"}
"""Each with its channels last, and first."""


@dataclass(frozen=True)
class Options:
    """docs/api.md describes each."""

    target_opset: int | None = None
    runtime: str | None = None
    target_file: str | os.PathLike[str] | Mapping[str, Any] | None = None
    ir_version: int | None = None
    without: str | Iterable[str] = ()
    without_types: str | Iterable[str] = ()
    assume_finite: bool = False
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    padded_dims: Mapping[str, int] = field(default_factory=dict)
    pad_outputs: bool = False
    freeze_defaults: bool = False
    external_data: bool | None = None
    strict: bool = False
    definitions: Any = ()
    simplify: bool | None = None
    start_at: str | Iterable[str] = ()
    stop_at: str | Iterable[str] = ()
    input_values: Mapping[str, Any] = field(default_factory=dict)
    input_types: Mapping[str, str] = field(default_factory=dict)
    output_types: Mapping[str, str] = field(default_factory=dict)
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    input_layouts: Mapping[str, str] = field(default_factory=dict)
    output_layouts: Mapping[str, str] = field(default_factory=dict)
    input_means: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    input_stds: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    batch: int | str | None = None
    inference: bool = False
    float16: bool = False
    quantize: str | None = None
    min_snr: float | str | None = _USUAL_SNR
    dequantize: bool = False
    keep_float: str | Iterable[str] = ()
    inputs: Any = None

    @property
    def budget(self) -> float | None:
        """The decibels that `quantize` has to keep."""
        if self.min_snr in (None, "none"):
            return None
        if isinstance(self.min_snr, int | float) and math.isfinite(self.min_snr):
            return self.min_snr
        raise OptionError(f"--min-snr takes a number of decibels or none, and not {self.min_snr!r}")

    def check_quantization(self) -> None:
        if self.quantize is None:
            if self.budget != _USUAL_SNR:
                raise OptionError("--min-snr needs --quantize")
        elif self.quantize not in QUANTIZATIONS:
            hint = suggestion(str(self.quantize), QUANTIZATIONS)
            raise OptionError(f"cannot quantize to '{self.quantize}'{hint}")
        elif self.float16:
            raise OptionError("give one of --quantize and --float16")
        elif self.inputs is None:
            raise OptionError(f"--quantize needs samples: {GIVE_SAMPLES}")

    @property
    def files(self) -> list[Path]:
        """Those that the options name."""
        many = (
            self.definitions if isinstance(self.definitions, list | tuple) else [self.definitions]
        )
        arrays = filter(is_array_file, self.input_values.values())
        named = (self.target_file, *many, *arrays, self.inputs)
        paths = [Path(each) for each in named if isinstance(each, str | os.PathLike)]
        return [*paths, *(each for path in paths for each in path.rglob("*"))]

    @property
    def restores_floats(self) -> bool:
        """Whether a quantized source loses all of its roundings."""
        return bool(self.dequantize or self.quantize)

    @property
    def removes_roundings(self) -> bool:
        """Whether a quantized source loses some or all of its roundings."""
        return self.restores_floats or bool(self.unrounded)

    @property
    def unrounded(self) -> list[str]:
        """The operators and nodes that `keep_float` takes out of a source's quantization."""
        return [] if self.float16 or self.quantize else listed(self.keep_float)

    def unrounds(self, names: Collection[str]) -> bool:
        """Whether a quantized node of these names is to compute in floats."""
        return self.restores_floats or any(each in names for each in self.unrounded)

    @property
    def pads(self) -> bool:
        return bool(self.padded_dims) or self.pad_outputs

    @property
    def names_a_target(self) -> bool:
        limits = self.target_opset, self.runtime, self.target_file, self.ir_version
        return any(each is not None for each in limits)


@dataclass(frozen=True)
class CheckOptions:
    """docs/api.md describes each."""

    inputs: Any = None
    rtol: float | None = None
    atol: float | None = None
    check_with: Any = None
    precision: str | None = None
    keep_failed: str | os.PathLike[str] | None = None
    strict: bool = False
    trace: bool = False
    check_on: str | os.PathLike[str] | None = None
    call_limit: float | None = None
    locate: bool = True
    """Whether a mismatch is followed to its first node, which takes one more run."""
    any_rank: bool = False
    """Whether the runtime may add or drop axes of length one, as OpenCV and ncnn do."""

    def __post_init__(self) -> None:
        if self.check_on is not None and self.check_with is not None:
            raise OptionError("give one of --check-on and --check-with")
        if self.precision not in (None, *PRECISIONS):
            hint = suggestion(str(self.precision), PRECISIONS)
            raise OptionError(f"'{self.precision}' is no precision{hint}")
        if self.call_limit is not None and not self.call_limit > 0:
            raise OptionError("the time for one call must be above 0")


@dataclass(frozen=True)
class FitOptions:
    """docs/api.md describes each."""

    jobs: int = 1
    max_calls: int | None = None
    forget: bool = False
    save_target: str | os.PathLike[str] | None = None
    save_faults: str | os.PathLike[str] | None = None


def is_array_file(given: Any) -> bool:
    is_text = isinstance(given, str)
    return given.lower().endswith(".npy") if is_text else isinstance(given, os.PathLike)


def layouts_of(wanted: str) -> tuple[str, str]:
    """The layout that the source is taken to have, and the one that is wanted in its place."""
    others, name = _LAYOUTS | {first: last for last, first in _LAYOUTS.items()}, str(wanted).lower()
    if name not in others:
        raise OptionError(f"'{wanted}' is no layout; there are {', '.join(others)}")
    return others[name], name


def listed(names: str | Iterable[str]) -> list[str]:
    """Names given as a list, with commas between them, or both."""
    items = [names] if isinstance(names, str) else names
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


def suggestion(wrong: str, known: Iterable[str], most: int = 1) -> str:
    """The end of a message about a misspelt name: the nearest right ones, or all of a few."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lower_case, n=most):
        return f"; did you mean {' or '.join(repr(by_lower_case[each]) for each in nearest)}?"
    names = ", ".join(f"'{name}'" for name in by_lower_case.values())
    return (
        f"; there {'are' if len(by_lower_case) > 1 else 'is'} {names}"
        if 0 < len(by_lower_case) <= 14
        else ""
    )
