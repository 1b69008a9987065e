"""Det: a formula for small matrices, and Gaussian elimination for the others."""

from __future__ import annotations

from onnxc.ir.dtypes import DOUBLE
from onnxc.passes.formulas.iteration import iterate
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning, require

REVIEWED = keeps_meaning("Det", 22)

_MAX_WRITTEN_OUT = 4


def _order(x: Expr) -> Expr:
    return x.dim(-1) if x.dim(-1).is_const else x.dim(-2)


@decomposes("Det", 11, 22)
def by_formula(op: Match, b: Builder) -> Expr:
    """Products of floats neither overflow nor round much as doubles, so little cancels."""
    (x,) = op.inputs
    order = _order(x)
    require(order.is_const and order.bounds[0] <= (1 if op.dtype is DOUBLE else 3))
    size, last = order.ints("")[0], x.rank - 2
    if size == 0:
        return b.full(x.dims[:-2], 1, op.dtype)
    if size == 1:
        return x.squeeze(last, last + 1)
    *others, upper, lower = (x.cast(DOUBLE).take(row, last) for row in range(size))
    left, right = ([1, 2, 0], [2, 0, 1]) if others else (0, 1)
    minors = upper.take(left, last) * lower.take(right, last)
    minors = minors - upper.take(right, last) * lower.take(left, last)
    return ((others[0] * minors).sum(last) if others else minors).cast(op.dtype)


@decomposes("Det", 11, 22)
def by_elimination(op: Match, b: Builder) -> Expr:
    """Takes the largest entry of each column as its pivot, and clears the column with that row.

    Rows stay where they are. The pivot's row clears itself, so it is not chosen again, and each
    unused row above it stands for one swap.
    """
    (x,) = op.inputs
    x = x.at_least_float()
    order, down, across = _order(x), x.rank - 2, x.rank - 1
    rows = b.iota(order).unsqueeze(1)

    def eliminate(step: Expr, matrix: Expr, unused: Expr, product: Expr) -> list[Expr]:
        column = matrix.take(step.unsqueeze(0), across)
        place = b.ArgMax(abs(column), axis=down)
        chosen = (rows == place).cast(x.dtype)
        row = (matrix * chosen).sum(down, keepdims=True)
        pivot = row.take(step.unsqueeze(0), across)
        sign = b.ReduceProd(1 - unused * (rows < place).cast(x.dtype) * 2, [down])
        divisor = pivot + (~(abs(pivot) > 0)).cast(x.dtype)  # A column of zeros needs no clearing.
        results = matrix - column / divisor * row, unused - unused * chosen, product * pivot * sign
        return [new.shaped(old.shape) for new, old in zip(results, (matrix, unused, product))]

    start = [x, *(b.full([*x.dims[:-2], count, 1], 1, x.dtype) for count in (order, 1))]
    *_, product = iterate(op, order, start, eliminate, unroll=_MAX_WRITTEN_OUT)
    return product.squeeze(down, across).cast(op.dtype)
