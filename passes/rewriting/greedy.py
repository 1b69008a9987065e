"""The greedy driver: it applies patterns to legal operators for as long as one fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from onnxc.ir.bounds import is_within, tighten
from onnxc.ir.errors import Decline, MalformedError, require
from onnxc.ir.graph import Op, Value
from onnxc.ir.rewriter import Replacement, remove_dead_code, rewrite, set_inputs
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.match import Attempt, Match
from onnxc.passes.rewriting.results import live_ops, result_values
from onnxc.passes.rewriting.rule import Rule
from onnxc.passes.rewriting.rule_set import RuleSet
from onnxc.passes.rewriting.sharing import Available, Constants
from onnxc.passes.rewriting.stepping import carry
from onnxc.passes.rewriting.trace import Trace


def apply_greedily(context: Context, patterns: RuleSet, selects: Callable[[Op], bool]) -> None:
    """Rewrites the selected operators, merges what is computed twice, and drops dead code."""
    rewrite(context.module.graph, _Greedy(context, patterns, selects).visit, again=True)
    remove_dead_code(context.module.graph)


class _Greedy:
    def __init__(self, context: Context, patterns: RuleSet, selects: Callable[[Op], bool]) -> None:
        self.context, self.patterns, self.selects = context, patterns, selects
        self.available, self.constants = Available(), Constants()

    def visit(self, op: Op) -> Replacement | None:
        for region in op.regions.values():
            with self.available.region():
                rewrite(region, self.visit, again=True)
        if self.selects(op) and (replacement := self._rewritten(op)):
            return replacement
        if (inputs := [value and self.constants.shared(value) for value in op.inputs]) != op.inputs:
            set_inputs(op, inputs)
        keys = self.available.keys(op)
        if (earlier := self.available.find(op, keys)) is None:
            self.available.add(keys, op.outputs)
        elif op.is_from_rule and self._inherit_bounds(op, earlier):
            return Replacement([], earlier)
        return None

    def _rewritten(self, op: Op) -> Replacement | None:
        """The result of the first pattern that fits, and whose operators are all legal."""
        context = self.context
        if not (candidates := self.patterns.candidates(op, context.target)):
            return None
        trace = Trace(lambda: f"{op!r} is legal, and may be simplified")
        attempt = Attempt(context, context.preferred, op, trace)
        replacement = None
        for rule, _ in candidates:
            with suppress(Decline, MalformedError), trace.trying(rule):
                replacement = self._apply(rule, op, attempt)
                break
        if replacement or not op.is_from_rule:
            context.record(op, trace)
        return replacement

    def _apply(self, rule: Rule, op: Op, attempt: Attempt) -> Replacement:
        b = Builder.replacing(op)
        values = result_values(op, rule.function(Match(op, b, attempt), b), b)
        built = live_ops(b.ops, [value for value in values if value])
        ops = [each for new in built for each in _at_the_target(new, attempt)]
        require(self._inherit_bounds(op, values), "its users rely on bounds that would be lost")
        return Replacement(ops, values)

    def _inherit_bounds(self, op: Op, values: Sequence[Value | None]) -> bool:
        """Keeps the bounds that rules promised, since a user may be legal only by them."""
        for old, new in zip(op.outputs, values):
            if old and new and new.const is None and not is_within(new, old.bounds):
                if self.available.is_nested:  # A promise inside a branch holds only if it runs.
                    return False
                tighten(new, old.bounds)
        return True


def _at_the_target(op: Op, attempt: Attempt) -> list[Op]:
    """The operator at the target's version. Declines if it would need more than that step."""
    target, b = attempt.target, Builder.replacing(op)
    if goal := target.schema(op.kind):
        op = carry(op, goal, b, attempt)
    if violation := target.violation(op):
        raise Decline(str(violation))
    prepared = live_ops(b.ops, op.operands)
    return [*(each for new in prepared for each in _at_the_target(new, attempt)), op]
