"""Warns once if the output is much dearer than the source, and says what would avoid it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from onnxc.ir.costs import LENGTH
from onnxc.ir.graph import Op, Origin
from onnxc.passes.conversion.search import lowest_opset_at_which, trial_replacement
from onnxc.passes.conversion.suggestions import open_inputs
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.estimates import Estimate

_FACTOR = 1.5


class _Measure(NamedTuple):
    code: str
    name: str
    of: Callable[[Estimate], Mapping[Origin, float]]
    noticeable: float
    """A smaller growth is worth no warning, however small the source is."""


_SIZE = _Measure("larger-file", "size", lambda each: each.size, 1e5)
_WORK = _Measure("more-work", "work", lambda each: each.work, 1e6)


def warn_of_growth(context: Context) -> None:
    module, options = context.module, context.options
    may_grow = module.expanded or context.target.consumers or options.simplify or options.float16
    if (before := context.source_estimate) is None or not may_grow:
        return
    after = Estimate(module.graph.ops)
    for origin in before.unknown | after.unknown:
        before.work[origin] = after.work[origin] = 0
    factors = {each: n for each in (_SIZE, _WORK) if (n := _factor(each, before, after))}
    if not factors:
        return
    measure = next(iter(factors))
    told = " and ".join(f"{_rounded(n)} times the {each.name}" for each, n in factors.items())
    old, new = measure.of(before), measure.of(after)
    growth = {each: added for each in new if (added := new[each] - old.get(each, 0)) > 0}
    dearest = _dearest(growth)
    origins = [each for each in growth if each.operator == dearest]
    worst = max(origins, key=growth.__getitem__)
    operator, name = worst.node
    others = f" (and {len(origins) - 1} more like it)" * (len(origins) > 1)
    details = [f"the largest share comes from {operator} '{name}'{others}"]
    if _WORK in factors and open_inputs(module):
        details.append(f"that is for symbolic axes of length {LENGTH:,}")
    cause = _cause(context, before, worst)
    help = "; ".join(_ways_out(context, cause, measure, after)) if cause else ""
    message = f"the output is estimated at {told} of the source"
    context.log.add("cost", measure.code, message, None, details, help)


def _factor(measure: _Measure, before: Estimate, after: Estimate) -> float | None:
    old, new = (sum(measure.of(each).values()) for each in (before, after))
    return new / old if old and new > max(_FACTOR * old, old + measure.noticeable) else None


def _rounded(factor: float) -> str:
    return f"{factor:.1f}" if factor < 10 else f"{float(f'{factor:.2g}'):,.0f}"


def _dearest(growth: Mapping[Origin, float]) -> str:
    """The source's operator whose nodes add the most."""
    totals: dict[str, float] = defaultdict(float)
    for origin, added in growth.items():
        totals[origin.operator] += added
    return max(totals, key=totals.__getitem__)


def _cause(context: Context, before: Estimate, origin: Origin) -> Op | None:
    """A layer that is left whole gets dearer if its operands no longer look quantized."""
    operands = before.ops[origin].operands if origin in before.ops else []
    origins = [origin, *(each.op.origin for each in operands if each.op)]
    op = next((before.ops.get(n) for n in origins if n in context.module.expanded), None)
    return op if op and _types_agree(op) else None


def _types_agree(op: Op) -> bool:
    """An operator that was replaced early still reads its input, which may have a new type."""
    typed = [
        (f.variable, v.dtype) for f, v in op.typed_inputs() + op.typed_outputs() if f.homogeneous
    ]
    return len(set(typed)) == len(dict(typed))


def _ways_out(context: Context, op: Op, measure: _Measure, after: Estimate) -> Iterator[str]:
    """The changes to the target with which the operator stays whole, or costs a tenth."""
    target, now = context.target, measure.of(after)[op.origin]

    def is_cheap(ops: list[Op]) -> bool:
        is_whole = [each.kind for each in ops] == [op.kind]
        return is_whole or sum(measure.of(Estimate(ops)).values()) <= now / 10

    wider = {
        f"keeping {name}": replace(target, without=target.without - {name})
        for name in sorted(target.without)
    }
    for each in target.consumers[:1]:
        wider[f"a toolchain that takes more than {each.name}"] = replace(target, consumers=())
    for way, other in wider.items():
        if (ops := trial_replacement(context, op, other)) is not None and is_cheap(ops):
            yield f"{way} avoids it"
    if opset := lowest_opset_at_which(context, op, is_cheap):
        yield f"--target-opset {opset} avoids it"
