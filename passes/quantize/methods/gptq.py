"""GPTQ: rounds a layer's weights a row at a time, and lets the later rows make up for the error.

Weights are [groups, depth, columns] here, and a layer's inputs [groups, rows, depth].
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from onnxc.ir.dtypes import Array
from onnxc.passes.quantize.methods.levels import Levels

_BUFFERED = 64
"""Rows that wait for a product. Many more would leave the heap full of holes."""
_CHUNK = 32
_DAMPING = 0.01
_DISTRUST = 0.1
"""With as many rows as inputs, each input's own energy counts so much more than was measured."""


class Moments:
    """The mean of a layer's inputs, and their covariance in blocks of at most `width`."""

    def __init__(self, depth: int, width: int) -> None:
        edges = np.linspace(0, depth, -(-depth // width) + 1).astype(int)
        self.spans = [slice(*each) for each in pairwise(edges)]
        self.count = 0
        self._pending: list[Array] = []
        self._origin = np.zeros((), np.float32)
        """Sums are taken around a first guess at the mean, so that no large numbers cancel."""
        self._sum = np.zeros((), np.float32)
        self._products = [self._sum] * len(self.spans)

    def add(self, rows: Array) -> None:
        self._pending.append(rows)
        self.count += rows.shape[1]
        if sum(each.shape[1] for each in self._pending) >= _BUFFERED:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        rows, self._pending = np.concatenate(self._pending, 1), []
        if not self._origin.ndim:
            self._origin = rows.mean(1, keepdims=True)
        rows -= self._origin
        self._sum = self._sum + rows.sum(1, keepdims=True)
        for n, span in enumerate(self.spans):
            part = rows[..., span]
            # numpy halves the work of a matrix times its own transpose.
            product = (part[0].T @ part[0])[None] if len(part) == 1 else part.swapaxes(1, 2) @ part
            self._products[n] = np.add(product, self._products[n], out=product)

    @property
    def mean(self) -> Array:
        """[groups, 1, depth]"""
        self._flush()
        return np.asarray(self._origin + self._sum / self.count)

    def hessian(self, block: int, offset: Array, gain: Array) -> Array:
        """Of the layer's squared error, once its inputs are `(x - offset) / gain`."""
        span = self.spans[block]
        shift, drift = (self.mean - offset)[..., span], self._sum[..., span] / self.count
        found = self._products[block] / self.count
        found += shift.swapaxes(1, 2) * shift - drift.swapaxes(1, 2) * drift
        return np.asarray(found / (gain[..., span].swapaxes(1, 2) * gain[..., span]))


def rounded(weights: Array, levels: Levels, hessian: Array, rows: int) -> Array:
    """Steps from the zero point. The rows of the strongest inputs go first."""
    order = np.argsort(-np.einsum("gkk->k", hessian), kind="stable")
    feedback = _feedback(hessian[:, order][:, :, order], rows)
    weights, (scale, low, high) = weights[:, order], levels.rows(order)
    steps, errors = np.empty_like(weights), np.empty_like(weights)
    for start in range(0, len(order), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        wanted = weights[:, chunk] + feedback[:, chunk, :start] @ errors[:, :start]
        for k in range(start, start + wanted.shape[1]):
            row = (feedback[:, k, None, start:k] @ errors[:, start:k])[:, 0] + wanted[:, k - start]
            steps[:, k] = np.minimum(np.maximum(np.rint(row / scale[:, k]), low[:, k]), high[:, k])
            errors[:, k] = weights[:, k] - steps[:, k] * scale[:, k]
    return steps[:, np.argsort(order)]


def _feedback(hessian: Array, rows: int) -> Array:
    """How much of each earlier row's error a row takes on.

    With the Hessian as U Uᵀ for an upper triangle U, the loss is the square of Uᵀ times the errors,
    and each row can cancel one term of that.
    """
    hessian = hessian.astype(np.float64)
    diagonal = np.einsum("gkk->gk", hessian)
    damping = _DAMPING * diagonal.mean(1, keepdims=True) + np.finfo(np.float32).tiny
    diagonal += damping + diagonal * (_DISTRUST * diagonal.shape[1] / rows)
    upper = np.linalg.cholesky(hessian[:, ::-1, ::-1])[:, ::-1, ::-1]
    lower = upper.swapaxes(1, 2) / np.einsum("gkk->gk", upper)[..., None]
    return np.ascontiguousarray(lower, np.float32)
