"""How a consumer wants a quantized model written: the section `[quantization]` of a target file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnxc.ir.dtypes import DType
from onnxc.ir.grids import Grid
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import suggestion
from onnxc.target.names import dtype_named, operator_named
from onnxc.target.syntax import names, typed

FORMS = ("pairs", "operators", "dynamic", "weights")
UNSATURATED_LEVEL = 64
"""Processors without VNNI add two products of uint8 and int8 in 16 bits. Up to here, those fit."""
Reader: TypeAlias = Callable[[str, Any], Any]


@dataclass(frozen=True, eq=False)
class Convention:
    """The defaults are onnxruntime's, which takes every form. None means no limit."""

    forms: tuple[str, ...] = FORMS
    activations: tuple[DType, ...] | None = None
    weights: tuple[DType, ...] | None = None
    symmetric: tuple[str, ...] = ()
    per_channel: tuple[str, ...] | None = None
    blocks: bool = True
    saturates: bool = False
    bias: str = "int32"
    placement: str = "groups"
    tied: tuple[str, ...] = ()
    fixed: Mapping[tuple[str, DType], Grid] = field(default_factory=dict)
    otherwise: str = "refusal"
    speedup: float | None = None
    quantizer: str = ""
    stated: Mapping[str, Any] = field(default_factory=dict)
    """The keys as they were written. With none, a quantized model is left as it is."""

    def updated(self, section: Mapping[str, Any]) -> Convention:
        for key in sorted(section.keys() - KEYS.keys()):
            raise OptionError(f"'{key}' is not known in [quantization]{suggestion(key, KEYS)}")
        stated = {**self.stated, **section}
        read = {key: KEYS[key].read(key, given) for key, given in stated.items()}
        return Convention(**read, stated=stated)

    @property
    def has_integer_kernels(self) -> bool:
        """For activations whose grids are fixed."""
        return "pairs" in self.forms or "operators" in self.forms

    def takes_activations(self, grid: Grid) -> bool:
        has_its_type = self.activations is None or grid.dtype in self.activations
        has_its_zero = grid.is_symmetric or "activations" not in self.symmetric
        return self.has_integer_kernels and has_its_type and has_its_zero


def _one_of(*words: str) -> Reader:
    def read(key: str, given: Any) -> str:
        if typed(key, given, str) not in words:
            raise OptionError(f"'{key}' cannot be '{given}'{suggestion(given, words)}")
        return str(given)

    return read


def _list_of(read: Reader) -> Reader:
    return lambda key, given: tuple(read(key, each) for each in names(key, given))


def _storage_type(key: str, name: str) -> DType:
    if not (dtype := dtype_named(name)).is_integer or dtype.bits > 16:
        raise OptionError(f"'{key}' takes integers of up to 16 bits, and not {dtype}")
    return dtype


def _fixed(key: str, given: Any) -> dict[tuple[str, DType], Grid]:
    found = {}
    for kind, row in typed(key, given, dict).items():
        for name, parameters in typed(f"{key}.{kind}", row, dict).items():
            dtype = _storage_type(key, name)
            match parameters:
                case [float(scale) | int(scale), int(zero)] if 0 < scale < 1e38 and (
                    dtype.holds_integers(zero, zero)
                ):
                    found[operator_named(kind), dtype] = Grid.single(dtype, scale, zero)
                case _:
                    wanted = f"a positive scale and a zero point of {dtype}, as in [0.5, 0]"
                    raise OptionError(f"'{key}.{kind}.{name}' must be {wanted}")
    return found


def _factor(key: str, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not given > 0:
        raise OptionError(f"'{key}' must be a number above 0")
    return float(given)


class Key(NamedTuple):
    read: Reader
    meaning: str


_TYPES, _OPERATORS = _list_of(_storage_type), _list_of(lambda _, name: operator_named(name))
KEYS = {
    "forms": Key(
        _list_of(_one_of(*FORMS)),
        "Those that it runs, the best first: `pairs`, `operators`, `dynamic` and `weights`.",
    ),
    "activations": Key(_TYPES, "The storage types of activations, the best first."),
    "weights": Key(_TYPES, "The storage types of weights, the best first."),
    "symmetric": Key(
        _list_of(_one_of("activations", "weights")),
        "Which of `activations` and `weights` must have the zero point 0.",
    ),
    "per_channel": Key(_OPERATORS, "Only these layers take a scale for each channel."),
    "blocks": Key(
        lambda key, given: typed(key, given, bool), "Whether weights may have blocks of scales."
    ),
    "saturates": Key(
        lambda key, given: typed(key, given, bool),
        "Whether sums may saturate on int8 weights beyond ±64. Those are then stored as uint8.",
    ),
    "bias": Key(_one_of("int32", "float"), "Whether a layer's bias is `int32` or `float`."),
    "placement": Key(
        _one_of("everywhere", "groups", "inputs"),
        "Pairs stand `everywhere`, around the `groups` that it fuses, or on layers' `inputs`.",
    ),
    "tied": Key(_OPERATORS, "These moves need one grid for all their operands and results."),
    "fixed": Key(_fixed, "The scale and the zero point of an operator's result, by storage type."),
    "otherwise": Key(
        _one_of("refusal", "floats"),
        "What no exact change can fit to these keys is a `refusal`, or runs in `floats`.",
    ),
    "speedup": Key(
        _factor,
        "How many times as fast it multiplies bytes as floats. `--quantize` weighs layers by it.",
    ),
    "quantizer": Key(
        lambda key, given: typed(key, given, str),
        "The toolchain's own, to name if it takes no form.",
    ),
}
