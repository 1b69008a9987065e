"""The reproducer of each limit in a shipped table. docs/contributing/tables.md has the format."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto
from onnx.reference import ReferenceEvaluator

from onnxc.fitting.reproducers import Reproducer
from onnxc.ir.dtypes import Array, DType
from onnxc.probing.suites.operators import frozen, plainest_test
from onnxc.running.engines import RunError
from onnxc.support.options import Options
from onnxc.target.constraints import GENERAL, Constraint
from onnxc.target.consumer import Consumer
from onnxc.target.features import FEATURES
from onnxc.target.features.feature import ReproducerText
from onnxc.target.measures import DATA
from onnxc.target.names import kind_of

FOLDER = Path(__file__).with_name("reproducers")
BANS = ("without", "refused")
_VERSIONS = ("opset", "min_opset")
"""The span that a table was made for. It is a choice, and no fault that could be shown."""
_SYMBOLIC_LENGTH = 3


def name_of(limit: Constraint) -> str:
    """As in `without.Det`, `max_rank` or `Conv.attributes.group`."""
    parts = limit.selector, limit.measure.key, limit.measure.of
    return ".".join(each for each in parts if each not in (GENERAL, DATA))


def operator_of(limit: Constraint) -> str:
    """Empty for a limit on the whole model."""
    return kind_of(limit.measure.of if limit.measure.key in BANS else limit.selector)


@dataclass(frozen=True)
class Entry:
    """One section of a file of reproducers."""

    fails: str = ""
    plain: str = ""
    whole: str = ""
    manual: str = ""
    sometimes: bool = False
    opset: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    weights: Sequence[str] = ()

    def model(self, graph: str, opset: int) -> Reproducer:
        model = ReproducerText(graph, self.opset or opset).model()
        random = np.random.default_rng(0)
        data = {each.name: self._data(each, random) for each in model.graph.input}
        feed = {name: array for name, array in data.items() if name not in self.weights}
        names = list(data)
        model = frozen(model, data, lambda number, _: names[number] in feed)
        try:
            return Reproducer.of(model, feed)
        except RunError:  # onnxruntime rejects some valid forms too.
            reference = ReferenceEvaluator(model)
            outputs = zip(reference.output_names, reference.run(None, feed))
            return Reproducer.of(model, feed, dict(outputs))

    def _data(self, port: ValueInfoProto, random: np.random.Generator) -> Array:
        dtype, dims = DType(port.type.tensor_type.elem_type), port.type.tensor_type.shape.dim
        if port.name in self.inputs:
            return np.array(self.inputs[port.name], dtype.numpy)
        shape = [_SYMBOLIC_LENGTH if not d.HasField("dim_value") else d.dim_value for d in dims]
        drawn = random.integers(2, size=shape) if dtype.is_integral else random.normal(size=shape)
        return np.array(drawn, dtype.numpy)


class Recorded:
    """What shows the limits of one table."""

    def __init__(self, consumer: Consumer, text: str | None = None) -> None:
        self.consumer, table = consumer, consumer.table
        if text is None:
            text = (FOLDER / f"{consumer.name}.toml").read_text("utf-8")
        sections = tomllib.loads(text).items()
        self.entries = {name: Entry(**keys) for names, keys in sections for name in names.split()}
        own = (each for row in table.rows.values() for each in row)
        self.limits = [each for each in own if name_of(each) not in _VERSIONS]
        span = table.allowed("opset").high, table.allowed("min_opset").low
        self._span = {key: int(end) for key, end in zip(_VERSIONS, span) if np.isfinite(end)}

    def failing(self, limit: Constraint) -> Reproducer | None:
        """Unless one is written down: the plain form of a banned operator, or a feature's own."""
        if (entry := self.entries.get(name_of(limit))) and entry.fails:
            return entry.model(entry.fails, self._span["opset"])
        kind = operator_of(limit)
        if limit.measure.key in BANS:
            return self.plain(kind)
        if limit.measure.key != "avoid":
            return None
        text = FEATURES[limit.measure.of].reproducer
        return self._as_it_is(Reproducer.of(text.model(), text.feed()), kind)

    def plain(self, kind: str) -> Reproducer | None:
        """Unless one is written down: the simplest of ONNX's tests of the operator."""
        for entry in self._entries_on(kind):
            if entry.plain:
                return entry.model(entry.plain, self._span["opset"])
        return (test := plainest_test(kind)) and self._as_it_is(test, kind)

    def is_given_up(self, kind: str) -> bool:
        """Whether a reason is written down why even its plain form is not kept."""
        bans = (n for n in self.limits if n.measure.key in BANS and operator_of(n) == kind)
        return any(e.whole for e in self._entries_on(kind)) or any(map(self.is_documented, bans))

    def is_erratic(self, limit: Constraint) -> bool:
        """Whether its reproducer passes on some processors, or in some runs."""
        return self.entries.get(name_of(limit), Entry()).sometimes

    def is_documented(self, limit: Constraint) -> bool:
        """Whether the vendor's manual states it for the device. A simulator need not show it."""
        return bool(self.entries.get(name_of(limit), Entry()).manual)

    def _entries_on(self, kind: str) -> Iterator[Entry]:
        names = (name_of(each) for each in self.limits if operator_of(each) == kind)
        return (self.entries[name] for name in (kind, *names) if name in self.entries)

    def _as_it_is(self, source: Reproducer, kind: str) -> Reproducer | None:
        """At an opset that the toolchain reads. None if the operator does not exist there."""
        found = source.compiled(Options(target_file=self._span | {"prefer_onnxruntime": False}))
        return found if found and (not kind or found.has(kind)) else None
