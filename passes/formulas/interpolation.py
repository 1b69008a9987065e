"""What the operators that read between pixels share: filters, and gathering by their taps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxc.ir.dtypes import INT64
from onnxc.passes.formulas.windows import padded
from onnxc.passes.rewriting import Expr


class Taps(NamedTuple):
    """The pixels of one axis that each sample blends. Both have the taps on their first axis."""

    indices: Expr
    weights: Expr


def linear_filter(distance: Expr) -> Expr:
    return distance.b.Relu(1 - abs(distance))


def cubic_filter(distance: Expr, a: float) -> Expr:
    """Keys' filter. Each piece is factored, so it is exactly zero where the other one applies."""
    b = distance.b
    near, far = b.Clip(abs(distance), 0, 1), b.Clip(abs(distance), 1, 2)
    inner = (near - 1) * ((near * (a + 2) - 1) * near - 1)
    return inner + (far - 1) * (far - 2) * (far - 2) * a


def clamped(position: Expr, last: Expr) -> Expr:
    """The nearest index from 0 to `last`, for a float that is whole. NaN reads the first."""
    b = position.b
    position = b.Min(b.Relu(position), last.cast(position.dtype))
    return (position.cast(INT64) * (position > 0).cast(INT64)).within(0)


def neighbours(position: Expr, cubic: bool = False) -> tuple[Expr, Expr]:
    """The whole positions around each sample, as floats, and their weights."""
    b, floor = position.b, position.b.Floor(position)
    offsets = b.constant([-1, 0, 1, 2] if cubic else [0, 1], position.dtype)
    offsets = offsets.along(0, position.rank + 1)
    distance = position - floor - offsets
    return floor + offsets, cubic_filter(distance, -0.75) if cubic else linear_filter(distance)


def with_zero_border(x: Expr) -> Expr:
    """Whatever falls outside can read this border, where a weight of zero would spread NaN."""
    return padded(x, [1] * (x.rank - 2), [1] * (x.rank - 2))


def pixel_rows(x: Expr) -> Expr:
    """One row of channels for each pixel of each image, so that a tap copies a whole row."""
    batch, channels, *sizes = x.dims
    return x.moveaxis(1, -1).reshape(x.b.product([batch, *sizes]), channels)


def blended(rows: Expr, sizes: Sequence[Expr], image: Expr, axes: Sequence[Taps]) -> Expr:
    """The weighted pixels, with one leading axis for the taps of each axis, and channels last."""
    places, weights = image, rows.b.constant(1, rows.dtype)
    for axis, (size, taps) in enumerate(zip(sizes, axes)):
        later = range(1, len(axes) - axis)
        places = places * size + taps.indices.unsqueeze(*later)
        weights = weights * taps.weights.unsqueeze(*later).cast(rows.dtype)
    return rows.take(places) * weights.unsqueeze(weights.rank)


def sampled(x: Expr, axes: Sequence[Taps]) -> Expr:
    """Interpolates each image at its own samples: [taps, N, ...] give [N, C, ...]."""
    image = x.b.iota(x.dim(0)).along(0, axes[0].indices.rank - 1)
    terms = blended(pixel_rows(x), x.dims[2:], image, axes)
    return terms.sum(*range(len(axes))).moveaxis(-1, 1)
