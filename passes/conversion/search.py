"""Looks for the best replacement of one operator, and settles for less only if there is none."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from onnxc import limits
from onnxc.ir.graph import Op
from onnxc.ir.rewriter import Replacement
from onnxc.passes.conversion.legalizer import Effort, Legalizer, Stuck
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.match import Attempt
from onnxc.passes.rewriting.rule import Role
from onnxc.passes.rewriting.sharing import Available
from onnxc.passes.rewriting.trace import Trace
from onnxc.target.legality import Target


@dataclass
class Search:
    context: Context
    target: Target
    preferred: Target
    available: Available = field(default_factory=Available)
    trace: Trace = field(default_factory=lambda: Trace(str))
    limit: int = limits.WASTED_RULES
    gave_up: bool = False

    def replacement(self, op: Op, needs_kernel: bool) -> tuple[Attempt, Role, Replacement]:
        """That of the first attempt that succeeds. Raises the last one's Stuck if none does."""
        failure: Stuck | None = None
        for attempt, only in self._attempts(op, needs_kernel):
            effort = Effort(self.limit)
            try:
                with self.trace.trying(partial(self._title, attempt, only)):
                    return attempt, *Legalizer(attempt, self.available, effort).legalize(op, only)
            except Stuck as stuck:
                failure, self.gave_up = stuck, self.gave_up or effort.wasted > effort.limit
        assert failure
        raise failure

    def _attempts(self, op: Op, needs_kernel: bool) -> Iterator[tuple[Attempt, Role | None]]:
        def attempt(target: Target, exact: bool = True) -> Attempt:
            return Attempt(self.context, target, op, self.trace, exact)

        target, preferred = self.target, self.preferred
        if (
            op.schema
            and not needs_kernel
            and target.schema(op.kind)
            and not preferred.has_kernel(op)
        ):
            yield attempt(target), Role.STEP  # It has no kernel to lose, so keep it whole.
        for each in dict.fromkeys((preferred, target)):
            yield (exact := attempt(each)), None
            if exact.met_inexact_rule:
                yield attempt(each, exact=False), None

    def _title(self, attempt: Attempt, only: Role | None) -> str:
        if only:
            return "attempt: only another version"
        quality = "an exact result" if attempt.exact else "an approximation or an assumption"
        kernels = " that onnxruntime has kernels for" * (attempt.target is not self.target)
        return f"attempt: {quality}{kernels}"
