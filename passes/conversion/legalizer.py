"""Finds legal operators for one that is not, depth first, without touching the graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from onnxc.dialects.catalog import history
from onnxc.dialects.onnx.traits import RESHAPES
from onnxc.ir.errors import Decline, MalformedError, require
from onnxc.ir.graph import Op, Value
from onnxc.ir.parameters import Unknown
from onnxc.ir.rewriter import Replacement
from onnxc.ir.schemas import Schema, Trait
from onnxc.passes.rewriting.builder import Builder, has_known_results
from onnxc.passes.rewriting.match import Attempt, Match
from onnxc.passes.rewriting.results import live_ops, result_values
from onnxc.passes.rewriting.rule import Role, Rule, Trigger
from onnxc.passes.rewriting.sharing import Available, attributes_key
from onnxc.passes.rewriting.stepping import carry
from onnxc.support import limits
from onnxc.target.legality import Target

_MAX_DEPTH = 24
_OPERATORS_PER_RULE = 4
"""Building so many operators takes about as long as applying a rule."""
_PATIENCE = 300
"""Rules applied in vain before the search takes a case that was stuck once to be stuck again."""


class Stuck(Decline):
    """No rule makes an operator legal. `declines` holds what each had to say."""

    def __init__(self, op: Op, violation: str | None, declines: list[Decline]) -> None:
        self.violation, self.declines = violation, [each for each in declines if each.reason]
        unproved = next((each for each in declines if each.unproved), None)
        last = unproved or (self.declines[-1] if self.declines else Decline(violation or ""))
        cause = last.reason if isinstance(last, Stuck) else f"{op.kind}, and {last.reason}"
        super().__init__(
            cause,
            shape_of=next((each.shape_of for each in declines if each.shape_of), None),
            value_of=next((each.value_of for each in declines if each.value_of), None),
            unproved=last.unproved,
        )


@dataclass
class Effort:
    """Counts rules as they are applied, so that a search which leads nowhere ends."""

    limit: int = limits.WASTED_RULES
    most: float = math.inf
    """For all of them, in vain or not."""
    spent: int = 0
    kept: int = 0

    def add(self, count: int) -> None:
        self.spent, self.kept = self.spent + count, self.kept + count

    @property
    def wasted(self) -> int:
        return self.spent - self.kept


class Legalizer:
    def __init__(self, attempt: Attempt, available: Available, effort: Effort) -> None:
        self.attempt, self.available = attempt, available
        self._whole = attempt.target
        """While an operator that a consumer folds is replaced, the attempt's lacks that one."""
        self.effort, self.exactness = effort, attempt.context.exactness
        self._active: set[Hashable] = set()
        self._stuck: dict[Hashable, Stuck] = {}
        self.passed_over: Collection[Rule] = ()
        """Rules that are not tried on the outermost operator."""
        self.formulas: list[Rule] = []
        """The decompositions that succeeded, the outermost last."""

    @property
    def target(self) -> Target:
        return self.attempt.target

    def legalize(self, op: Op, only: Role | None = None) -> tuple[Role, Replacement]:
        """The first rule whose whole output can be made legal, and that output. Or raises Stuck."""
        outer, self.attempt.target = self.target, self._whole.of(op)
        try:
            return self._by_the_first_rule(op, only)
        finally:
            self.attempt.target = outer

    def _by_the_first_rule(self, op: Op, only: Role | None) -> tuple[Role, Replacement]:
        attempt, effort = self.attempt, self.effort
        declines: list[Decline] = []
        # Where no NaN or infinity arises, the tests for them need no formula.
        is_exempt = op.is_from_rule or op.kind in ("IsInf", "IsNaN")
        refuser = None if is_exempt else self.target.refuser(op)
        if refuser and not has_known_results(op):
            cause = Decline(f"{refuser} gets the formulas for it wrong too")
            raise Stuck(op, self.target.violation(op), [cause])
        operands = tuple(value and _outline(value) for value in op.inputs)
        for rule, trigger in attempt.context.registry.conversions.candidates(op, self.target):
            # Two rules may emit each other's operator, so neither is entered twice for one case.
            key = rule, op.kind, operands, len(self._active) if trigger.role is Role.STEP else 0
            if key in self._active or len(self._active) > _MAX_DEPTH:
                continue
            if only not in (None, trigger.role) or (rule in self.passed_over and not self._active):
                continue
            if effort.wasted > effort.limit or effort.spent > effort.most:
                declines.append(Decline(f"onnxc gave up after {effort.limit:,} rules led nowhere"))
                break
            self._active.add(key)
            notes, known, kept = len(attempt.notes), self.available.mark(), effort.kept
            effort.add(1)
            try:
                with attempt.trace.trying(rule):
                    replacement = self._apply(rule, trigger, op)
                self.formulas += [rule] * (trigger.role is Role.DECOMPOSE)
                return trigger.role, replacement
            except Decline as decline:
                declines.append(decline.with_traceback(None))
                del attempt.notes[notes:]
                self.available.forget_since(known)
                if effort.kept == kept + 1 and not isinstance(decline, Stuck):
                    effort.spent -= 1  # It saw for itself that this is not its case.
                effort.kept = kept
            finally:
                self._active.remove(key)
        raise Stuck(op, self.target.violation(op), declines)

    def _apply(self, rule: Rule, trigger: Trigger, op: Op) -> Replacement:
        b, readable = Builder.replacing(op), op
        if trigger.versions:
            readable = carry(op, _nearest(op, trigger.versions), b, self.attempt)
        try:
            found = rule.function(Match(readable, b, self.attempt), b)
        except Unknown:
            raise Decline("its sizes or its parameters are known only at run time") from None
        finally:
            self.effort.add(len(b.ops) // _OPERATORS_PER_RULE)
        self.exactness.add(b.ops)
        if isinstance(found, Op):
            return self._with_preparation(found, b)
        values = result_values(op, found, b)
        for old, new in zip(op.outputs, values):
            if new and b.made(new):
                new.replaces = old
        self.exactness.replacing(op, values)
        ops, values = self._legalized(b.ops, values, {})
        if op.promises.separates:
            is_copy = any(values[0] in each.outputs for each in ops)
            require(is_copy, "a copy that the result needs would be folded away")
        return Replacement(ops, values)

    def _with_preparation(self, stepped: Op, b: Builder) -> Replacement:
        if not self.target.accepts(stepped):  # It may need what is known of an input as a constant.
            inputs = [
                v if not v or not v.const or v.is_literal else Value.constant(v.const)
                for v in stepped.inputs
            ]
            stepped = stepped.like(inputs, stepped.outputs)
            if violation := self.target.violation(stepped):
                raise Decline(violation)
        ops, stepped.inputs = self._legalized(b.ops, stepped.inputs, {})
        return Replacement([*ops, stepped], stepped.outputs)

    def _legalized(
        self, built: list[Op], wanted: list[Value | None], renamed: dict[Value, Value]
    ) -> tuple[list[Op], list[Value | None]]:
        """The legal form of what a rule built, and the values that stand for the wanted ones."""
        ops: list[Op] = []
        for op in live_ops(built, wanted):
            op.inputs = [value and renamed.get(value, value) for value in op.inputs]
            for body in op.regions.values():
                with self.available.region():
                    body.ops, body.exit.inputs = self._legalized(
                        body.ops, body.exit.inputs, renamed
                    )
            keys = self.available.keys(op, self.exactness)
            if (values := self.available.find(op, keys)) is None:
                replacement = self._made_legal(op)
                ops += replacement.ops
                self.available.add(keys, values := replacement.values)
            for old, new in zip(op.outputs, values):
                if old and new and new is not old:
                    renamed[old] = new
        return ops, [value and renamed.get(value, value) for value in wanted]

    def _made_legal(self, op: Op) -> Replacement:
        if self._whole.accepts(op) or self._is_bridge(op):
            return Replacement([op], op.outputs)
        if self.effort.wasted > _PATIENCE and (stuck := self._stuck.get(case_of(op))):
            raise stuck
        try:
            with self.attempt.trace.trying(lambda: f"{op!r}: {self.target.violation(op)}"):
                return self.legalize(op)[1]
        except Stuck as stuck:
            self._stuck[case_of(op)] = stuck
            raise
        except MalformedError as error:
            raise Decline(f"{op.kind}, which would be malformed: {error}") from None

    def _is_bridge(self, op: Op) -> bool:
        """It makes a value that the target cannot hold. It dies if its users look through it."""
        if op.kind in RESHAPES:
            before, after = (len(each[0].shape or ()) for each in (op.operands, op.results))
            is_scalar = op.results[0].shape == ()
            is_too_flat = is_scalar and any(c.name == "ranks" for c in self.target.broken(op))
            return is_too_flat or before <= self.target.max_rank < after
        if self.target.is_float_bridge(op):
            return True
        return op.has(Trait.CONSTRUCTS) and not self.target.converts(op.results[0].type)


def case_of(op: Op) -> Hashable:
    """Operators of one case are so much alike that the same rules are likely to fail on both."""
    if op.regions or not op.schema:
        return op
    operands = tuple(
        value and (_outline(value), value.static_shape, value.range, value.op and value.op.kind)
        for value in op.inputs
    )
    return op.schema, attributes_key(op), operands, op.promises


def _outline(value: Value) -> Hashable:
    return value.type.key, value.shape and len(value.shape), value.const is None


def _nearest(op: Op, versions: tuple[int, ...]) -> Schema:
    """The readable version to step to: the next newer one, since those can express more."""
    readable = [schema for schema in history(op.kind) if schema.version in versions]
    return next((schema for schema in readable if schema.version >= op.version), readable[-1])
