"""Finds legal operators for one that is not, depth first, without touching the graph."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from onnxc.ir.builder import Builder
from onnxc.ir.errors import Decline, MalformedError
from onnxc.ir.expr import Expr
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.inference.bounds import tighten
from onnxc.ir.rewriter import Replacement
from onnxc.ir.schemas import Schema, history
from onnxc.ir.types import meet
from onnxc.passes.conversion.match import Attempt, Match
from onnxc.passes.conversion.narrowing import narrowed
from onnxc.passes.conversion.registry import DECOMPOSITIONS, DETOURS, Decomposition
from onnxc.passes.conversion.stepping import carry
from onnxc.passes.conversion.widening import widened
from onnxc.passes.sharing import Available

FOLD, NARROW, STEP, WIDEN = "fold", "narrow", "step", "widen"
Rule: TypeAlias = str | Decomposition

_MAX_DEPTH = 24
_BRIDGES = ("Cast", "Optional", "SequenceConstruct", "SequenceEmpty", "SplitToSequence")


class Stuck(Decline):
    """No rule makes an operator legal. `declines` holds what each had to say."""

    def __init__(self, op: Op, objection: str, declines: list[Decline]) -> None:
        self.objection, self.declines = objection, [each for each in declines if each.reason]
        last = self.declines[-1] if self.declines else Decline(objection)
        cause = last.reason if isinstance(last, Stuck) else f"{op.kind}, and {last.reason}"
        super().__init__(
            cause,
            shape_of=next((each.shape_of for each in declines if each.shape_of), None),
            value_of=next((each.value_of for each in declines if each.value_of), None),
        )


class Legalizer:
    def __init__(self, attempt: Attempt, available: Available) -> None:
        self.attempt, self.target, self.available = attempt, attempt.target, available
        self._active: set[Hashable] = set()

    def legalize(self, op: Op, rules: Sequence[Rule] = ()) -> tuple[Rule, Replacement]:
        """The first rule whose whole output can be made legal, and that output. Or raises Stuck."""
        declines: list[Decline] = []
        operands = tuple(value and _outline(value) for value in op.inputs)
        for rule in rules or self._rules(op):
            # Two rules may emit each other's operator, so neither is entered twice for one case.
            key = rule, op.kind, operands, len(self._active) if rule == STEP else 0
            if key in self._active or len(self._active) > _MAX_DEPTH:
                continue
            self._active.add(key)
            notes, known = len(self.attempt.notes), self.available.mark()
            try:
                return rule, self._apply(rule, op)
            except Decline as decline:
                declines.append(decline.with_traceback(None))
                del self.attempt.notes[notes:]
                self.available.forget_since(known)
            finally:
                self._active.remove(key)
        raise Stuck(op, self.target.objection(op) or "", declines)

    def _rules(self, op: Op) -> Iterator[Rule]:
        if all(value.const is not None for value in op.results):
            yield FOLD
        if op.schema and self.target.without_types:
            yield NARROW
        if op.schema and self.target.schema(op.kind):
            yield from (STEP, WIDEN)
            yield from filter(None, map(DETOURS.get, self.target.avoided_features(op)))
        if op.schema:
            yield from DECOMPOSITIONS.get(op.kind, ())

    def _apply(self, rule: Rule, op: Op) -> Replacement:
        if rule == FOLD:
            return Replacement.folding(op)
        b = Builder(op.origin)
        if isinstance(rule, Decomposition):
            readable = carry(op, _nearest(op, rule.versions), b, self.attempt)
            found = rule.formula(Match(readable, b, self.attempt), b)
            results = [found] if isinstance(found, Expr) else found
        elif rule == NARROW:
            results = narrowed(Match(op, b, self.attempt), b)
        else:
            goal = self.target.schema(op.kind)
            assert goal
            stepped = carry(op, goal, b, self.attempt)
            if rule == STEP:
                return self._with_preparation(stepped, b)
            results = widened(Match(stepped, b, self.attempt), b)

        values = _outputs(op, results, b)
        wanted = [new for new in values if new]
        ops, renamed = self._legalized(b.ops, wanted, {})
        return Replacement(ops, [new and renamed.get(new, new) for new in values])

    def _with_preparation(self, stepped: Op, b: Builder) -> Replacement:
        if not self.target.accepts(stepped):  # It may need what is known of an input as a constant.
            inputs = [
                v if not v or not v.const or v.is_literal else Value.constant(v.const)
                for v in stepped.inputs
            ]
            stepped = copy.copy(stepped)
            stepped.inputs = inputs
            if objection := self.target.objection(stepped):
                raise Decline(objection)
        ops, renamed = self._legalized(b.ops, stepped.operands, {})
        stepped.inputs = [value and renamed.get(value, value) for value in stepped.inputs]
        return Replacement([*ops, stepped], stepped.outputs)

    def _legalized(
        self, built: list[Op], wanted: list[Value], renamed: dict[Value, Value]
    ) -> tuple[list[Op], dict[Value, Value]]:
        """The legal form of what a rule built, and the values that took the place of others."""
        ops: list[Op] = []
        for op in _live(built, wanted):
            op.inputs = [value and renamed.get(value, value) for value in op.inputs]
            for region in op.regions.values():
                self._legalize_region(region, renamed)
            keys = self.available.keys(op)
            if (values := self.available.find(op, keys)) is None:
                replacement = self._made_legal(op)
                ops += replacement.ops
                self.available.add(keys, values := replacement.values)
            for old, new in zip(op.outputs, values):
                if old and new and new is not old:
                    renamed[old] = new
        return ops, renamed

    def _made_legal(self, op: Op) -> Replacement:
        if self.target.accepts(op) or self._is_bridge(op):
            return Replacement([op], op.outputs)
        try:
            return self.legalize(op)[1]
        except MalformedError as error:
            raise Decline(f"{op.kind}, which would be malformed: {error}") from None

    def _legalize_region(self, region: Region, renamed: dict[Value, Value]) -> None:
        with self.available.region():
            region.ops, _ = self._legalized(region.ops, region.results, renamed)
        region.exit.inputs = [renamed.get(value, value) for value in region.results]

    def _is_bridge(self, op: Op) -> bool:
        """It makes a value that the target cannot hold. It dies if its users look through it."""
        return op.kind in _BRIDGES and not self.target.holds(op.results[0].type)


def _outline(value: Value) -> Hashable:
    return value.type.key, value.shape and len(value.shape), value.const is None


def _nearest(op: Op, versions: tuple[int, ...]) -> Schema:
    """The readable version to step to: the next newer one, since those can express more."""
    if not versions and op.schema:
        return op.schema
    readable = [schema for schema in history(op.kind) if schema.version in versions]
    if not readable:
        raise Decline
    return next((schema for schema in readable if schema.version >= op.version), readable[-1])


def _outputs(op: Op, results: Sequence[Expr | None], b: Builder) -> list[Value | None]:
    """A rule's results, which inherit what was known of the outputs that they replace."""
    values: list[Value | None] = []
    for index, old in enumerate(op.outputs):
        result = results[index] if index < len(results) else None
        if old is None:
            values.append(None)
            continue
        assert result is not None, f"a rule for {op!r} left out output {index}"
        new = result.value
        assert new.dtype is old.dtype or not (new.dtype and old.dtype), (
            f"{op!r}: {old} became {new}"
        )
        if b.made(new):
            new.type = meet(old.type, new.type)
            new.elements = old.elements or new.elements
            tighten(new, old.bounds)
        values.append(new)
    return values


def _live(ops: list[Op], wanted: list[Value]) -> list[Op]:
    """The operators that the wanted values need. A rule may freely build more."""
    needed, live = set(wanted), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            live.append(op)
            for each in op.walk() if op.regions else (op,):
                needed.update(each.operands)
    return live[::-1]
