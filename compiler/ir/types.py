"""The types of values. All are immutable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from onnxc.ir.dims import Dim, new_size
from onnxc.ir.dtypes import DType

Shape: TypeAlias = tuple[Dim, ...]

VARIES = new_size()
"""An axis inside a sequence, an optional or a map: its length may differ between elements."""


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape | None = None

    @property
    def key(self) -> str:
        """The type without its shape, as ONNX's schemas spell it."""
        return _TENSOR_KEYS[self.dtype]

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[...]"
        return f"{self.dtype}[{','.join(map(str, self.shape))}]" if self.shape else str(self.dtype)


@dataclass(frozen=True, slots=True)
class SequenceType:
    element: Type

    @property
    def key(self) -> str:
        return f"seq({self.element.key})"

    def __str__(self) -> str:
        return f"seq({self.element})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    element: Type

    @property
    def key(self) -> str:
        return f"optional({self.element.key})"

    def __str__(self) -> str:
        return f"optional({self.element})"


@dataclass(frozen=True, slots=True)
class MapType:
    keys: DType
    element: Type

    @property
    def key(self) -> str:
        is_tensor = isinstance(self.element, TensorType)
        return f"map({self.keys},{element_dtype(self) if is_tensor else self.element.key})"

    def __str__(self) -> str:
        return f"map({self.keys},{self.element})"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType

OPEN = TensorType(DType.UNDEFINED)
"""The type of a value of which nothing is known yet."""

_TENSOR_KEYS = {dtype: f"tensor({dtype})" for dtype in DType}


def element_dtype(type: Type) -> DType:
    """The element type of the innermost tensor."""
    return type.dtype if isinstance(type, TensorType) else element_dtype(type.element)


def join(a: Type, b: Type) -> Type:
    """What holds for a value that has either type. It is `a` itself if `b` adds no doubt."""
    if a == b:
        return a
    if a.key != b.key:
        return OPEN
    return _join(a, b, None)


def _join(a: Type, b: Type, doubt: Dim | None) -> Type:
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(a.dtype)
        pairs = zip(a.shape, b.shape)
        return TensorType(a.dtype, tuple(x if x == y else doubt or new_size() for x, y in pairs))
    if isinstance(a, SequenceType | OptionalType) and isinstance(b, SequenceType | OptionalType):
        return type(a)(_join(a.element, b.element, VARIES))
    return a


def meet(a: Type, b: Type) -> Type:
    """What holds for a value that has both types. Where they say as much, `a` speaks."""
    if not isinstance(a, TensorType) or not isinstance(b, TensorType):
        return b if a == OPEN else a
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(a.dtype or b.dtype, b.shape if a.shape is None else a.shape)
    pairs = zip(a.shape, b.shape)
    shape = tuple(y if isinstance(y, int) and not isinstance(x, int) else x for x, y in pairs)
    return TensorType(a.dtype or b.dtype, shape)


def shapes_conflict(a: Type, b: Type) -> bool:
    """Whether no value can have the shapes of both types."""
    if not isinstance(a, TensorType) or not isinstance(b, TensorType):
        return False
    if a.shape is None or b.shape is None:
        return False
    return len(a.shape) != len(b.shape) or any(
        isinstance(x, int) and isinstance(y, int) and x != y for x, y in zip(a.shape, b.shape)
    )
