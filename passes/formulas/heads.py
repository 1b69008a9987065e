"""Attention heads, which a 3-D tensor packs into its last axis."""

from __future__ import annotations

from onnxc.passes.rewriting import Expr, MalformedError, Match


def head_count(op: Match, name: str) -> int:
    count: int | None = op.attrs[name]
    if count is None or count < 1:
        raise MalformedError(f"its 3-D inputs need a positive {name}")
    return count


def regrouped(x: Expr, kept: int, *sizes: Expr | int) -> Expr:
    """Reshapes all but the first `kept` axes. Zeros copy those, so the shape can be constant."""
    tail = x.b.vector(*sizes)
    if tail.is_const and tail.bounds[0] > 0:
        return x.b.Reshape(x, x.b.vector(*[0] * kept, tail))
    return x.reshape(*x.dims[:kept], tail)


def split_heads(x: Expr, heads: int) -> Expr:
    """From [batch, length, heads * size] to [batch, length, heads, size]."""
    return regrouped(x, 2, heads, x.dim(2) / heads)


def merge_heads(x: Expr) -> Expr:
    return regrouped(x, 2, x.b.product(x.dims[2:]))


def repeat_heads(x: Expr, axis: int, heads: Expr | int) -> Expr:
    """Repeats each head in place until there are so many."""
    b, count = x.b, x.dim(axis)
    sources = b.Tile(b.iota(count).unsqueeze(1), b.vector(1, heads / count))
    return x.take(sources.flatten().shaped(b.vector(heads).elements), axis)
