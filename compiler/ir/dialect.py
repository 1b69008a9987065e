"""A dialect is all that the compiler knows about the operators of one domain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from onnxc.ir.costs import Cost, bytes_of
from onnxc.ir.dtypes import UNDEFINED, DType
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.parameters import Unknown, noted_type
from onnxc.ir.range_analysis import RangeFunction
from onnxc.ir.ranges import Range
from onnxc.ir.schemas import TENSOR_DTYPES, Schema, Trait
from onnxc.ir.shapes import ShapeFunction
from onnxc.ir.types import Shape, TensorType, Type, meet
from onnxc.support import limits

Visit: TypeAlias = Callable[[Region], None]
"""Infers a nested region, once its inputs are typed."""


class Dialect(ABC):
    """A subclass gives the schemas. Every other answer has a default that claims nothing."""

    name: str
    """As users type it."""
    domain: str
    newest: int
    """The newest version of the domain that it knows."""
    is_standard = False
    """Whether ONNX defines it. Only then is a node that fits no schema a fault of the model."""
    traits: Mapping[Trait, frozenset[str]] = MappingProxyType({})
    shapes: Mapping[str, ShapeFunction] = MappingProxyType({})
    ranges: Mapping[str, RangeFunction] = MappingProxyType({})
    multiply_adds: Mapping[str, Callable[[Op], float]] = MappingProxyType({})

    def __init__(self) -> None:
        self._versions: dict[str, tuple[Schema, ...]] = {}

    @abstractmethod
    def kinds(self) -> Iterable[str]:
        """Every operator that it has."""

    @abstractmethod
    def has(self, kind: str) -> bool:
        """Whether that is one of its operators. This reads no schema."""

    @abstractmethod
    def read_versions(self, kind: str) -> Iterable[Schema]:
        """The schemas of one of its operators, oldest first."""

    def versions(self, kind: str) -> tuple[Schema, ...]:
        """Threads that read an operator at the same time all get the objects of the first."""
        if (found := self._versions.get(kind)) is None:
            found = self._versions.setdefault(kind, tuple(self.read_versions(kind)))
        return found

    def result_types(self, op: Op, visit: Visit) -> list[Type]:
        """One type for each output, or MalformedError."""
        if (shapes_of := self.shapes.get(op.kind)) is None:
            return self.plain_types(op)
        try:
            found = shapes_of(op)[: len(op.outputs)]
        except Unknown:
            return self.plain_types(op)
        return [
            self._tensor(op, index, each) if each is None or isinstance(each, tuple) else each
            for index, each in enumerate(found)
        ]

    def _tensor(self, op: Op, index: int, shape: Shape | None) -> TensorType:
        if any(isinstance(dim, int) and dim < 0 for dim in shape or ()):
            raise MalformedError("its result would have a negative size")
        is_tracked = len(shape or ()) <= limits.RANK
        return TensorType(self.result_dtype(op, index), shape if is_tracked else None)

    def plain_types(self, op: Op) -> list[Type]:
        """The results' types where no shape function has an answer."""
        return [
            meet(TensorType(self.result_dtype(op, index)), noted_type(value))
            for index, value in enumerate(op.outputs)
        ]

    def result_dtype(self, op: Op, index: int) -> DType:
        return settled_dtype(op, index)

    def types_despite_fault(self, op: Op) -> list[Type]:
        """What holds for the results of an ill-typed operator, however it is repaired."""
        return []

    def refine(self, op: Op) -> None:
        """Adds what is known of the results beyond their types: data and entries."""
        return

    def cost(self, op: Op) -> Cost:
        """Of one run, without its regions. Raises Unknown if a rank or the data decides it."""
        products = self.multiply_adds.get(op.kind)
        is_on_bytes = products and op.operands[0].dtype in (DType.INT8, DType.UINT8)
        count = products(op) / (4 if is_on_bytes else 1) if products else 0
        return Cost(count, sum(map(bytes_of, op.operands + op.results)))

    def valid_indices(self, op: Op) -> Iterable[tuple[Value, Range]]:
        """Operands that are indices or sizes, each with the range outside which it cannot run."""
        return ()

    def implied(self, op: Op, name: str) -> tuple[Any, ...] | None:
        """The value of a parameter that is left out, where the schema lists no default."""
        return None

    def disputes_shape(self, op: Op) -> bool:
        """Whether checkers expect another shape of its result than runtimes give."""
        return False

    def misnamed_axes(self, op: Op) -> Iterable[int]:
        """Those of its result to which checkers give an operand's name, though they are shorter."""
        return ()

    def retyping_assumption(self, op: Op) -> tuple[str, str] | None:
        """What must hold for it to mean the same in another float type, after a code for that."""
        return None

    def form_fault(self, op: Op, opset: int) -> str | None:
        """Why an operator that fits its schema would be rejected all the same, at that opset."""
        return None


def settled_dtype(op: Op, index: int) -> DType:
    """The element type of an output, as far as its schema settles it."""
    assert op.schema
    formal = op.schema.output(index)
    for each, value in op.typed_inputs():
        if each.variable == formal.variable and value.dtype:
            return value.dtype
    only = next(iter(formal.allowed)) if len(formal.allowed) == 1 else ""
    return TENSOR_DTYPES.get(only, UNDEFINED)
