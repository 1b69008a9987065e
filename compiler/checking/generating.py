"""Seeded inputs that a model accepts, found by trying sizes and kinds of values in turn."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from onnxc.checking.engines import NoKernelError, RunError, Runner, Values
from onnxc.checking.loading import Feed, required_inputs
from onnxc.dialects.onnx.traits import RESHAPES
from onnxc.ir.dtypes import BOOL, STRING, Array, DType
from onnxc.ir.protos import read_type
from onnxc.ir.types import OptionalType, SequenceType, TensorType, Type

Style = Literal["varied", "positive", "ones", "zeros"]
Sizes: TypeAlias = dict[Hashable, int]

_STYLES: tuple[Style, ...] = ("varied", "positive", "ones", "zeros")
# Odd lengths first, since they expose the most. Many models insist on a multiple of 32, a minimum
# length, or the size that they were trained on.
_LENGTHS = (5, 13, 32, 64, 128, 224, 256, 3, 2, 512, 640, 1024, 4000, 16000, 32000, 1)
_MAX_ELEMENTS = 2**24
_WORDS = np.array(["", "a", "cat", "Cat", "1", "two words", "é"], object)


def generated_feeds(model: ModelProto, run: Runner) -> list[tuple[Feed, Values]]:
    """Two feeds that `run` accepts, with its results. Their symbolic axes differ if they can."""
    generator = _Generator(model)
    rows: list[tuple[Feed, Values]] = []
    used: list[Sizes] = []
    complaint: RunError | None = None
    for batches in ((2, 1), (3, 1, 2)):
        candidates = list(generator.sizes(batches))
        fresh = [
            sizes for sizes in candidates if not any(generator.repeats(sizes, u) for u in used)
        ]
        for sizes in fresh + used:
            try:
                rows.append(generator.accepted(sizes, run))
            except NoKernelError:
                raise
            except RunError as error:
                complaint = complaint or error
            else:
                used.append(sizes)
                break
        if not rows:
            raise RunError(
                f"it accepts no generated inputs, so give some with --inputs: {complaint}"
            )
    return rows


class _Generator:
    def __init__(self, model: ModelProto) -> None:
        self.infos = required_inputs(model)
        self.random = np.random.default_rng(0)
        self.table_sizes = _table_sizes(model)
        self.batch_axes: set[Hashable] = set()
        self.symbols: dict[Hashable, None] = {}
        self.channel_axes: set[Hashable] = set()
        for info in self.infos:
            axes = _axes(info)
            self.symbols.update((axis, None) for axis in axes if not isinstance(axis, int))
            self.batch_axes.update(axes[:1] if len(axes) > 1 else ())
            self.channel_axes.update(axes[1:2] if len(axes) > 3 else ())

    def sizes(self, batches: tuple[int, ...]) -> Iterator[Sizes]:
        """Unrelated axes first get different lengths, so that a mix-up between them shows."""
        seen: list[Sizes] = []
        for length in _LENGTHS:
            for batch in batches:
                for spread, channels in (
                    (length < 32, length),
                    (False, length),
                    (False, 3),
                    (False, 1),
                ):
                    sizes = {axis: length + spread * n for n, axis in enumerate(self.symbols)}
                    sizes |= {axis: batch for axis in sizes if axis in self.batch_axes}
                    if channels != length:
                        sizes |= {axis: channels for axis in sizes if axis in self.channel_axes}
                    counts = (math.prod(self.shape(info, sizes)) for info in self.infos)
                    if sizes not in seen and (
                        not sizes or max(counts) <= _MAX_ELEMENTS or not seen
                    ):
                        seen.append(sizes)
                        yield sizes

    def repeats(self, sizes: Sizes, earlier: Sizes) -> bool:
        free = sizes.keys() - self.batch_axes - self.channel_axes
        return sizes == earlier or any(sizes[axis] == earlier[axis] for axis in free)

    def shape(self, info: ValueInfoProto, sizes: Sizes) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else sizes[axis] for axis in _axes(info))

    def accepted(self, sizes: Sizes, run: Runner) -> tuple[Feed, Values]:
        """The first kind of values that runs, and if possible gives numbers and not just NaN."""
        fallback, complaint = None, None
        has_integers = any(DType(i.type.tensor_type.elem_type).is_integer for i in self.infos)
        for style in _STYLES if has_integers else _STYLES[:2]:
            feed = {i.name: self.value(i, read_type(i.type), sizes, style) for i in self.infos}
            try:
                values = run(feed)
            except NoKernelError:
                raise
            except RunError as error:
                complaint = complaint or error
                continue
            if not any(map(_mostly_nan, values.values())):
                return feed, values
            fallback = fallback or (feed, values)
        if fallback is None:
            raise complaint or RunError()
        return fallback

    def value(self, info: ValueInfoProto, type: Type, sizes: Sizes, style: Style) -> Any:
        match type:
            case TensorType(dtype):
                return self.tensor(info.name, dtype, self.shape(info, sizes), sizes, style)
            case SequenceType(element):
                return [self.value(info, element, sizes, style) for _ in range(3)]
            case OptionalType(element):
                return self.value(info, element, sizes, style)
        raise RunError(f"onnxc cannot make up a map for '{info.name}'")

    def tensor(
        self, name: str, dtype: DType, shape: tuple[int, ...], sizes: Sizes, style: Style
    ) -> Array:
        words = set(re.findall("[a-z]+", name.lower()))
        data: Any
        if dtype is STRING:
            data = self.random.choice(_WORDS, shape)
        elif style in ("ones", "zeros") and dtype.is_integral:
            data = np.full(shape, style == "ones")
        elif "mask" in words:
            data = _padding_mask(shape)
        elif dtype is BOOL:
            data = self.random.random(shape) < 0.5
        elif not dtype.is_integer:
            data = (
                self.random.normal(size=shape)
                if style == "varied"
                else self.random.uniform(0.1, 0.9, shape)
            )
        elif words & {"len", "lens", "length", "lengths"}:
            longest = min(
                (n for axis, n in sizes.items() if axis not in self.batch_axes), default=1
            )
            data = np.maximum(longest - np.arange(math.prod(shape)), 1).reshape(shape)
        elif style == "varied" and (name in self.table_sizes or dtype.bits == 8):
            data = self.random.integers(
                min(self.table_sizes.get(name, 256), dtype.limits[1] + 1), size=shape
            )
        else:
            data = self.random.integers(1, 4, shape)
        return np.asarray(data).astype(dtype.numpy)


def _axes(info: ValueInfoProto) -> list[Hashable]:
    """A fixed length, a name, or for an axis with neither, its position."""
    type = info.type
    while not type.HasField("tensor_type") and not type.HasField("map_type"):
        type = (
            type.sequence_type if type.HasField("sequence_type") else type.optional_type
        ).elem_type
    if not type.tensor_type.HasField("shape"):
        return [(0,), (1,)]
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or (n,)
        for n, dim in enumerate(type.tensor_type.shape.dim)
    ]


def _table_sizes(model: ModelProto) -> dict[str, int]:
    """For each value that indexes a constant table, as token ids do, the number of its rows."""
    shapes = {each.name: each.dims for each in model.graph.initializer}
    sizes: dict[str, int] = {}

    def limit(name: str, size: int) -> None:
        sizes[name] = min(size, sizes.get(name, size))

    for node in reversed(model.graph.node):
        if node.op_type == "Gather" and shapes.get(node.input[0]):
            limit(node.input[1], max(shapes[node.input[0]][_axis(node)], 1))
        elif node.op_type in RESHAPES | {"Add", "Cast", "Slice"} and node.output[0] in sizes:
            limit(node.input[0], sizes[node.output[0]])
    return sizes


def _axis(node: NodeProto) -> int:
    return next((each.i for each in node.attribute if each.name == "axis"), 0)


def _padding_mask(shape: tuple[int, ...]) -> Array:
    """Ones, but for the end of the last row, as in a batch of sentences."""
    mask = np.ones(shape)
    if len(shape) > 1 and shape[0] > 1:
        mask[-1, ..., (shape[-1] + 1) // 2 :] = 0
    return mask


def _mostly_nan(value: Any) -> bool:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and 4 * int(np.isnan(value).sum()) > value.size
