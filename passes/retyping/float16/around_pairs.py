"""quantized-float16: gives pairs of float16 scales of float, so that a convention applies."""

from __future__ import annotations

from dataclasses import replace

from onnxc.dialects.onnx.quantized import CLAMPS, DQ, Q, any_grid, carried
from onnxc.ir.dtypes import FLOAT, FLOAT16, DType
from onnxc.ir.graph import Op, Region, Value
from onnxc.passes.conversion.search import trial_replacement
from onnxc.passes.quantize.importing import unrestricted
from onnxc.passes.retyping.removal import Removal
from onnxc.passes.rewriting import Builder, Expr, Match, require
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.greedy import apply_greedily
from onnxc.passes.rewriting.rule import Role, Trigger, rule


class _Floats(Removal):
    def operand(self, op: Match, x: Expr, new: DType) -> Expr:
        """A Cast of the source may be there to round, so it looks only through those of rules."""
        is_ours = x.is_const or (x.value.op and x.value.op.is_from_rule)
        return super().operand(op, x, new) if is_ours else x.cast(new)

    def report(self, op: Match, dtype: DType) -> None:
        """The pass tells of it once for the model."""


_FLOATS = _Floats({FLOAT16: FLOAT})
_QUANTIZERS, _DEQUANTIZERS = ((kind, f"com.microsoft.{kind}") for kind in (Q, DQ))


@rule(Trigger(Role.NARROW, guard=lambda op, _: op.schema is not None))
def in_floats(op: Match, b: Builder) -> list[Expr | None]:
    if op.kind not in _QUANTIZERS + _DEQUANTIZERS:
        return _FLOATS.operator(op)
    require(FLOAT16 in (op.dtype, op.result.dtype))
    x, scale = (_FLOATS.operand(op, v, FLOAT) if v.dtype is FLOAT16 else v for v in op.inputs)
    kind, operands = Q if op.kind in _QUANTIZERS else DQ, [x, scale, *op.operands[2:]]
    if op.raw.domain:
        result = b.op(kind, *operands, axis=op.attrs["axis"])
    else:
        result = op.again(*operands, **{"precision" if kind == Q else "output_dtype": None})
    return [result.cast(op.result.dtype)]


def widen(context: Context) -> None:
    """All pairs or none. The operators between them follow, so that no Cast parts a unit."""
    graph, target = context.module.graph, context.target
    if context.module.malformed or context.options.restores_floats or not target.convention.stated:
        return
    rounding = (op for op in graph.walk() if op.kind in _QUANTIZERS and not op.operands[0].const)
    if all(op.operands[0].dtype is not FLOAT16 or _is_taken(op, context) for op in rounding):
        return
    chosen = {op for op in _beside_levels(graph) if op.kind != "Cast"}
    early = replace(context, target=unrestricted(context))
    apply_greedily(early, context.registry.widening, chosen.__contains__)
    message = "the quantized operators now have scales of float, and no longer round to float16"
    context.log.add("approximation", "widened-type", message)


def _is_taken(quantizer: Op, context: Context) -> bool:
    """As it is: its type, its grid and its place."""
    convention, grid = context.target.convention, any_grid(quantizer)
    if quantizer.domain or convention.forms[:1] != ("pairs",) or convention.placement != "inputs":
        return False
    if grid and grid.dtype.is_integer and not convention.takes_activations(grid):
        return False
    return [op.kind for op in trial_replacement(context, quantizer, context.target) or ()] == [Q]


def _beside_levels(graph: Region) -> set[Op]:
    """What makes or reads a quantized value, at once or through moves and clamps."""
    ops, quantized, rounded = list(graph.walk()), set[Value](), set[Value]()
    for op in ops:
        if op.kind in _DEQUANTIZERS or not quantized.isdisjoint(carried(op)):
            quantized.update(op.results)
    for op in reversed(ops):
        is_passed_on = (op.kind in CLAMPS or carried(op)) and not rounded.isdisjoint(op.results)
        if op.kind in _QUANTIZERS or is_passed_on:
            rounded.update(op.operands)
    readers = {user for value in quantized for user in value.uses}
    makers = {value.op for value in quantized | rounded if value.op}
    return readers | makers | {op for op in ops if op.kind in _QUANTIZERS}
