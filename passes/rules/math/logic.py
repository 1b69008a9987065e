"""And, Or, Xor and Not, for consumers that lack them: as arithmetic on zeros and ones."""

from __future__ import annotations

from onnxc.ir.dtypes import FLOAT
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes


@decomposes("And Or Xor", 7)
def by_counting(op: Match, b: Builder) -> Expr:
    x, y = (each.cast(FLOAT) for each in op.inputs)
    if op.kind == "Xor":
        return abs(x - y) > 0.5
    return x + y > (1.5 if op.kind == "And" else 0.5)


@decomposes("Not", 1)
def below_a_half(op: Match, b: Builder) -> Expr:
    return op.inputs[0].cast(FLOAT) < 0.5
