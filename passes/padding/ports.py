"""padding: gives inputs a capacity and a length, pads the graph, and gives outputs lengths."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import index

import numpy as np
from onnx import ValueInfoProto

from onnxc.ir.dtypes import INT64, Array
from onnxc.ir.errors import Decline
from onnxc.ir.graph import Module, Op, Origin, Port, Value
from onnxc.ir.padding import LENGTH_SUFFIX, PaddedAxis, Padding
from onnxc.ir.range_analysis import promise
from onnxc.ir.ranges import Range
from onnxc.ir.rewriter import attach, detach, end_at, remove_dead_code, sources
from onnxc.ir.types import TensorType
from onnxc.ir.verifier import type_fault
from onnxc.passes.conversion.driver import convert
from onnxc.passes.conversion.promises import note_promises
from onnxc.passes.conversion.suggestions import fixed_shapes, inputs_behind, open_axes, pinned
from onnxc.passes.padding.driver import Driver
from onnxc.passes.padding.lengths import Hopeless
from onnxc.passes.padding.padder import Padded, Padder, Tail
from onnxc.passes.padding.tables import MOST_VALUES, Domain, LengthTable, Variable
from onnxc.passes.rewriting import Expr
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.exactness import Exactness
from onnxc.support import advice
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import suggestion

_CONTAINERS = frozenset("""
    ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence
""".split())  # fmt: skip
_USUAL_SIZE = 128
_SHARES = 1, 0.55, 0.2, 0
"""Of the capacity, for the examples."""


def pad(context: Context) -> None:
    module, options = context.module, context.options
    if module.padding or not options.pads:
        return
    axes = _padded_axes(context)
    if module.malformed or any(map(type_fault, module.graph.walk())) or _stay_open(context, axes):
        return
    remove_dead_code(module.graph)
    note_promises(context)  # They hold for the source's values, and not for the rubbish.
    _look_through_containers(context)
    context.exactness = Exactness(module.graph.ops)
    used = {name for names in axes.values() for name in names}  # A pinned input takes some along.
    variables = {name: Variable(0, n) for name, n in options.padded_dims.items() if name in used}
    draft = _Draft(context, axes, variables, Domain())
    # A late operator may rule out a length, such as 0, for which an early one has made room.
    domain = draft.b.domain.of(variables.values())
    if domain.conditions and (draft.b.has_picked or draft.driver.failures):
        draft = _Draft(context, axes, variables, domain)
    for attempt in draft.driver.attempts:
        context.record(attempt.source, attempt.trace)
    for op, failure in draft.driver.failures.items():
        message, help = "cannot give {node} fixed shapes", _help(context, op, failure)
        module.log.add("blocker", "not-padded", message, op.origin.node, [failure.reason], help)
    if not draft.driver.failures:
        draft.commit()


def _padded_axes(context: Context) -> dict[Value, list[str | None]]:
    """For each input that has padded axes, their names."""
    module, capacities = context.module, context.options.padded_dims
    names = {value: open_axes(value) for value in module.graph.inputs}
    known = dict.fromkeys(name for each in names.values() for name in each if name)
    for name, capacity in capacities.items():
        if name not in known and not module.retired:
            raise OptionError(
                f"no input has a symbolic dimension '{name}'{suggestion(name, known)}"
            )
        if not 0 < index(capacity) < MOST_VALUES:
            raise OptionError(f"the capacity of '{name}' must be from 1 to {MOST_VALUES - 1:,}")
        _require_unused(module, name, f"the length of '{name}'")
    axes = {v: [name if name in capacities else None for name in names[v]] for v in names}
    for value in module.defaults:
        if any(axes[value]):
            help = advice.freeze_default(value.name)
            raise OptionError(f"'{value.name}' has a default, so it cannot be padded; {help}")
    return {value: each for value, each in axes.items() if any(each)}


def _require_unused(module: Module, name: str, what: str) -> None:
    if name in (*(v.name for v in module.graph.inputs), *(port.name for port in module.outputs)):
        raise OptionError(f"{what} needs the name '{name}', which an input or an output has")


def _stay_open(context: Context, axes: dict[Value, list[str | None]]) -> bool:
    """Reports the inputs with an axis that is neither fixed nor padded."""
    found = False
    for value in context.module.graph.inputs:
        names = axes.get(value) or [None] * len(value.shape or ())
        sizes = zip(names, value.shape or ())
        if value.shape is None or not all(name or isinstance(size, int) for name, size in sizes):
            message = (
                f"padding needs every axis fixed or padded, and '{value.name}' is {value.type}"
            )
            node, help = ("input", value.name), fixed_shapes(context)
            context.log.add("blocker", "dynamic-shape", message, node, help=help)
            found = True
    return found


def _look_through_containers(context: Context) -> None:
    """Only tensors are padded, so sequences and optionals go first, as far as they can."""

    def has_containers(op: Op) -> bool:
        return not all(isinstance(v.type, TensorType) for v in (*op.operands, *op.results))

    if any(op.kind in _CONTAINERS for op in context.module.graph.walk()):
        target = replace(
            context.target, consumers=(), without=_CONTAINERS, without_types=frozenset()
        )
        convert(replace(context, target=target), has_containers, final=False)


def _help(context: Context, op: Op, failure: Decline) -> str:
    if op.schema is None:
        return advice.define(op.kind)
    if failure.value_of is None:
        return ""
    behind = inputs_behind(context.module, *op.operands)
    deciding = {each.name for each in sources([failure.value_of])}
    behind = [value for value in behind if value.name in deciding] or behind
    counts = [value for value in behind if value.dtype.is_integer and not value.promised]
    if isinstance(failure, Hopeless) and counts:
        ranges = {value.name: (0, 1 if "mask" in value.name else _USUAL_SIZE) for value in counts}
        return advice.promise_ranges(ranges, has_samples=True)  # Samples give no capacity.
    lists = (v for v in behind if v.static_shape is not None and len(v.static_shape) < 2)
    return next((pinned(context, v) for v in sorted(lists, key=lambda v: v.dtype.is_float)), "")


@dataclass
class _Draft:
    """The padded graph. Until it is committed, the module stays as it is."""

    context: Context
    axes: dict[Value, list[str | None]]
    variables: dict[str, Variable]
    domain: Domain

    def __post_init__(self) -> None:
        graph, target = self.context.module.graph, self.context.target
        self.b = Padder(self.domain, target)
        self.driver = Driver(self.context, self.b)
        # Without Where, the padding may be multiplied by zero, which does not remove a NaN.
        lacks_where = bool(target.consumers) and not target.has("Where")
        self.keeps_promises = lacks_where and any(map(self._is_promised, self.axes))
        self.length_inputs = {name: self._length_input(name) for name in self.variables}
        self.lengths = {name: self._length(name) for name in self.variables}
        self.inputs = [self._input(value) for value in graph.inputs]
        self.driver.run(graph)

    def _is_promised(self, value: Value) -> bool:
        """By the user."""
        options = self.context.options
        return bool(
            value.name in options.input_ranges or options.assume_finite or self.context.samples
        )

    def _length_input(self, name: str) -> Value:
        value = Value(TensorType(INT64, (1,)), name)
        promise(value, Range(0, self.variables[name].high, is_whole=True, is_size=True))
        return value

    def _length(self, name: str) -> Expr:
        self.b.origin = Origin("input", "", name)
        return self.b.variable(
            Expr(self.b, self.length_inputs[name]).squeeze(0), self.variables[name]
        )

    def _input(self, old: Value) -> Value:
        b, context = self.b, self.context
        if old not in self.axes:
            self.driver.values[old] = b.whole(Expr(b, old))
            return old
        b.origin, axes = Origin("input", "", old.name), list(zip(self.axes[old], old.shape or ()))
        new = Value(
            TensorType(old.dtype, tuple(self.variables[n].high if n else size for n, size in axes)),
            old.name,
        )
        new.declared = old.declared
        if self.keeps_promises and old.promised and self._is_promised(old):
            promise(new, old.promised)
        given = Expr(b, new)
        x = b.sized(
            given, [self.lengths[n] if n else given.dim(k) for k, (n, _) in enumerate(axes)]
        )
        x.real = old.promised or x.real
        # Proofs rest on what is known of the inputs, and toolchains are careless with NaN.
        if old.dtype.is_real and (old.promised or context.samples or context.target.consumers):
            x = b.filled(x, min(max(0, x.real.low), x.real.high))
        self.driver.values[old] = x
        return new

    def commit(self) -> None:
        module, b = self.context.module, self.b
        graph = module.graph
        results = [self.driver.padded(value) for value in graph.results]
        counted = {}
        for port, x in zip(list(module.outputs), list(results)):
            port.type = x.type if x.value.dtype else port.type
            if port.name not in counted and (axes := self._axes_to_report(x)):
                counted[port.name], b.origin = axes, Origin("output", "", port.name)
                results.append(b.whole(b.vector(*map(x.dim, axes))))
                self._add_length_output(port.name, axes)
        ops = self.driver.ops + b.ops
        for op in graph.ops:
            detach(op)
        for op in ops:
            attach(op)
        graph.ops, graph.inputs = ops, [*self.inputs, *self.length_inputs.values()]
        end_at(graph, [x.value for x in results])
        for x in (*self.driver.values.values(), *b.fills):
            if not x.is_const:
                x.value.extent = tuple(map(self._padded_axis, x.sizes, x.tails))
        inputs = {value.name: names for value, names in self.axes.items()}
        module.padding = Padding(inputs, counted, self._examples(), self.keeps_promises)
        module.padding.store(module.envelope)
        self.context.source_estimate = None
        self._report()

    def _padded_axis(self, size: Expr, tail: Tail) -> PaddedAxis | None:
        """None where the inputs' lengths do not decide it."""
        if size.is_const:
            return None
        table, variables = self.b.tables.of(size.value), self.variables
        if not set(table.variables) <= set(variables.values()):
            return None

        def length(lengths: Mapping[str, int]) -> int:
            return int(table.at({variables[name]: n for name, n in lengths.items()}).data)

        return PaddedAxis(length, None if isinstance(tail, str) else tail)

    def _axes_to_report(self, x: Padded) -> list[int]:
        """Those whose lengths the caller cannot work out, or has asked for."""
        is_asked, given = self.context.options.pad_outputs, set(self.length_inputs.values())
        varying = (axis for axis in range(len(x.sizes)) if x.varies(axis))
        return [axis for axis in varying if is_asked or not sources([x.dim(axis).value]) <= given]

    def _add_length_output(self, name: str, axes: list[int]) -> None:
        module, new = self.context.module, name + LENGTH_SUFFIX
        _require_unused(module, new, f"the length of '{name}'")
        module.outputs.append(Port(new, TensorType(INT64, (len(axes),)), ValueInfoProto()))
        which = f"axis {axes[0]}" if len(axes) == 1 else f"the axes {axes}"
        message = f"the new output '{new}' gives the real length of {which} of '{name}'"
        module.log.add("advice", "padded", message)

    def _examples(self) -> list[dict[str, int]]:
        """Several axes get different shares, so that a mix-up between them shows."""
        found: list[dict[str, int]] = []
        for share in _SHARES:
            wishes = {
                variable: max(round(variable.high * share ** (1 + number / 2)), 1)
                for number, variable in enumerate(self.variables.values())
            }
            if point := self.b.domain.nearest(wishes):
                example = {name: point[variable] for name, variable in self.variables.items()}
                found += [example] * (example not in found)
        return found

    def _report(self) -> None:
        log = self.context.log
        for attempt in self.driver.attempts:
            attempt.report()
        for name, variable in self.variables.items():
            allowed = self.b.domain.values(LengthTable.of(variable))
            message = f"the new input '{name}' takes the real length, {_spelled(allowed)}"
            log.add("advice", "padded", message)
            if allowed[-1] < variable.high or (len(allowed) == 1 < variable.high):
                message = f"the source's shapes admit '{name}' only {_spelled(allowed)}"
                details = ["at another length the source fails, and the output gives rubbish"]
                log.add("assumption", "lengths-limited", message, details=details)
        for value in filter(self._is_promised, self.axes) if self.keeps_promises else ():
            message = (
                "the padding of the {node} must be like its real elements: the target has no Where"
            )
            log.add("assumption", "padding-promised", message, ("input", value.name))


def _spelled(lengths: Array) -> str:
    if len(lengths) == 1:
        return f"at {lengths[0]}"
    steps = set(np.diff(lengths).tolist())
    gaps = "" if steps == {1} else f" in steps of {min(steps)}" if len(steps) == 1 else " with gaps"
    return f"from {lengths[0]} to {lengths[-1]}{gaps}"
