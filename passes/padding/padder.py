"""A tensor whose real elements stand at the front, and the few ways to handle its padding."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from onnxc.dialects.onnx.quantized import Grids
from onnxc.ir.dtypes import INT32, INT64, STRING
from onnxc.ir.errors import require
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.range_analysis import promise
from onnxc.ir.ranges import Range
from onnxc.passes.padding.lengths import LengthBuilder, is_same
from onnxc.passes.padding.tables import Domain
from onnxc.passes.rewriting import Expr
from onnxc.passes.rewriting.expr import Size
from onnxc.target.legality import Target

Tail: TypeAlias = float | str | None
"""What every element behind the real length of an axis holds. None stands for rubbish."""
NO_WEIGHT = "no weight"
"""The tail of a Softmax: zero, but in a row that is NaN throughout, or has no real element."""

_MOST_ELEMENTS = 2**31


class Padded(Expr):
    """`length(axis)` is the capacity of an axis, and `dim(axis)` its real length.

    `real` is the range of the real elements, and `range` that of all.
    """

    __slots__ = ("real", "sizes", "tails")

    def __init__(self, x: Expr, sizes: Sequence[Expr], tails: Sequence[Tail] = ()) -> None:
        super().__init__(x.b, x.value)
        self.sizes, self.tails = list(sizes), list(tails) or [None] * len(sizes)
        self.real: Range = x.real if isinstance(x, Padded) else x.range

    def dim(self, axis: int) -> Expr:
        return self.sizes[self.axis(axis)]

    def varies(self, *axes: int) -> bool:
        """Whether one of these axes is padded. With none, whether any is."""
        return not all(size.is_const for size in (map(self.dim, axes) if axes else self.sizes))

    def like(self, x: Expr, changes: dict[int, Tail] | None = None) -> Padded:
        """A tensor with the same real elements."""
        tails = [(changes or {}).get(axis, tail) for axis, tail in enumerate(self.tails)]
        result = Padded(x, self.sizes, tails)
        result.real = self.real
        return result


class Padder(LengthBuilder):
    def __init__(self, domain: Domain, target: Target) -> None:
        super().__init__(domain)
        self.target, self._grids = target, Grids()
        self.fills: list[Padded] = []
        self.has_picked = False

    def whole(self, x: Expr) -> Padded:
        """All of its elements are real."""
        return Padded(x, [self.constant(n) for n in x.value.static_shape or ()])

    def sized(self, x: Expr, sizes: Sequence[Size], tails: Sequence[Tail] = ()) -> Padded:
        """A rule's result: it has these real lengths, and as much room as they can need."""
        lengths = [self.length(each) for each in sizes]
        capacities = self.capacities(lengths)
        kept = [
            tail if old >= new else None for tail, old, new in zip(tails, x.lengths, capacities)
        ]
        return Padded(self.with_room(x, capacities), lengths, kept)

    def capacities(self, sizes: Iterable[Expr]) -> list[int]:
        found = [self.capacity(each) for each in sizes]
        require(math.prod(found) <= _MOST_ELEMENTS, f"its result would need room for {found}")
        return found

    def with_room(self, x: Expr, capacities: Sequence[int]) -> Expr:
        """Cut off, or padded further, at the ends of its axes."""
        for axis, capacity in enumerate(capacities):
            x = x.slice(axis, 0, capacity) if x.length(axis) > capacity else x
        more = [new - old for old, new in zip(x.lengths, capacities, strict=True)]
        if any(more) and 0 in x.lengths:
            return self.full(capacities, zero_of(x), x.dtype)
        return self.Pad(x, [0] * x.rank + more) if any(more) else x

    def resized(self, x: Padded, sizes: dict[int, Expr]) -> Padded:
        """With the room for these lengths, which are those of some of its axes by another name."""
        changes = {x.axis(axis): size for axis, size in sizes.items()}
        result = self.sized(x, [changes.get(n, size) for n, size in enumerate(x.sizes)], x.tails)
        result.real = x.real
        return result

    def again(self, op: Op, values: dict[Value, Value]) -> list[Value]:
        """A copy of an operator, and of its regions, on other values."""
        return self._copy(Region("", [], [op], op.results), values)

    # Masks.

    def behind(self, size: Expr, capacity: int) -> Expr:
        """Which positions of an axis are padding."""
        if (key := ("behind", size.value, capacity)) not in self.built:
            self.built[key] = self.iota(capacity) > size - 1
        return self.built[key]

    def padding_of(self, x: Padded, axes: Iterable[int]) -> Expr:
        masks = (self.behind(x.dim(n), x.length(n)).along(n, x.rank) for n in axes)
        return reduce(operator.or_, masks)

    def filled(
        self, x: Padded, fill: float | str | Expr, axes: Iterable[int] | None = None
    ) -> Padded:
        """With `fill` in the padding of these axes, by default of all."""
        listed = sorted({x.axis(axis) for axis in (range(x.rank) if axes is None else axes)})
        tail = None if isinstance(fill, Expr) else fill
        lacking = [n for n in listed if x.varies(n) and (tail is None or x.tails[n] != tail)]
        if not lacking:
            return x
        what = fill.value if isinstance(fill, Expr) else fill
        key = "filled", x.value, what, *((n, x.dim(n).value) for n in lacking)
        if key not in self.built:
            # onnxruntime's Where keeps the sign of a zero only in its last operand.
            y = self.Where(self.padding_of(x, lacking), self.expr(fill, x.dtype), x)
            if all(n in listed or not x.varies(n) for n in range(x.rank)) and x.dtype.is_real:
                self.note_range(y, x.real | self.expr(fill, x.dtype).range)
            self.built[key] = self._on_its_grid(y, x, tail)
        tails = {n: tail if n in lacking or old == tail else None for n, old in enumerate(x.tails)}
        self.fills.append(x.like(self.built[key], tails))
        return self.fills[-1]

    def _on_its_grid(self, y: Expr, x: Padded, fill: Tail) -> Expr:
        """A quantized tensor stays so, where rounding leaves the fill as neutral as it is."""
        is_extreme = fill != 1 and fill in x.real.bounds and x.real.is_finite  # 1 may be a factor.
        is_neutral = fill == 0 or is_extreme
        grid = self._grids.of(x.value) if is_neutral else None
        return y.rounded(grid) if grid else y

    def note_range(self, x: Expr, found: Range) -> Expr:
        """A promise about a value that has just been built, which later passes can rely on."""
        if x.value.op and not x.is_const and not x.range <= found:
            promise(x.value, found)
        return x

    def extreme(self, x: Padded, sign: int, axes: Iterable[int]) -> float:
        """What no real element is above (1) or below (-1). It is the result where there is none."""
        if x.dtype.is_float:
            limit = sign * math.inf
        else:
            narrowed = {*self.target.without_types, *self.target.narrowed_types}
            is_narrowed = x.dtype is INT64 and INT64 in narrowed
            limit = (INT32 if is_narrowed else x.dtype).limits[sign > 0]
        if any(self.may(x.dim(axis) == 0) for axis in axes):
            return limit
        found: float = min(limit, x.real.high) if sign > 0 else max(limit, x.real.low)
        return found

    # Moving elements by the lengths.

    def picked(self, x: Expr, places: Expr, axis: int) -> Expr:
        """Gather, where the places that only padding is read from may lie anywhere."""
        x = self.with_room(x, [max(n, k == x.axis(axis)) for k, n in enumerate(x.lengths)])
        last, self.has_picked = x.length(axis) - 1, True
        places = self.Max(places, 0) if places.bounds[0] < 0 else places
        places = self.Min(places, last) if places.bounds[1] > last else places
        return self.Gather(x, places, axis=x.axis(axis))

    def broadcast(self, *shapes: Sequence[Expr]) -> list[Expr]:
        """The real lengths that these broadcast to."""
        rank = max(map(len, shapes))
        columns = zip(*([self.constant(1)] * (rank - len(each)) + list(each) for each in shapes))
        return [reduce(self._broadcast, column) for column in columns]

    def _broadcast(self, first: Expr, second: Expr) -> Expr:
        if is_same(first, second) or second.bounds == (1, 1):
            return first
        if first.bounds == (1, 1):
            return second
        self.assume((first == second) | (first == 1) | (second == 1))
        either = first + (first == 1).cast(INT64) * (second - first)
        return self.length(either.within(0, max(first.bounds[1], second.bounds[1])))

    def stretched(self, x: Padded, sizes: Sequence[Expr]) -> Padded:
        """Ready to broadcast to these lengths. An axis with one real element repeats it."""
        y: Expr = x
        own, tails = list(x.sizes), list(x.tails)
        for axis, size in zip(range(-1, -x.rank - 1, -1), reversed(sizes)):
            if x.length(axis) == 1:
                continue
            capacity, length = self.capacity(size), x.dim(axis)
            if not is_same(length, size) and self.may((length == 1) & (size > 1)):
                y = self.picked(y, self.iota(capacity) * (length != 1).cast(INT64), axis)
            elif y.length(axis) != capacity:
                room = y.lengths
                room[axis] = capacity
                y = self.with_room(y, room)
            own[axis], tails[axis] = size, tails[axis] if y is x and is_same(length, size) else None
        result = Padded(y, own, tails)
        result.real = x.real
        return result


def zero_of(x: Expr) -> float | str:
    return "" if x.dtype is STRING else 0
