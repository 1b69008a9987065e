"""Remembers what has been computed so far, so that nothing is built twice."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from onnxc.ir.graph import Op, Value
from onnxc.ir.range_analysis import tighten
from onnxc.ir.schemas import Trait
from onnxc.ir.tensors import Tensor
from onnxc.passes.rewriting.exactness import Exactness

_COMPARED_BY_BYTES = 4096


class Available:
    """Results by what they compute. Each is visible from wherever the walk has come to."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Sequence[Value | None], int]] = {}
        self._depth = 0
        self._twins: dict[Value, Value] = {}
        self._buried: set[Op | None] = set()

    @property
    def is_nested(self) -> bool:
        return self._depth > 0

    def bury(self, ops: Iterable[Op]) -> None:
        """Their results are no longer to be had."""
        self._buried.update(ops)

    def mark(self) -> int:
        return len(self._results)

    def forget_since(self, mark: int) -> None:
        while len(self._results) > mark:
            self._results.popitem()

    @contextmanager
    def region(self) -> Iterator[None]:
        """What a region computes ends with it."""
        mark = self.mark()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            self.forget_since(mark)

    def keys(self, op: Op, exactness: Exactness | None = None) -> list[Hashable]:
        """Operators that share a key compute the same. With `exactness`, their formulas do too."""
        if op.regions or op.schema is None or op.has(Trait.RANDOM):
            return []
        present = tuple(value is None for value in op.outputs)
        operands = tuple(map(self._operand, op.inputs))
        is_exact = exactness is not None and exactness.dependent(op) is not None
        keys: list[Hashable] = [
            (op.schema, attributes_key(op), operands, present, op.promises.excused, is_exact)
        ]
        if (
            len(op.outputs) == 1
            and (result := op.results[0]).elements
            and not op.promises.separates
        ):
            keys.append((result.type, result.elements))
        return keys

    def find(self, op: Op, keys: list[Hashable]) -> Sequence[Value | None] | None:
        """Earlier values for the operator's outputs. They learn what was known of these."""
        for key in keys:
            if key in self._results:
                earlier, depth = self._results[key]
                if self._buried and any(each and each.op in self._buried for each in earlier):
                    continue
                for old, new in zip(op.outputs, earlier):
                    if old and new:
                        self._twins[old] = new
                        if depth == self._depth:  # A promise inside a branch holds only if it runs.
                            tighten(new, old.range)
                return earlier
        return None

    def add(self, keys: list[Hashable], values: Sequence[Value | None]) -> None:
        for key in keys:
            self._results.setdefault(key, (values, self._depth))

    def _operand(self, value: Value | None) -> Hashable:
        if value is None:
            return None
        if value.const is not None:
            return value.const.key if value.const.size <= _COMPARED_BY_BYTES else value.const
        return (value.type, value.elements) if value.elements else self._twins.get(value, value)


def attributes_key(op: Op) -> Hashable:
    return tuple((name, _attribute(op.attrs[name])) for name in sorted(op.attrs))


def _attribute(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.key
    return repr(value) if isinstance(value, float | tuple) else value  # 0.0 equals -0.0.


class Constants:
    """One value for all constants with the same data. The source's count only `by_data`."""

    def __init__(self, by_data: bool = False) -> None:
        self._by_data = by_data
        self._known: dict[Hashable, Value] = {}
        self._by_digest: dict[Hashable, Value] = {}
        self._digest = cache(attrgetter("digest"))
        self._shared: dict[Value, Value] = {}

    def shared(self, value: Value) -> Value:
        if (tensor := value.const) is None or not value.is_literal:
            return value
        if value not in self._shared:
            by_name = value.name and not self._by_data
            key = tensor if by_name else tensor.sample if self._by_data else tensor.key
            first = self._known.setdefault(key, value)
            if self._by_data and first.const is not tensor:
                # A weight is read whole only if another has the same sample, and then only once.
                self._by_digest.setdefault(self._digest(first.const), first)
                first = self._by_digest.setdefault(self._digest(tensor), value)
            self._shared[value] = first
        return self._shared[value]
