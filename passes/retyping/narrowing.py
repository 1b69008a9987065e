"""Refuses to compute in a narrower type than the model's, where that may change a result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from onnxc.dialects.onnx import traits
from onnxc.ir.dtypes import Array, DType
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.ranges import ANYTHING, Range
from onnxc.ir.tensors import Tensor
from onnxc.passes.conversion.suggestions import helpful_ranges
from onnxc.passes.retyping.removal import Removal, stands_for_the_end
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.proving import Prover
from onnxc.support import advice
from onnxc.support.options import listed
from onnxc.target.names import dtype_named
from onnxc.target.stand_ins import stand_ins

_MAKES_NO_NEW_NUMBER = traits.MOVES | traits.SELECTING
_MODULAR = traits.RING | traits.MOVES | {"Gemm", "ReduceProd", "ReduceSum"}
_NEEDS_VALID_PARAMETERS = traits.SCATTERS | {
    *("ConstantOfShape", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Resize"),
    *("Split", "Tile", "TopK"),
}
_LAYERS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_LOGARITHMS = Range(-746, 746, may_be_nan=True)
"""The finite ones. An infinity is the same in every float, and is undefined as an integer."""
_CANCELLING = traits.COMPARISONS | {"Add", "Mod", "Sub", "Sum"}


def refuse_what_may_not_fit(context: Context) -> None:
    """The types are those that are removed, and those that a consumer narrows by itself."""
    target = context.target
    silent = stand_ins(target.narrowed_types)
    mapping = silent | dict(Removal.of(target.without_types).mapping)
    pairs = ((old, silent.get(new, new)) for old, new in mapping.items())
    if narrower := {old: new for old, new in pairs if not new.holds(old)}:
        _Narrowing(context, narrower).check()


class _Narrowing:
    """By induction: inputs fit, since their types change, and so does what is made of what fits."""

    def __init__(self, context: Context, narrower: Mapping[DType, DType]) -> None:
        self.context, self.narrower = context, narrower
        self.asked = set(map(dtype_named, listed(context.options.without_types)))
        self.wrappable = _wrappable(context.module.graph)
        self.unrounded = _unrounded(context.module.graph)
        self._inductive, self._first_misfit = cache(self._by_induction), cache(self._misfit)
        self.helps: dict[str, str] = {}

    def check(self) -> None:
        for op in self.context.module.graph.walk():
            if any(value.const is None for value in op.results):
                for value, cause in self._misfit_constants(op):
                    self._refuse(op, value, cause, "")
                for value, condition, cause in self._conditions(op):
                    self._prove(op, value, condition, cause)

    def _by_induction(self, prover: Prover) -> Prover:
        def premise(value: Value) -> Range:
            if value.op and value.op.kind == "Log":
                return _LOGARITHMS
            new = self.narrower.get(value.dtype)
            return Range(*new.limits, may_be_nan=True) if new else ANYTHING

        return prover.supposing(prover.given, premise)

    def _conditions(self, op: Op) -> Iterator[tuple[Value, Range, str]]:
        computes = not (op.kind in _MAKES_NO_NEW_NUMBER or op.regions or op.promises.separates)
        # The least integer has no opposite.
        computes |= op.kind == "Abs" and op.results[0].dtype.is_integer
        for value in op.results if computes else ():
            new = self.narrower.get(value.dtype)
            if new and new.is_integer and not (value in self.wrappable and _is_modular(op)):
                yield value, Range(*new.limits), f"its result may not fit {new}"
            elif new and new.is_float and value.dtype not in self.asked and _may_grow(op, value):
                yield value, Range(*new.limits, True), f"its result may overflow {new}"
        for value in op.operands if op.kind not in traits.MOVES | {"Cast", "Shape"} else ():
            new = self.narrower.get(value.dtype)
            if new and new.is_float and value.dtype not in self.asked and value in self.unrounded:
                most = 2**new.digits
                yield value, Range(-most, most, True), f"{new} loses whole numbers above {most:,}"

    def _prove(self, op: Op, value: Value, condition: Range, cause: str) -> None:
        def holds(prover: Prover) -> bool:
            found = (prover := self._inductive(prover)).range_of(value)
            if op.kind == "Cast":  # NaN is undefined as an integer, too.
                found &= prover(op.operands[0])
            return found <= condition or found.is_size

        if self.context.proves(holds, partial(self.context.log.add, node=op.origin.node)):
            return
        if cause not in self.helps:
            ranges = helpful_ranges(self.context, value, holds)
            ways = [ranges, *[advice.accept_rounding(value.dtype)] * value.dtype.is_float]
            self.helps[cause] = "; ".join(filter(None, ways))
        self._refuse(op, value, cause, self.helps[cause])

    def _misfit_constants(self, op: Op) -> Iterator[tuple[Value, str]]:
        for value in op.operands:
            new = self.narrower.get(value.dtype)
            if not (value.const and new) or op.kind == "Cast":
                continue
            if (lost := self._first_misfit(op.kind, value.const, new)) is not None:
                yield value, f"its constant {lost:.12g} does not fit {new}"

    def _misfit(self, kind: str, constant: Tensor, new: DType) -> Any:
        if new.is_float:
            lost = _lost(kind, constant.array(), new, is_asked=constant.dtype in self.asked)
        else:
            lost = Removal(self.narrower).misfits(constant)
            lost = lost[:0] if stands_for_the_end(kind, lost) else lost
        return lost[0] if lost.size else None

    def _refuse(self, op: Op, value: Value, cause: str, help: str) -> None:
        message = f"cannot compute {{node}} in {self.narrower[value.dtype]}"
        self.context.log.add("blocker", "unproved", message, op.origin.node, [cause], help)


def _lost(kind: str, data: Array, new: DType, is_asked: bool) -> Array:
    """The elements that overflow or vanish in the new type, or whose last digits count."""
    data = data[np.isfinite(data)]
    size = np.abs(data)
    is_bound = kind in _MAKES_NO_NEW_NUMBER | traits.COMPARISONS  # The type's end serves too.
    is_lost = size > (np.inf if is_bound else new.limits[1])
    if kind not in _LAYERS or size.max(initial=0) < new.smallest_normal:
        is_lost |= (size > 0) & (size < new.smallest_normal)
    if kind in _CANCELLING and not is_asked:
        is_mask = (data < 0) & (kind == "Add") | (size > new.limits[1])
        is_lost |= (size > 2**new.digits) & ~is_mask
    return data[is_lost]


def _may_grow(op: Op, value: Value) -> bool:
    """A value that is only cast to a narrower float would overflow there all the same."""
    is_last = all(each.kind == "Cast" and each.results[0].dtype.is_float for each in value.uses)
    return not is_last and op.kind not in ("Cast", "Log")


def _unrounded(graph: Region) -> set[Value]:
    """The values that come unchanged from an input or an integer, like a time or an amount."""
    found: set[Value] = set()
    for op in graph.walk():
        found.update(v for v in op.operands if v.op is None and v.const is None)
        if op.kind in _MAKES_NO_NEW_NUMBER:
            dtype = op.results[0].dtype
            sources = [v for v in op.operands if v.dtype is dtype and v.const is None]
            if len(sources) > 1 or found.intersection(sources):
                found.update(op.results)
        elif op.kind == "Cast" and (
            (old := op.operands[0].dtype).is_integer or old is op.results[0].dtype
        ):
            found.update(op.results)
    return found


def _is_modular(op: Op) -> bool:
    return op.kind in _MODULAR or (op.kind == "Cast" and op.operands[0].dtype.is_integral)


def _wrappable(graph: Region) -> set[Value]:
    """The integers of which only the low 32 bits count.

    Sums and products keep those bits. They are all that is left after a Cast to 32 bits, and all
    that there is to a valid index or size.
    """
    found: set[Value] = set()

    @cache
    def needs_all_bits(user: Op) -> set[Value]:
        if user.kind == "Shape":
            return set()
        if user.kind == "Cast" and user.results[0].dtype.bits <= 32:
            return set() if user.results[0].dtype.is_integer else {*user.operands}
        if user.schema is None or not user.results:
            return {*user.operands}
        data = user.schema.output(0).variable
        passes_on = _is_modular(user) and found.issuperset(user.results)
        return {
            value
            for formal, value in user.typed_inputs()
            if not (
                passes_on
                if formal.variable == data or user.kind == "Cast"
                else user.kind in _NEEDS_VALID_PARAMETERS and value is not user.inputs[0]
            )
        }

    for op in reversed(list(graph.walk())):
        integers = (value for value in op.results if value.dtype.is_integer)
        found.update(v for v in integers if all(v not in needs_all_bits(u) for u in v.uses))
    return found
