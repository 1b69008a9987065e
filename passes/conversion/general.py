"""The rules that are tried on every operator, before those that name it."""

from __future__ import annotations

from onnxc.ir.graph import Op
from onnxc.passes.conversion.type_conversion import TypeConversion
from onnxc.passes.conversion.widening import widened
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.expr import Expr
from onnxc.passes.rewriting.match import Match
from onnxc.passes.rewriting.rule import (
    FOLDING,
    NARROWING,
    STEPPING,
    WIDENING,
    Role,
    Trigger,
    has_known_results,
    rule,
)
from onnxc.passes.rewriting.stepping import carry
from onnxc.target.legality import Target


def _has_unwanted_types(op: Op, target: Target) -> bool:
    return op.schema is not None and bool(target.without_types)


def _has_some_version(op: Op, target: Target) -> bool:
    return op.schema is not None and target.schema(op.kind) is not None


@rule(Trigger(Role.FOLD, guard=has_known_results), priority=FOLDING)
def fold(op: Match, b: Builder) -> list[Expr | None]:
    return op.constants()


@rule(Trigger(Role.NARROW, guard=_has_unwanted_types), priority=NARROWING)
def narrow(op: Match, b: Builder) -> list[Expr | None]:
    return TypeConversion.removing(op.target.without_types).operator(op)


@rule(Trigger(Role.STEP, guard=_has_some_version), priority=STEPPING)
def step(op: Match, b: Builder) -> Op:
    """Unlike a formula, it gives an operator, which keeps the outputs and the node's name."""
    goal = op.target.schema(op.kind)
    assert goal
    return carry(op.raw, goal, b, op.attempt)


@rule(Trigger(Role.WIDEN, guard=_has_some_version), priority=WIDENING)
def widen(op: Match, b: Builder) -> list[Expr | None]:
    return widened(Match(step.function(op, b), b, op.attempt), b)
