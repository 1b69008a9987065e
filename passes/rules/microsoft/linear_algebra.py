"""CDist and Inverse."""

from __future__ import annotations

from onnxc.passes.formulas.iteration import iterate
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, require

_MAX_WRITTEN_OUT = 4


@decomposes("com.microsoft.CDist")
def distances_by_a_product(op: Match, b: Builder) -> Expr:
    """|u - v|² is |u|² - 2uv + |v|², as in the kernel. Rounding may take that below zero."""
    (left, right), metric = op.inputs, op.attrs["metric"]
    require(metric in ("euclidean", "sqeuclidean"), f"onnxruntime has no metric '{metric}'")
    products = b.MatMul(left, right.transpose(1, 0))
    squares = abs(products * -2 + (left * left).sum(1, keepdims=True) + (right * right).sum(1))
    return b.Sqrt(squares) if metric == "euclidean" else squares


@decomposes("com.microsoft.Inverse")
def by_gauss_and_jordan(op: Match, b: Builder) -> Expr:
    """The row operations that turn the matrix into the identity turn that into the inverse.

    Each column's pivot is its largest entry on or below the diagonal.
    """
    x = op.inputs[0].at_least_float()
    order = x.dim(-1) if x.dim(-1).is_const else x.dim(-2)
    down, across, rows = x.rank - 2, x.rank - 1, b.iota(order).unsqueeze(1)

    def eliminate(step: Expr, matrix: Expr) -> list[Expr]:
        here = step.unsqueeze(0)
        sizes = b.Where(rows < step, -1, abs(matrix.take(here, across)))
        is_pivot = rows == b.ArgMax(sizes, axis=down)
        row = b.Where(is_pivot, matrix, 0).sum(down, keepdims=True)
        row = row / row.take(here, across)
        swapped = b.Where(is_pivot, matrix.take(here, down), matrix)
        cleared = swapped - swapped.take(here, across) * row
        return [b.Where(rows == step, row, cleared).shaped(matrix.shape)]

    identity = b.full(x.dims, (rows == b.iota(order)).cast(x.dtype))
    start = [b.concat([x, identity], across)]
    (matrix,) = iterate(op, order, start, eliminate, unroll=_MAX_WRITTEN_OUT)
    return matrix.slice(across, order).cast(op.dtype)
