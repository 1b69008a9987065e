"""InstanceNormalization, MeanVarianceNormalization and LpNormalization."""

from __future__ import annotations

from typing import NoReturn

from onnxc.passes.rewriting import (
    Builder,
    Decline,
    Expr,
    MalformedError,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
)

REVIEWED = (
    keeps_meaning("InstanceNormalization", 6, 22),
    keeps_meaning("LpNormalization", 22),
    keeps_meaning("MeanVarianceNormalization", 13, 29),
)

_IMPLIED_EPSILON = 1e-9


def _centred_and_variance(x: Expr, axes: list[int] | None) -> tuple[Expr, Expr]:
    centred = x - x.b.ReduceMean(x, axes)
    return centred, x.b.ReduceMean(centred * centred, axes)


@decomposes("InstanceNormalization", 6, 22)
def instance_normalization(op: Match, b: Builder) -> Expr:
    x, scale, bias = map(Expr.at_least_float, op.inputs)
    if x.rank < 3:
        raise MalformedError(f"its input has rank {x.rank}, and so no spatial axis")
    centred, variance = _centred_and_variance(x, list(range(2, x.rank)))
    factor = scale.along(1, x.rank) / b.Sqrt(variance + op.attrs["epsilon"])
    return (centred * factor + bias.along(1, x.rank)).cast(op.dtype)


@lowers("MeanVarianceNormalization", 29)
def never_the_mean_of_squares(op: Match, b: Builder) -> NoReturn:
    """Older versions subtract the squared mean from the mean of squares, which cancels."""
    raise Decline


@lowers("MeanVarianceNormalization", 13)
def axes_from_the_front(op: Match, b: Builder) -> Revision:
    (x,), axes = op.inputs, op.raw.attrs.get("axes")
    return op.revised(axes=axes and [x.axis(axis) for axis in axes])


@decomposes("MeanVarianceNormalization", 9, 13, 29)
def mean_variance_normalization(op: Match, b: Builder) -> Expr:
    x = op.inputs[0].at_least_float()
    centred, variance = _centred_and_variance(x, list(op.attrs["axes"]) or None)
    epsilon: float = op.attrs.get("epsilon", _IMPLIED_EPSILON)
    return (centred / (b.Sqrt(variance) + epsilon)).cast(op.dtype)


@decomposes("LpNormalization", 1, 22)
def over_the_norm(op: Match, b: Builder) -> Expr:
    """Zeros have no norm to divide by, and stay zeros."""
    x, order = op.inputs[0].at_least_float(), op.attrs["p"]
    if order not in (1, 2):
        raise MalformedError(f"its p is {order}, and must be 1 or 2")
    norm = b.op(f"ReduceL{order}", x, [op.attrs["axis"]])
    return (x / (norm + (~(norm > 0)).cast(x.dtype))).cast(op.dtype)
