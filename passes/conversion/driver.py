"""Walks a module, replaces each illegal operator, and reports those that it cannot replace."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Module, Op, Region, Value
from onnxc.ir.inference import infer_leniently
from onnxc.ir.inference.control_flow import known_branch
from onnxc.ir.rewriter import Replacement, remove_dead_code, rewrite
from onnxc.ir.types import element_dtype
from onnxc.ir.verifier import type_fault
from onnxc.passes.conversion.blockers import report_blockers
from onnxc.passes.conversion.legalizer import STEP, Legalizer, Rule, Stuck
from onnxc.passes.conversion.match import Attempt
from onnxc.passes.conversion.registry import load_rules
from onnxc.passes.sharing import Available
from onnxc.target import Target


def convert(
    module: Module, target: Target, selects: Callable[[Op], bool] | None = None, final: bool = True
) -> None:
    """Makes the selected operators legal, by default all. If `final`, the rest are blockers."""
    load_rules()
    remove_dead_code(module.graph)
    driver = _Driver(module, target, selects)
    rewrite(module.graph, driver.visit)
    remove_dead_code(module.graph)
    if final:
        selected = filter(selects, module.graph.walk())
        illegal = [op for op in selected if not (target.accepts(op) or driver.is_invalid(op))]
        report_blockers(module, target, illegal, driver.failures, _can_legalize)


class _Driver:
    def __init__(self, module: Module, target: Target, selects: Callable[[Op], bool] | None):
        self.log, self.target, self.selects = module.log, target, selects
        self.failures: dict[Op, Stuck | MalformedError] = {}
        self.source_opset = module.opsets.get("", 0)
        self.malformed = module.malformed
        self.stale: set[Op] = set()
        self.available = Available()

    def is_invalid(self, op: Op) -> bool:
        """The model is at fault, and an earlier pass has said so."""
        return op in self.malformed or type_fault(op) is not None

    def visit(self, op: Op) -> Replacement | None:
        if op in self.stale:
            before = [_knowledge(value) for value in op.results]
            infer_leniently(op)
            self._spread(op.results, op.results, before)
        replacement = self._visit_regions(op) or self._replace(op)
        if replacement or self.target.accepts(op):
            keys = self.available.keys(op)
            if self.available.find(op, keys) is None:
                self.available.add(keys, replacement.values if replacement else op.outputs)
        if replacement:
            pairs = [(old, new) for old, new in zip(op.outputs, replacement.values) if old and new]
            olds, news = [old for old, _ in pairs], [new for _, new in pairs]
            self._spread(olds, news, [_knowledge(old) for old in olds])
        return replacement

    def _spread(self, olds: list[Value], news: list[Value], before: list[object]) -> None:
        """Where a result turns out better known than inference had it, its users may be too."""
        for old, new, known in zip(olds, news, before):
            if _knowledge(new) != known:
                self.stale.update(old.uses)

    def _visit_regions(self, op: Op) -> Replacement | None:
        branch = known_branch(op) if op.regions and self.selects is None else None
        if branch and (self.target.folds_shapes or not _is_legal(op, self.target)):
            rewrite(branch, self.visit)
            self.log.add(
                "rewrite", "inline", "inlined the branch that {node} takes", op.origin.node
            )
            return Replacement(branch.ops, branch.results)
        for region in op.regions.values():
            with self.available.region():
                rewrite(region, self.visit)
        return None

    def _replace(self, op: Op) -> Replacement | None:
        if (self.selects and not self.selects(op)) or self.is_invalid(op):
            return None
        needs_kernel = op.synthetic or op.repaired or self._may_run_as_function(op)
        if (self.target.preferred if needs_kernel else self.target).accepts(op):
            return None
        _drop_unused_outputs(op)
        known = self.available.mark()
        is_copy = op.kind == "Identity" and op.synthetic  # It exists so as not to be shared.
        available = Available() if is_copy else self.available
        try:
            attempt, rule, replacement = _legalize(op, self.target, available, needs_kernel)
        except (Stuck, MalformedError) as failure:
            self.available.forget_since(known)
            self.failures[op] = failure.with_traceback(None)
            return None
        for kind, code, message in dict.fromkeys(attempt.notes):
            self.log.add(kind, code, message, op.origin.node)
        self._report(op, rule)
        return replacement

    def _may_run_as_function(self, op: Op) -> bool:
        """Without a kernel, onnxruntime inlines a function body, which fits only some opsets."""
        since = op.schema.function_since if op.schema else None
        return since is not None and since <= self.source_opset != self.target.opset

    def _report(self, op: Op, rule: Rule) -> None:
        code = rule if isinstance(rule, str) else "decompose"
        if not op.synthetic:
            message = _REWRITES[code].replace("{goal}", repr(self.target.schema(op.kind)))
            self.log.add("rewrite", code, message, op.origin.node)
        if code == STEP and not all(element_dtype(value.type) for value in op.operands):
            message = "{node} has an operand of unknown type, which is assumed to fit the target"
            self.log.add("assumption", "unknown-type", message, op.origin.node)


_REWRITES = {
    "decompose": "expressed {node} with other operators",
    "fold": "folded {node} into a constant",
    "narrow": "removed an unwanted element type from {node}",
    "step": "converted {node} to {goal}",
    "widen": "computed {node} in another element type",
}


def _legalize(
    op: Op, target: Target, available: Available, needs_kernel: bool
) -> tuple[Attempt, Rule, Replacement]:
    """Tries for an exact result that onnxruntime runs, and gives up one wish after the other."""
    failure: Stuck | None = None
    for attempt, rules in _attempts(op, target, needs_kernel):
        try:
            return attempt, *Legalizer(attempt, available).legalize(op, rules)
        except Stuck as stuck:
            failure = stuck
    assert failure
    raise failure


def _attempts(op: Op, target: Target, needs_kernel: bool) -> Iterator[tuple[Attempt, list[Rule]]]:
    preferred = target.preferred
    if op.schema and not needs_kernel and target.schema(op.kind) and not preferred.has_kernel(op):
        yield Attempt(target, op, exact=True), [STEP]  # It has no kernel to lose, so keep it whole.
    for each in dict.fromkeys((preferred, target)):
        yield (attempt := Attempt(each, op, exact=True)), []
        if attempt.met_inexact_rule:
            yield Attempt(each, op, exact=False), []


def _can_legalize(op: Op, target: Target) -> bool:
    with suppress(Stuck, MalformedError):
        return target.accepts(op) or bool(_legalize(op, target, Available(), needs_kernel=False))
    return False


def _is_legal(op: Op, target: Target) -> bool:
    regions: list[Region] = list(op.regions.values())
    return target.accepts(op) and all(target.accepts(o) for r in regions for o in r.walk())


def _knowledge(value: Value) -> object:
    sizes = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
    return value.type.key, value.shape is None, sizes, value.const is None


def _drop_unused_outputs(op: Op) -> None:
    """An optional output that nobody reads should not stand in the way of an older version."""
    if op.schema is None or op.kind == "BatchNormalization":  # There, their count selects training.
        return
    for index, value in enumerate(op.outputs):
        if value and not value.uses and op.schema.output(index).optional:
            op.outputs[index] = None
    while op.outputs[-1] is None:
        op.outputs.pop()
