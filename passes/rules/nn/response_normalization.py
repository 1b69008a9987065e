"""LRN."""

from __future__ import annotations

from onnxc.ir.dtypes import INT64
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning

REVIEWED = keeps_meaning("LRN", 13)


@decomposes("LRN", 1, 13)
def by_summing_neighbours(op: Match, b: Builder) -> Expr:
    x, size = op.inputs[0].at_least_float(), op.attrs["size"]
    squares = b.Pad(x * x, [(size - 1) // 2, size // 2], None, [1])
    ends = [*range(1 - size, 0), INT64.limits[1]]
    total = b.Sum(*(squares.slice(1, start, end) for start, end in enumerate(ends)))
    base = total * (op.attrs["alpha"] / size) + op.attrs["bias"]
    return (x / b.Pow(base, b.constant(op.attrs["beta"], x.dtype))).cast(op.dtype)
