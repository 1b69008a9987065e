"""Runs a model a few operators at a time, so that all its values can be seen in little memory."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from onnx import NodeProto, ValueInfoProto, helper

from onnxc.ir.dtypes import FLOAT, Array
from onnxc.ir.graph import Module, Value
from onnxc.ir.protobuf.protos import write_type
from onnxc.ir.rewriter import free_values
from onnxc.ir.shapes import without_sizes
from onnxc.lifting.metadata import copied
from onnxc.lowering.naming import value_names
from onnxc.running import exposing
from onnxc.running.engines import fitted, onnxruntime
from onnxc.running.loading import Feed
from onnxc.running.models import ModelFile

Seen: TypeAlias = tuple[int, Value, Array]
"""The number of a sample, a value, and what that holds for it."""

_OPERATORS = 16
_SAMPLES = 4
"""So many go through a stage together, since its session costs more than a run."""


class _Stage(NamedTuple):
    model: ModelFile
    floats: list[Value]
    nested: dict[Value, str]
    """Those inside subgraphs, each with the sequence that holds it."""
    spent: list[str]
    """The values that no later stage reads."""


class Stages:
    """It shows the floats that are `wanted`, at any depth. By default, all of the main graph."""

    def __init__(
        self, module: Module, written: ModelFile, wanted: Collection[Value] | None = None
    ) -> None:
        self._wanted = wanted
        self._module, self._written, self._names = module, written, value_names(module)
        self._weights = {each.name: each for each in written.proto.graph.initializer}
        self._inputs = {each.name: each for each in written.proto.graph.input}
        self._reads = [free_values([op]) for op in module.graph.ops]
        self._last_use = {value: n for n, reads in enumerate(self._reads) for value in reads}
        self._stages = [self._stage(span) for span in self._spans()]

    def _shows(self, value: Value) -> bool:
        return value.dtype is FLOAT and (self._wanted is None or value in self._wanted)

    def floats(self, feeds: Sequence[Feed], chosen: Sequence[int]) -> Iterator[Seen]:
        defaults = {value.name: tensor.array() for value, tensor in self._module.defaults.items()}
        inputs = [value for value in self._module.graph.inputs if self._shows(value)]
        for first in range(0, len(chosen), _SAMPLES):
            batch = chosen[first : first + _SAMPLES]
            states = [(n, defaults | fitted(feeds[n], self._written.proto)) for n in batch]
            yield from ((n, value, state[value.name]) for n, state in states for value in inputs)
            for stage in self._stages:
                yield from self._run(stage, states)
            gc.collect(0)  # Passes run without the collector, and this batch has left cycles.

    def _run(self, stage: _Stage, states: list[tuple[int, Feed]]) -> Iterator[Seen]:
        run = onnxruntime(stage.model) if stage.model.proto.graph.output else lambda _: {}
        for n, state in states:
            state.update(run(state))
            yield from ((n, value, state[self._names[value]]) for value in stage.floats)
            for value, name in stage.nested.items():
                yield from ((n, value, each) for each in state.pop(name))
            for name in stage.spent:
                state.pop(name, None)

    def _spans(self) -> Iterator[range]:
        """A stage ends only where all that is still needed can pass through numpy."""
        ops, start, earliest = self._module.graph.ops, 0, 0
        if self._wanted:  # What comes after the last of them need not run.
            inner = ([v for each in op.walk() for v in each.results + each.arguments] for op in ops)
            needed = [n for n, values in enumerate(inner) if any(map(self._shows, values))]
            ops = ops[: max(needed, default=-1) + 1]
        for n, op in enumerate(ops):
            held = (v for v in op.results if not v.dtype or v.dtype.numpy.isbuiltin != 1)
            earliest = max([earliest, *(self._last_use.get(value, 0) for value in held)])
            if n >= max(earliest, start + _OPERATORS - 1) or n == len(ops) - 1:
                yield range(start, n + 1)
                start = n + 1

    def _stage(self, span: range) -> _Stage:
        whole, names, last_use = self._written.proto, self._names, self._last_use
        made = dict.fromkeys(v for n in span for v in self._module.graph.ops[n].results)
        read = dict.fromkeys(v for n in span for v in self._reads[n] if v not in made)
        spent = {v for v in (*made, *read) if last_use.get(v, 0) < span.stop}
        nodes, nested = self._nodes(span)
        given = [names[v] for v in made if self._shows(v) or v not in spent]
        graph = helper.make_graph(
            nodes,
            "stage",
            [self._input(value) for value in read if not value.is_literal],
            [ValueInfoProto(name=name) for name in (*given, *nested.values())],
            [self._weights[names[v]] for v in read if v.is_literal and names[v] in self._weights],
        )
        model = helper.make_model(
            graph, opset_imports=whole.opset_import, ir_version=max(whole.ir_version, 4)
        )
        path = self._written.path.with_name(f"stage{span.start}.onnx")
        path.write_bytes(model.SerializeToString())
        floats = list(filter(self._shows, made))
        return _Stage(ModelFile(path), floats, nested, [names[value] for value in spent])

    def _nodes(self, span: range) -> tuple[list[NodeProto], dict[Value, str]]:
        whole, nodes, nested = self._written.proto, list[NodeProto](), dict[Value, str]()
        may_expose = self._wanted and whole.opset_import[0].version >= exposing.SINCE
        for n in span:
            node, op = copied(whole.graph.node[n]), self._module.graph.ops[n]
            after = list[NodeProto]()
            if may_expose and op.regions:
                inner = (v for each in op.walk() for v in each.arguments + each.results)
                shown = {self._names[v]: v for v in inner if self._shows(v)}
                exposed = exposing.expose(node, shown, nodes, after)
                nested |= {shown[old]: new for old, new in exposed.items()}
            nodes += [node, *after]
        return nodes, nested

    def _input(self, value: Value) -> ValueInfoProto:
        name = self._names[value]
        if name in self._inputs:
            return self._inputs[name]
        return ValueInfoProto(name=name, type=write_type(without_sizes(value.type)))
