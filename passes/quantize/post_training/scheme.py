"""What `--quantize` means on a target: the storage types, and how pairs are used there."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from onnxc.dialects.onnx.quantized import DQ, Q
from onnxc.ir.dtypes import INT8, INT16, UINT8, UINT16, DType
from onnxc.ir.grids import Grid
from onnxc.passes.quantize.methods.equalization import Rounding
from onnxc.passes.quantize.methods.ranges import spanning
from onnxc.passes.quantize.post_training.kernels import Kernel
from onnxc.support.options import Options
from onnxc.target.conventions import UNSATURATED_LEVEL
from onnxc.target.legality import Target

BLOCK = 32


class Precision(NamedTuple):
    """Of one layer. Without a type for `activations`, it computes in floats."""

    activations: DType | None
    bits: int = 8
    """Of its weights."""

    def __str__(self) -> str:
        return f"int{self.activations.bits}" if self.activations else f"int{self.bits}-weights"


STORED = Precision(None)


class Unsupported(Exception):
    """The target has no such form. The arguments are the cause, and what would help."""


@dataclass(frozen=True)
class Scheme:
    target: Target
    ladder: tuple[Precision, ...]
    """The precision that was asked for, and those to which a sensitive layer may be raised."""
    is_thorough: bool
    """Without a budget, every layer is quantized, and exactness counts for more than time."""
    is_padded: bool
    """Then a range that is found at run time would take in the rubbish."""

    @staticmethod
    def of(options: Options, target: Target) -> Scheme:
        convention, name = target.convention, str(options.quantize)
        if not convention.forms:
            own = convention.quantizer or "its own quantizer"
            help = f"compile without --quantize, and give the output to {own}"
            raise Unsupported("it takes no quantized form of ONNX", help)
        ladder = _weights_alone if name.endswith("-weights") else _integers
        return Scheme(target, ladder(name, target), options.budget is None, options.pads)

    @property
    def activations(self) -> DType | None:
        return self.ladder[0].activations

    @property
    def placement(self) -> str:
        return self.target.convention.placement

    @property
    def is_onnxruntime(self) -> bool:
        """Or a target of which nothing else is known."""
        return "forms" not in self.target.convention.stated

    @property
    def has_dynamic_ranges(self) -> bool:
        has_them = self.target.has("DynamicQuantizeLinear") and self.target.has("MatMulInteger")
        return self.is_onnxruntime and self.activations is UINT8 and has_them and not self.is_padded

    @property
    def speedup(self) -> float:
        """Infinite if every layer is to be in integers, whatever that costs."""
        is_weighed = not self.is_thorough and self.activations and self.activations.bits == 8
        usual = 1.15 if self.is_onnxruntime else math.inf
        return (self.target.convention.speedup or usual) if is_weighed else math.inf

    def is_symmetric(self, part: str) -> bool:
        return part in self.target.convention.symmetric

    def has_columns(self, kernel: Kernel) -> bool:
        """Whether each column of its weights may have a scale of its own."""
        listed = self.target.convention.per_channel
        is_interleaved = kernel.kind == "ConvTranspose" and kernel.shape[0] > 1
        is_listed = listed is None or kernel.kind in listed
        return _has_axes(self.target) and is_listed and not is_interleaved

    def takes_bias(self, kernel: Kernel) -> bool:
        """A MatMul has none, and gets an Add only where time is no object."""
        is_added = self.is_thorough and self.has_dynamic_ranges
        return kernel.kind != "MatMul" or kernel.bias is not None or is_added

    def grid(self, rounding: Rounding, dtype: DType) -> Grid:
        fixed = self.target.convention.fixed.get((rounding.fixed_by, dtype))
        return fixed or spanning(
            rounding.low, rounding.high, dtype, self.is_symmetric("activations")
        )

    def storage(self, precision: Precision) -> tuple[DType, int]:
        """The type of a layer's weights, and their largest number of steps."""
        dtype = _weight_type(self.target, precision.bits)
        assert dtype
        is_on_bytes = precision.activations is not None and precision.activations.bits == 8
        saturates = self.is_onnxruntime or self.target.convention.saturates
        if not (is_on_bytes and dtype is INT8 and saturates):
            return dtype, 2 ** (dtype.bits - 1) - 1
        # Unsigned weights keep all eight bits, but VNNI has no product for them.
        is_free = self.is_onnxruntime and self.is_thorough
        may_be_unsigned = self.target.convention.weights is None and not self.is_symmetric(
            "weights"
        )
        return (UINT8, 127) if is_free and may_be_unsigned else (INT8, UNSATURATED_LEVEL)


def _integers(name: str, target: Target) -> tuple[Precision, ...]:
    convention = target.convention
    if not convention.has_integer_kernels:
        raise Unsupported("it computes in floats only", "give --quantize int8-weights")
    if not (target.has_pairs and _weight_type(target, 8)):
        raise Unsupported(f"it has no {Q} and {DQ} for bytes", _newer(target, 10))
    symmetric = "activations" in convention.symmetric
    listed = convention.activations or (UINT8, UINT16, INT8, INT16)
    dtypes = [t for t in listed if _takes(target, t) and (t.is_signed_integer or not symmetric)]
    narrow, wide = (next((t for t in dtypes if t.bits == bits), None) for bits in (8, 16))
    if (first := narrow if name == "int8" else wide) is None:
        help = _newer(target, 21) if convention.activations is None else ""
        raise Unsupported(f"it has no {'signed ' * symmetric}activations of {name[3:]} bits", help)
    is_raised = wide and first is narrow and convention.placement == "everywhere"
    return tuple(map(Precision, (first, wide) if is_raised else (first,)))


def _weights_alone(name: str, target: Target) -> tuple[Precision, ...]:
    convention = target.convention
    if "weights" not in convention.forms:
        raise Unsupported(
            "it quantizes weights only with their activations", "give --quantize int8"
        )
    if not _weight_type(target, 8):
        raise Unsupported(f"it has no {DQ} for bytes", _newer(target, 10))
    if name == "int8-weights":
        return (STORED,)
    if not (convention.blocks and _weight_type(target, 4)):
        help = _newer(target, 21) or "give --quantize int8-weights"
        raise Unsupported("it has no weights of 4 bits in blocks", help)
    return Precision(None, 4), STORED


def _weight_type(target: Target, bits: int) -> DType | None:
    convention = target.convention
    symmetric = "weights" in convention.symmetric
    usual = INT8, UINT8, DType.UINT4, DType.INT4
    listed = (each for each in convention.weights or usual if each.bits == bits)
    fitting = (each for each in listed if each.is_signed_integer or not symmetric)
    return next((each for each in fitting if _takes(target, each)), None)


def _takes(target: Target, dtype: DType) -> bool:
    schema = target.schema(DQ) if target.has(DQ) else None
    return schema is not None and f"tensor({dtype})" in target.allowed(schema, schema.input(0))


def _has_axes(target: Target) -> bool:
    schema = target.schema(DQ)
    return schema is not None and "axis" in schema.attributes


def _newer(target: Target, opset: int) -> str:
    limits = [each.table.most("opset") or opset for each in target.consumers]
    return f"give --target-opset {opset}" if target.opset < opset <= min([opset, *limits]) else ""
