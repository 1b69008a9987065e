"""What every pass is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from onnxc.diagnostics import Log
from onnxc.ir.graph import Module, Op, Value
from onnxc.options import Options
from onnxc.passes.rewriting.rule_set import RuleSet
from onnxc.passes.rewriting.trace import Trace
from onnxc.target.choosing import fixes_shapes, preferred_part
from onnxc.target.legality import Target

Measure: TypeAlias = Callable[[Module, Target], Mapping[Value, float]]
"""Runs a legal module, and gives the largest size that each float of its main graph reached."""


@dataclass(eq=False)
class Context:
    module: Module
    options: Options
    target: Target
    rules: RuleSet
    """Those of conversion. The greedy driver takes its version steps from them too."""
    watched: str | None = None
    """The source node whose fate is to be explained."""
    measure: Measure | None = None
    """Is there if the user gave inputs on which to measure the ranges of values."""
    explanation: list[str] = field(default_factory=list)

    @property
    def log(self) -> Log:
        return self.module.log

    @cached_property
    def preferred(self) -> Target:
        """The part of the target in which rules try to stay."""
        return preferred_part(self.target)

    @cached_property
    def fixes_shapes(self) -> bool:
        """Then shape arithmetic is folded, and an If on a known condition is inlined."""
        return fixes_shapes(self.options, self.target.consumers)

    def is_watching(self, op: Op) -> bool:
        return self.watched is not None and self.watched in (op.origin.name, op.origin.first_output)

    def record(self, op: Op, trace: Trace) -> None:
        """A driver has finished with an operator."""
        if self.is_watching(op):
            self.explanation += trace.root.lines()
