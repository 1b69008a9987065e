"""Pairwise coupling: one probability for each class, from one for each pair of classes.

This is the second method of Wu, Lin and Weng: it minimizes p'Qp over the p that sum to one.
Runtimes stop long before it has converged, so only the same steps give the same results.
"""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import BOOL, FLOAT, INT64
from onnxc.ir.types import TensorType
from onnxc.passes.formulas.iteration import iterate
from onnxc.passes.formulas.scores import weights
from onnxc.passes.rewriting import Expr, Match, require

_SWEEPS = 100
_TOLERANCE = 0.005
_UNROLLED_CLASSES = 16


def coupled(op: Match, chances: Expr, classes: int) -> Expr:
    """`chances` has a column for each pair of `triu_indices`: that its first class wins."""
    b, q = op.b, _quadratic_form(chances, classes)
    p = b.full([chances.dim(0), classes], 1 / classes, FLOAT)
    if not op.target.has("Loop"):
        reason = (
            f"without Loop it can couple the probabilities of up to {_UNROLLED_CLASSES} classes"
        )
        require(classes <= _UNROLLED_CLASSES, reason)
        for _ in range(_SWEEPS):
            _, p = _sweep(op, q, p)
        return p

    types = [TensorType(INT64, ()), TensorType(BOOL, ()), p.type]
    body = b.region(types, lambda _, __, current: _sweep(op, q, current))
    return b.Loop(b.constant(_SWEEPS), True, p, body=body).shaped(p.shape)


def _quadratic_form(chances: Expr, classes: int) -> Expr:
    """With r[i,j] the chance that i beats j: -r[i,j] r[j,i], and the sum of r[j,i]^2 at [i,i]."""
    b, (first, second) = chances.b, np.triu_indices(classes, 1)
    places = np.zeros((classes, classes), np.int64)
    places[first, second] = np.arange(len(first))
    places[second, first] = np.arange(len(first)) + len(first)
    diagonal = np.eye(classes, dtype=np.float32)
    wins = b.concat([chances, 1 - chances], 1).take(weights(b, places), axis=1)
    wins = wins * weights(b, 1 - diagonal)
    losses = wins.transpose(0, 2, 1)
    return (losses * losses).sum(2, keepdims=True) * weights(b, diagonal) - wins * losses


def _sweep(op: Match, q: Expr, p: Expr) -> list[Expr]:
    """Whether any row was still off, and `p` with each class of those rows improved once."""
    b, classes = op.b, p.length(1)

    def improve(place: Expr, p: Expr, qp: Expr) -> list[Expr]:
        row, at = q.take(place, axis=1), b.vector(place)
        step = ((p * qp).sum(1, keepdims=True) - qp.take(at, axis=1)) / row.take(at, axis=1)
        unit, total = (b.iota(classes) == place).cast(FLOAT), step + 1
        return [(p + step * unit) / total, (qp + step * row) / total]

    qp = (q * p.unsqueeze(1)).sum(2)
    errors = abs(qp - (p * qp).sum(1, keepdims=True))
    faults = (errors >= _TOLERANCE / classes).cast(FLOAT).sum(1, keepdims=True)
    improved, _ = iterate(op, b.constant(classes), [p, qp], improve, _UNROLLED_CLASSES)
    return [faults.sum(0, 1) > 0, b.Where(faults > 0, improved.shaped(p.shape), p)]
