"""Builds the padded form of a graph beside the source, one operator after the other."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from onnxc.dialects.catalog import history
from onnxc.dialects.onnx.opsets import NEWEST_OPSET, release_of
from onnxc.ir.dtypes import INT32, INT64, STRING
from onnxc.ir.errors import Decline, MalformedError, require
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.inference import infer, reset
from onnxc.ir.parameters import Unknown
from onnxc.ir.range_analysis import range_of
from onnxc.ir.rewriter import drop_unused_outputs, free_values, sources
from onnxc.ir.schemas import Schema, Trait
from onnxc.ir.types import OPEN, TensorType
from onnxc.passes.padding.lengths import Hopeless
from onnxc.passes.padding.padder import Padded, Padder
from onnxc.passes.padding.rule import PaddedMatch
from onnxc.passes.rewriting import Builder, Expr, Match
from onnxc.passes.rewriting.builder import has_known_results
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.match import Attempt
from onnxc.passes.rewriting.results import live_ops
from onnxc.passes.rewriting.rule import Rule
from onnxc.passes.rewriting.stepping import carry
from onnxc.passes.rewriting.trace import Trace
from onnxc.target.legality import Target

_SIZED_BY_OPERANDS = {"CenterCropPad", "OneHot", "Range", "Resize", "Split", "Tile", "TopK"}
_WORTH_KEEPING = re.compile(
    r"Normalization|Gelu|MatMul|QLinear(Add|Mul|LeakyRelu|Sigmoid|Softmax)|Fused|Global|Classifier"
    r"|Regressor|TreeEnsemble|^(Einsum|LRN|Split|Tile|Trilu)$"
)
"""Their kernels are much faster than their formulas, and fail on no number."""
_MOST_FAILURES = 200
"""Of formulas, for one source operator."""


class Driver:
    def __init__(self, context: Context, b: Padder) -> None:
        self.context, self.b = context, b
        self.values: dict[Value, Padded] = {}
        """The padded form of each value of the source, and of the formulas that stand for it."""
        self.ops: list[Op] = []
        self.attempts: list[Attempt] = []
        self.failures: dict[Op, Decline] = {}
        opsets = {**context.target.opsets, "": NEWEST_OPSET}
        self._anything = Target(opsets, release_of(NEWEST_OPSET)[0])
        self._active: set[Hashable] = set()
        self._failed = 0

    def run(self, graph: Region) -> None:
        """An operator that only follows from one that failed is passed over."""
        for op in graph.ops:
            drop_unused_outputs(op)
            if all(v in self.values or v.const for v in free_values([op])):
                self.b.origin, self._failed = op.origin, 0
                trace = Trace(partial("{!r} is given fixed shapes".format, op))
                self.attempts.append(Attempt(self.context, self.context.target, op, trace))
                try:
                    self._visit(op)
                except Decline as failure:
                    self.failures[op] = failure
            self.ops += self.b.ops
            self.b.ops = []

    def padded(self, value: Value) -> Padded:
        if value not in self.values:
            assert value.const
            literal = value if value.is_literal else Value.constant(value.const, value.name)
            self.values[value] = self.b.whole(Expr(self.b, literal))
        return self.values[value]

    @property
    def _attempt(self) -> Attempt:
        return self.attempts[-1]

    def _inlined(self, region: Region, arguments: Sequence[Padded]) -> list[Padded]:
        self.values.update(zip(region.inputs, arguments, strict=True))
        outer = self.b.origin
        try:
            for op in region.ops:
                self.b.origin = op.origin
                self._visit_part(op, f"{op.origin.node[0]} '{op.origin.node[1]}' in its body")
        finally:
            self.b.origin = outer
        return [self.padded(value) for value in region.results]

    def _visit_part(self, op: Op, what: str) -> None:
        try:
            self._visit(op)
        except Hopeless:
            raise
        except Decline as decline:
            raise Decline(f"for {what}, {decline.reason}", value_of=decline.value_of) from None

    def _visit(self, op: Op) -> None:
        if has_known_results(op):
            return
        start = len(self.b.ops)
        results = self._untouched(op) or self._rewritten(op)
        new = {value for each in self.b.ops[start:] for value in each.results}
        for old, result in zip(op.outputs, results):
            if old is not None:
                self.values[old] = self._in_place_of(old, result, result.value in new)

    def _in_place_of(self, old: Value, result: Padded, is_new: bool) -> Padded:
        """It inherits the name, and what is known of the real elements."""
        result, value = result.like(result), result.value
        result.real &= range_of(old)
        if is_new:
            value.name = old.name or value.name
            if not result.varies():
                value.declared = old.declared
                self.b.note_range(result, result.real)
            if (new := value.op) and old.op and new.kind == old.op.kind:
                new.maker, new.promises = old.op.maker, old.op.promises
                if len(new.outputs) == len(old.op.outputs):
                    new.outputs = [was and now for was, now in zip(old.op.outputs, new.outputs)]
        return result

    def _untouched(self, op: Op) -> list[Padded] | None:
        """The operator as it is, if it reads no padding and has fixed shapes."""
        read = {value: self.padded(value) for value in free_values([op])}
        if op.has(Trait.READS_SHAPE) or any(x.varies() for x in read.values()):
            return None
        if op.has(Trait.SHAPED_BY_DATA) or op.kind in _SIZED_BY_OPERANDS:
            parameters = op.operands[op.kind not in ("ConstantOfShape", "Range") :]
            if any(v.dtype is INT64 and not read[v].is_const for v in parameters):
                return None  # Other programs do not see that the shape is fixed all the same.
        return self._as_it_is(op, read)

    def _as_it_is(self, op: Op, read: dict[Value, Padded]) -> list[Padded] | None:
        start = len(self.b.ops)
        try:
            copies = self.b.again(op, {old: x.value for old, x in read.items()})
        except MalformedError:
            copies = []
        made = [v for new in self.b.ops[start:] for each in new.walk() for v in each.results]
        if not copies or any(
            isinstance(v.type, TensorType) and v.static_shape is None for v in made
        ):
            del self.b.ops[start:]
            return None
        results: dict[Value | None, Value] = dict(zip(op.results, copies))
        return [self.b.whole(Expr(self.b, results.get(v, copies[0]))) for v in op.outputs]

    def _rewritten(self, op: Op) -> list[Padded]:
        """By the first rule of padding that applies, or else by the first formula."""
        attempt, declines = self._attempt, list[Decline]()
        require(op.schema, "onnxc does not know the operator, nor the shapes of its results")
        for rule, way in self._ways(op):
            notes = len(attempt.notes)
            try:
                with attempt.trace.trying(rule):
                    return way()
            except Hopeless:
                raise
            except Decline as decline:
                declines.append(decline)
            except MalformedError as error:
                declines.append(Decline(f"at the capacity it would be malformed: {error}"))
            except Unknown:
                declines.append(Decline("its sizes or its parameters are known only at run time"))
            del attempt.notes[notes:]
        untreated = Decline("onnxc has no exact form of it with fixed shapes")
        raise next((each for each in declines if each.reason), untreated)

    def _ways(self, op: Op) -> Iterator[tuple[Rule, Callable[[], list[Padded]]]]:
        registry, attempt = self.context.registry, self._attempt
        for rule, trigger in registry.padding.formulas(op.kind):
            versions = [each for each in history(op.kind) if each.version >= trigger.versions[0]]
            yield rule, partial(self._by_rule, rule, op, versions)
        formulas = sorted(registry.conversions.formulas(op.kind), key=lambda f: -f.rule.priority)
        symbolic = self._on_stand_ins(op)
        for is_exact in (True, False):
            own = Attempt(self.context, self._anything, attempt.source, attempt.trace, is_exact)
            for rule, trigger in formulas:
                versions = [each for each in history(op.kind) if each.version in trigger.versions]
                yield rule, partial(self._by_formula, rule, op, symbolic, versions, own)
            if not own.met_inexact_rule:
                return

    def _by_rule(self, rule: Rule, op: Op, versions: list[Schema]) -> list[Padded]:
        if op.schema not in versions:
            b = Builder.replacing(op)
            op = carry(self._on_stand_ins(op), versions[0], b, self._attempt)
            self._visit_formula(b, op.operands)
        operands = [None if value is None else self.padded(value) for value in op.inputs]
        found = rule.function(
            PaddedMatch(op, self.b, self._attempt, operands, self._inlined), self.b
        )
        return [found] if isinstance(found, Padded) else list(found)

    def _by_formula(
        self, rule: Rule, op: Op, readable: Op, versions: list[Schema], attempt: Attempt
    ) -> list[Padded]:
        """The formula is built for symbolic shapes, and each of its operators is then padded."""
        key, b, attempt.notes = (rule, op if op.regions else op.kind), Builder.replacing(op), []
        require(key not in self._active and self._failed < _MOST_FAILURES)
        if versions:
            goal = next((each for each in versions if each.version >= op.version), versions[-1])
            readable = carry(readable, goal, b, attempt)
        found = rule.function(Match(readable, b, attempt), b)
        if self.context.target.has(op.kind):  # Otherwise the conversion would approximate it too.
            is_exact = all(kind != "approximation" for kind, _, _ in attempt.notes)
            require(is_exact, "it has no rule for padding, and its formula is not exact")
        given = [found] if isinstance(found, Expr) else found
        wanted = [x.value if old else given[0].value for old, x in zip(op.outputs, given)]
        self._active.add(key)
        try:
            self._visit_formula(b, wanted)
        except Decline:
            self._failed += 1
            raise
        finally:
            self._active.remove(key)
        results = [self.padded(value) for value in wanted]
        self._attempt.notes += attempt.notes
        return (None if attempt.notes else self._kept_whole(op, results)) or results

    def _visit_formula(self, b: Builder, wanted: Sequence[Value]) -> None:
        for op in live_ops(b.ops, wanted):
            self._visit_part(op, f"the {op.kind} of its formula")

    def _on_stand_ins(self, op: Op) -> Op:
        """The operator on symbolic operands, of which all is known that padding has found."""

        def stand_in(value: Value) -> Value:
            x = self.padded(value)
            if x.is_const and not x.varies():
                self.values[x.value] = x
                return x.value
            shape = tuple(size.elements[0] for size in x.sizes)
            new = Value(TensorType(x.dtype, shape) if x.value.dtype else x.type)
            new.range = x.real if x.value.dtype.is_real else None
            new.elements = None if x.varies() else x.value.elements
            self.values[new] = x
            return new

        made = {value: stand_in(value) for value in op.operands}
        copy = op.like([v and made[v] for v in op.inputs], [v and Value() for v in op.outputs])
        if op.regions:  # Inference would change them.
            reset(copy, [value.type if value else OPEN for value in op.outputs])
        else:
            infer(copy)
        return copy

    def _kept_whole(self, op: Op, results: list[Padded]) -> list[Padded] | None:
        """If its formula had no use for the lengths, the operator itself has none either.

        Both then compute the same at full length, and that is all that they ever compute.
        """
        read = {value: self.padded(value) for value in op.operands}
        padded = [x for x in read.values() if x.varies()]
        if not _WORTH_KEEPING.search(op.kind):
            return None
        if sources((y.value for y in results), given=(x.value for x in read.values())):
            return None
        if _may_object(list(read.values()), results):
            return None
        lengths = [size for x in padded for size in x.sizes]
        if not self.b.are_reached_together(lengths, [n for x in padded for n in x.lengths]):
            return None
        own = self._as_it_is(op, read)
        pairs = [(x, y) for old, x, y in zip(op.outputs, own or (), results) if old]
        if not own or any(x.shape != y.shape for x, y in pairs):
            return None
        return [Padded(x, y.sizes) if old else x for old, x, y in zip(op.outputs, own, results)]


def _may_object(operands: list[Padded], results: list[Padded]) -> bool:
    """A kernel checks more than a formula does: its indices, and that shapes fit exactly.

    A formula may read only a part of an operand, or broadcast an axis of length 1.
    """
    first, *others = operands
    kept = {size.value for y in results for size in y.sizes}
    if any(x.varies() and x.dtype in (INT32, INT64, STRING) for x in operands):
        return True
    if not all(size.is_const or size.value in kept for x in operands for size in x.sizes):
        return True
    ones = {n - x.rank for x in others for n, length in enumerate(x.shape) if length == 1}
    if any(-y.rank <= axis and y.varies(axis) for y in results for axis in ones):
        return True
    has_one = any(x.shape == (1,) and x.dtype.is_float for x in others)
    return has_one and first.rank > 0 and first.varies(min(first.rank - 1, 1), -1)
