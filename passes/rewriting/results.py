"""What a rule built, made ready to take the place of an operator."""

from __future__ import annotations

from onnxc.ir.bounds import tighten
from onnxc.ir.graph import Op, Value
from onnxc.ir.types import meet
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.expr import Expr
from onnxc.passes.rewriting.rule import Results


def result_values(op: Op, found: Results, b: Builder) -> list[Value | None]:
    """A rule's results, which inherit what was known of the outputs that they replace."""
    results = [found] if isinstance(found, Expr) else found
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


def live_ops(ops: list[Op], wanted: list[Value]) -> list[Op]:
    """The operators that the wanted values need. A rule may freely build more."""
    needed, live = set(wanted), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            live.append(op)
            for each in op.walk() if op.regions else (op,):
                needed.update(each.operands)
    return live[::-1]
