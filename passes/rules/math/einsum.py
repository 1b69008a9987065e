"""Einsum, as matrix products of two operands at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnxc.dialects.onnx.shapes.einsum import subscripts
from onnxc.ir.dtypes import FLOAT
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning

REVIEWED = keeps_meaning("Einsum", 28)


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Expr
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Expr]:
        return [self.x.dim(self.labels.index(label)) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Expr:
        """The axes in this order, with a length of one for those that the tensor lacks."""
        x = self.x.transpose(*(self.labels.index(each) for each in labels if each in self.labels))
        return x.unsqueeze(*(n for n, each in enumerate(labels) if each not in self.labels))


def _diagonals(term: _Term) -> _Term:
    """Merges the axes that share a label. Flattened, a diagonal is every (n + 1)th element."""
    x, labels = term
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            size, x = x.dim(first), x.transpose(*others, first, second)
            x = x.reshape(*x.dims[:-2], size * size).take(x.b.iota(size) * (size + 1), len(others))
            return _diagonals(_Term(x, [*(labels[axis] for axis in others), label]))
    return term


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if all(x.shape[axis] == 1 for axis in axes):
        x = x.squeeze(*axes)
    elif x.dtype.is_float:
        x = x.sum(*axes)
    else:  # onnxruntime's ReduceSum rounds large integers, and its MatMul does not.
        for axis in reversed(axes):
            ones = x.b.full([x.dim(axis), 1], 1, x.dtype)
            x = x.b.MatMul(x.moveaxis(axis, -1), ones).squeeze(-1)
    return _Term(x, [label for label in labels if label in kept])


def _stretched(term: _Term, other: _Term, labels: Collection[str]) -> _Term:
    """Broadcasts these axes, where one may turn out to have a length of one and the other not."""
    b, wishes = term.x.b, []
    for label, size in zip(term.labels, term.x.shape):
        (wish,) = other.sizes([label]) if label in labels else [b.constant(1)]
        wishes.append(b.constant(1) if isinstance(size, int) or (size,) == wish.elements else wish)
    shape = b.vector(*wishes)
    return term if shape.bounds == (1, 1) else _Term(b.Expand(term.x, shape), term.labels)


def _matrices(term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> Expr:
    b, x = term.x.b, term.arranged(batch + rows + columns)
    if len(rows) <= 1 and len(columns) <= 1:
        return x.unsqueeze(*(len(batch) + n for n, side in enumerate((rows, columns)) if not side))
    return x.reshape(*term.sizes(batch), *(b.product(term.sizes(side)) for side in (rows, columns)))


def _contracted(left: _Term, right: _Term, kept: Collection[str]) -> _Term:
    """The product of two terms, summed over the labels that are not kept."""
    b = left.x.b
    lengths = [dict(zip(each.labels, each.x.shape)) for each in (left, right)]
    # An axis of length one broadcasts, so each side can be summed along it alone.
    shared = [label for label in left.labels if label in right.labels]
    inner = [n for n in shared if n not in kept and all(each[n] != 1 for each in lengths)]
    left, right = (_summed(each, {*kept, *inner}) for each in (left, right))
    batch = [label for label in shared if label in kept]
    rows, columns = ([n for n in each.labels if n not in shared] for each in (left, right))
    labels = batch + rows + columns
    if not inner:
        return _Term(left.arranged(labels) * right.arranged(labels), labels)

    left, right = _stretched(left, right, inner), _stretched(right, left, inner)
    product = b.MatMul(_matrices(left, batch, rows, inner), _matrices(right, batch, inner, columns))
    if len(rows) <= 1 and len(columns) <= 1:
        spare = [len(batch) + n for n, side in enumerate((rows, columns)) if not side]
        return _Term(product.squeeze(*spare), labels)
    sizes = *product.dims[:-2], *left.sizes(rows), *right.sizes(columns)
    return _Term(product.reshape(*sizes), labels)


@decomposes("Einsum", 12, 28)
def pair_by_pair(op: Match, b: Builder) -> Expr:
    """Goes on with the operand that shares the most labels, which avoids outer products."""
    given, wanted = subscripts(op.attrs["equation"], [x.rank for x in op.inputs])
    has_partial_results = len(given) > 2 or not ({*given[0]} ^ {*given[-1]}) <= {*wanted}
    may_overflow = op.dtype.is_float and op.dtype.bits < 32 and has_partial_results
    operands = [x.cast(FLOAT) if may_overflow else x for x in op.inputs]
    result, *others = (_diagonals(_Term(x, labels)) for x, labels in zip(operands, given))
    while others:
        overlaps = [len({*result.labels} & {*each.labels}) for each in others]
        other = others.pop(overlaps.index(max(overlaps)))
        result = _contracted(result, other, set(wanted).union(*(each.labels for each in others)))
    return _summed(result, wanted).arranged(wanted).cast(op.dtype)
