"""The range of each value, so that rules can pick cheap forms and prove their conditions.

Inference runs the dialects' range functions on what is cheap to know. The prover in
passes/rewriting/proving.py runs the same ones, where it must, on weights and samples too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

from onnxc.ir import dims
from onnxc.ir.dims import MAX_SIZE, Dim
from onnxc.ir.graph import Op, Value
from onnxc.ir.parameters import Unknown
from onnxc.ir.ranges import ANYTHING, Range, hull
from onnxc.support import limits
from onnxc.support.declarations import PerOperator

_MAX_FLOATS = 4096  # Larger float constants are weights, and inference does not read them.
ANY_SIZE = Range(0, MAX_SIZE, is_whole=True, is_size=True)


class Facts:
    """What a range function may ask about its operands."""

    def __call__(self, value: Value) -> Range:
        return range_of(value)

    def gain(self, weight: Value, axes: Collection[int]) -> float:
        """A bound on the sum of the sizes of its elements along these axes."""
        return math.inf


Ranges: TypeAlias = Range | Sequence[Range | None] | None
"""That of the first output, or one for each. None claims nothing."""
RangeFunction: TypeAlias = Callable[[Op, Facts], Ranges]
_CHEAP = Facts()
ranges = PerOperator[RangeFunction]()
"""Declares the range function of operators. It computes as if no type had an end."""


def range_of(value: Value) -> Range:
    dtype, const = value.dtype, value.const
    if value.range is None and const is not None and dtype.is_real:
        is_weight = dtype.is_float or (dtype.is_integer and dtype.bits < 32)
        if const.size <= (_MAX_FLOATS if is_weight else limits.FOLDED_ELEMENTS):
            value.range = Range.of_data(const.array())
    return value.range or Range.of_type(dtype)


def tighten(value: Value, found: Range | None) -> None:
    """Adds to what is known."""
    if found is not None and found is not value.range:
        both = range_of(value) & found
        value.range = both.stored_as(value.dtype) if value.dtype.is_integral else both


def promise(value: Value, found: Range) -> None:
    """Adds what inference cannot find again."""
    value.promised = found & value.promised if value.promised else found
    tighten(value, found)


def computed_ranges(op: Op, of: Facts = _CHEAP) -> list[Range]:
    """For each output, the range before it is rounded to its type or wraps around."""
    function = op.schema.dialect.ranges.get(op.kind) if op.schema else None
    try:
        found = function(op, of) if function else None
    except Unknown:
        found = None
    each = [found] if found is None or isinstance(found, Range) else found
    return [(each[n] if n < len(each) else None) or ANYTHING for n in range(len(op.outputs))]


def propagate_ranges(op: Op) -> None:
    """Gives the results the ranges that follow from the operands' and from what is promised."""
    for value, found in zip(op.outputs, computed_ranges(op)):
        if value is not None and value.const is None:
            value.range = None if found is ANYTHING else found.stored_as(value.dtype)
            tighten(value, hull(map(range_of_size, value.elements)) if value.elements else None)
            tighten(value, value.promised)


def range_of_size(size: Dim) -> Range:
    return Range(*dims.bounds_of(size), is_whole=True)


def count_of(value: Value, axes: Iterable[int] | None = None) -> Range:
    """The number of its elements, or of those along some axes."""
    if (shape := value.shape) is None:
        return ANY_SIZE
    sizes = shape if axes is None else [shape[n] for n in axes if -len(shape) <= n < len(shape)]
    count = math.prod(sizes)
    return ANY_SIZE & range_of_size(count) if isinstance(count, dims.Sym) else Range.of(count)
