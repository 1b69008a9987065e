"""input-values: folds what follows from the inputs that the user made constant."""

from __future__ import annotations

from onnxc.dialects.onnx.control_flow import known_branch
from onnxc.ir.graph import Op, Value
from onnxc.ir.rewriter import Replacement, remove_dead_code, rewrite
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.results import INLINED


def fold_decided(context: Context) -> None:
    graph, pinned = context.module.graph, set(context.module.pinned.values())
    decided: set[Value] = set()

    def visit(op: Op) -> Replacement | None:
        if any(value in decided or value.const in pinned for value in op.operands):
            if branch := known_branch(op):
                context.log.add("rewrite", "inline", INLINED, op.origin.node)
                return Replacement(branch.ops, branch.results)
            if all(value.const for value in op.results):
                constants = [v and v.const and Value.constant(v.const) for v in op.outputs]
                decided.update(filter(None, constants))
                context.log.add("rewrite", "fold", "folded {node} into a constant", op.origin.node)
                return Replacement([], constants)
            decided.update(value for value in op.results if value.elements)
        for region in op.regions.values():
            rewrite(region, visit, again=True)
        return None

    if pinned:
        rewrite(graph, visit, again=True)
        remove_dead_code(graph)
