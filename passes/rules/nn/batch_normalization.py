"""BatchNormalization, for inference and for training."""

from __future__ import annotations

from onnxc.ir.dtypes import DOUBLE, FLOAT, DType
from onnxc.passes.rewriting import (
    Builder,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    raises,
    require,
)

REVIEWED = keeps_meaning("BatchNormalization", 6, 15)

_SAVED_VARIANCE = 4


def _trains(op: Match) -> bool:
    """Before version 14, the number of outputs says so."""
    if "training_mode" in op.attrs:
        return bool(op.attrs["training_mode"])
    return op.output_count > 1 and not op.attrs.get("is_test")


def _is_per_channel(op: Match) -> bool:
    """Some exporters clear `spatial`, yet give one parameter for each channel."""
    x, scale, *_ = op.inputs
    if op.attrs.get("spatial", 1):
        return True
    return x.rank == 2 or (scale.rank == 1 and not _trains(op))


def _has_one_type(op: Match) -> bool:
    return all(each.dtype is op.dtype for each in op.inputs)


def _common_type(op: Match) -> DType:
    return DOUBLE if any(each.dtype is DOUBLE for each in op.inputs) else FLOAT


@raises("BatchNormalization", 7)
def no_test_flag(op: Match, b: Builder) -> Revision:
    require(op.output_count == 1 or _trains(op))
    return op.revised(is_test=None, spatial=None if _is_per_channel(op) else 0)


@lowers("BatchNormalization", 9)
def has_channels(op: Match, b: Builder) -> Revision:
    shape = op.inputs[0].value.shape
    require(shape is None or len(shape) > 1)
    return op.revised()


@raises("BatchNormalization", 9)
def always_spatial(op: Match, b: Builder) -> Revision:
    require(_is_per_channel(op))
    return op.revised(spatial=None)


@lowers("BatchNormalization", 14)
@raises("BatchNormalization", 14)
def inference_only(op: Match, b: Builder) -> Revision:
    require(not _trains(op) and _has_one_type(op))
    return op.revised()


@lowers("BatchNormalization", 15)
def parameters_of_the_same_type(op: Match, b: Builder) -> Revision:
    require(op.inputs[1].dtype is op.dtype)
    return op.revised()


@decomposes("BatchNormalization", 14, 15)
def in_a_common_type(op: Match, b: Builder) -> Expr:
    require(not _trains(op) and not _has_one_type(op))
    return op.again(*(each.cast(_common_type(op)) for each in op.inputs)).cast(op.dtype)


@decomposes("BatchNormalization", 6, 7, 9, 14, 15)
def by_arithmetic(op: Match, b: Builder) -> list[Expr]:
    saved = op.raw.outputs[_SAVED_VARIANCE] if op.wants(_SAVED_VARIANCE) else None
    require(not (saved and saved.uses), "runtimes disagree on what its output saved_var holds")
    x, scale, bias, old_mean, old_variance = (each.cast(_common_type(op)) for each in op.inputs)
    per_channel = _is_per_channel(op)

    def spread(parameter: Expr) -> Expr:
        return parameter.along(1, x.rank) if per_channel and x.rank > 2 else parameter

    mean, variance = old_mean, old_variance
    axes = [0, *range(2, x.rank)] if per_channel else [0]
    if _trains(op):
        mean = b.ReduceMean(x, axes, keepdims=int(x.rank == 1))
    centred = x - spread(mean)
    if _trains(op):
        variance = b.ReduceMean(centred * centred, axes, keepdims=int(x.rank == 1))
    y = centred * spread(scale / b.Sqrt(variance + op.attrs["epsilon"])) + spread(bias)

    momentum = op.attrs["momentum"]
    pairs = (old_mean, mean), (old_variance, variance)
    running = [old * momentum + new * (1 - momentum) for old, new in pairs]
    statistics = [each.cast(op.inputs[-1].dtype) for each in (*running, mean, variance)]
    return [y.cast(op.dtype), *statistics]
