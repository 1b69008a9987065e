"""Where shape functions register, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from onnxc.ir import dims
from onnxc.ir.dims import Dim, new_size
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op
from onnxc.ir.types import Shape

Shapes = Sequence[Shape | None]
ShapeFunction = Callable[[Op], Shapes]
SHAPES: dict[str, ShapeFunction] = {}


def shapes(*kinds: str) -> Callable[[ShapeFunction], ShapeFunction]:
    def register(function: ShapeFunction) -> ShapeFunction:
        SHAPES.update(dict.fromkeys(kinds, function))
        return function

    return register


def broadcast_shapes(operands: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in operands:
        pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
        merged = [dims.broadcast(a, b) for a, b in pairs]
        if None in merged:
            raise MalformedError(f"the shapes {list(result)} and {list(shape)} do not broadcast")
        result = tuple(dim for dim in reversed(merged) if dim is not None)
    return result


def unknown_sizes(rank: int) -> Shape:
    return tuple(new_size() for _ in range(rank))


def with_axis(shape: Shape, axis: int, *replacement: Dim) -> Shape:
    return (*shape[:axis], *replacement, *shape[axis + 1 :])
