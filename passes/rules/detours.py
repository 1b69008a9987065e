"""Ways round the features that a consumer avoids. compiler/target/features.py defines those."""

from __future__ import annotations

import math

import numpy as np

from onnxc import limits
from onnxc.ir.dtypes import INT64, STRING
from onnxc.ir.inference.evaluation import folded
from onnxc.ir.traits import BROADCASTING, REDUCTIONS
from onnxc.passes.conversion import Builder, Expr, Match, decomposes, detours, require
from onnxc.passes.rules.comparisons import is_ordered
from onnxc.passes.rules.slicing import from_the_front

# What each reduction gives for no elements. The others give zero.
_OF_NOTHING = {
    "ReduceLogSum": -math.inf,
    "ReduceLogSumExp": -math.inf,
    "ReduceMax": -math.inf,
    "ReduceMean": math.nan,
    "ReduceMin": math.inf,
    "ReduceProd": 1,
}


@detours("empty-tensors")
def without_empty_tensors(op: Match, b: Builder) -> list[Expr | None]:
    if op.kind == "Concat" and (parts := [x for x in op.inputs if 0 not in x.shape]):
        return [b.concat(parts, op.attrs["axis"])]
    results = [value and Expr(b, value) for value in op.raw.outputs]
    require(all(y is None or y.dtype is not STRING for y in results))
    fill = _OF_NOTHING.get(op.kind, 0)
    if op.kind not in REDUCTIONS | {"MatMul"}:
        require(all(0 in each.shape for each in results if each is not None))
    elif op.dtype.is_integral:
        least, most = op.dtype.limits
        fill = 0 if math.isnan(fill) else min(max(fill, least), most)
    return [None if y is None else _filled(y, fill) for y in results]


def _filled(like: Expr, fill: float) -> Expr:
    shape = [like.length(axis) for axis in range(like.rank)]
    return like.b.table(math.prod(shape), lambda _: np.full(shape, fill, like.dtype.numpy))


@detours("negative-axes", "unsorted-axes")
def canonical_axes(op: Match, b: Builder) -> list[Expr]:
    counted_in = op.result if op.kind in ("OneHot", "Unsqueeze") else op.inputs[0]
    operands, attrs, given = op.operands, dict(op.raw.attrs), op.optional("axes")
    if op.attrs.get("axis") is not None:
        attrs["axis"] = counted_in.axis(op.attrs["axis"])
    listed = op.attrs.get("axes") or () if given is None else given.ints("its axes")
    axes = [counted_in.axis(axis) for axis in listed]
    if op.kind == "Slice":  # Its other lists pair up with the axes.
        order = sorted(range(len(axes)), key=axes.__getitem__)
        operands[1:] = [None if each is None else each.take(order) for each in operands[1:]]
        attrs |= {
            name: [attrs[name][n] for n in order] for name in ("starts", "ends") if name in attrs
        }
    if op.kind in REDUCTIONS | {"Slice", "Squeeze", "Unsqueeze"}:
        axes.sort()
    if given is not None:
        operands[op.position("axes")] = b.constant(axes, given.dtype)
    elif axes:
        attrs["axes"] = axes
    return op.again_multi(op.output_count, *operands, **attrs)


@detours("all-axes")
def every_axis_by_name(op: Match, b: Builder) -> Expr:
    (x,), keep = op.inputs, op.attrs.get("keepdims")
    if op.kind == "Squeeze":
        return x.squeeze(*(axis for axis in range(x.rank) if x.length(axis) == 1))
    require(not op.attrs.get("noop_with_empty_axes"))
    if x.rank == 0:
        return b.op(op.kind, x.unsqueeze(0), [0], keepdims=0)
    return b.op(op.kind, x, list(range(x.rank)), keepdims=keep)


@detours("negative-indices")
def indices_from_the_front(op: Match, b: Builder) -> Expr:
    require(op.kind != "OneHot")
    data, indices, *updates = op.inputs
    if op.kind.endswith("ND"):
        first = op.attrs.get("batch_dims", 0)
        sizes = b.Shape(data).slice(0, first, indices.dim(-1) + first)
    else:
        sizes = data.dim(op.attrs["axis"])
    return op.again(data, from_the_front(indices.cast(INT64), sizes).within(0), *updates)


@detours("negative-pads")
def cropped_first(op: Match, b: Builder) -> Expr:
    require(op.kind == "Pad" and op.optional("axes") is None)
    x, fill = op.inputs[0], op.attrs.get("value", op.optional("constant_value"))
    pads = b.constant(op.attrs["pads"]) if "pads" in op.attrs else op.inputs[1]
    crop = b.Max(-pads, 0)
    ends = b.Shape(x) - crop.slice(0, x.rank)
    x = b.Slice(x, crop.slice(0, 0, x.rank), b.Max(ends, 0), list(range(x.rank)))
    padded = b.Pad(x, b.Max(pads, 0).within(0), fill, mode=op.attrs["mode"])
    require(padded.type == op.result.type)  # Otherwise it may crop more than there is.
    return padded


@detours("scalars")
def as_a_list_of_one(op: Match, b: Builder) -> Expr:
    if op.kind == "Gemm":
        return op.again(
            *(x.unsqueeze(0) if x is not None and x.rank == 0 else x for x in op.operands)
        )
    require(op.output_count == 1 and op.result.value.shape == () and "axis" not in op.attrs)
    return op.again(op.inputs[0].unsqueeze(0), *op.operands[1:]).scalar()


@detours("low-rank")
def with_leading_axes(op: Match, b: Builder) -> Expr:
    x, *others = op.operands
    assert x is not None
    if op.kind in BROADCASTING:
        rank = max(op.result.rank, 2)
        lifted = op.again(*(each.unsqueeze(*range(rank - each.rank)) for each in op.inputs))
    elif op.kind in REDUCTIONS:
        require(x.rank == 1 and not op.attrs.get("noop_with_empty_axes"))
        lifted = b.op(op.kind, x.unsqueeze(0), [1])
    elif op.kind == "Gather":
        indices = op.inputs[1]
        table = x.unsqueeze(1) if x.rank == 1 else x  # Its rows must stay where they are.
        indices = indices.unsqueeze(*range(2 - indices.rank))
        lifted = op.again(table, indices, axis=x.axis(op.attrs["axis"]))
    elif op.kind == "MatMul":
        y = op.inputs[1]
        lifted = op.again(
            x.unsqueeze(0) if x.rank == 1 else x, y.unsqueeze(1) if y.rank == 1 else y
        )
    else:
        require(op.kind in ("Clip", "Softmax"))
        axis = {"axis": 1} if op.kind == "Softmax" else {}
        lifted = op.again(x.unsqueeze(*range(2 - x.rank)), *others, **axis)
    return lifted.reshape(*(op.result.length(axis) for axis in range(op.result.rank)))


@decomposes(" ".join(sorted(REDUCTIONS | {"ArgMax", "ArgMin"})))
def squeezed_afterwards(op: Match, b: Builder) -> Expr:
    """For consumers that only keep the reduced axes."""
    require(not op.attrs["keepdims"] and op.target.limits_attribute(op.kind, "keepdims"))
    kept = op.again(*op.operands, keepdims=1)
    return kept.reshape(*(op.result.length(axis) for axis in range(op.result.rank)))


@detours("constant-rows")
def behind_a_leading_axis(op: Match, b: Builder) -> Expr:
    return b.Concat(*(x.unsqueeze(0) for x in op.inputs), axis=1).squeeze(0)


@detours("mixed-ranks")
def at_one_rank(op: Match, b: Builder) -> Expr:
    x, y = op.inputs
    return op.again(x.unsqueeze(*range(y.rank - x.rank)), y)


@detours("implied-kernel")
def kernel_spelled_out(op: Match, b: Builder) -> Expr:
    weight = op.inputs[1]
    return op.again(*op.operands, kernel_shape=[weight.length(n) for n in range(2, weight.rank)])


@detours("broadcasting")
def expanded_first(op: Match, b: Builder) -> Expr:
    kept = 2 if op.kind == "MatMul" else 0
    require(op.kind in BROADCASTING or (kept and min(x.rank for x in op.inputs) >= kept))
    common = [op.result.length(axis) for axis in range(op.result.rank - kept)]
    return op.again(*(b.Expand(x, b.vector(*common, *[1] * kept)) for x in op.inputs))


@decomposes("Gather")
def along_the_first_axis(op: Match, b: Builder) -> Expr:
    """For consumers that gather only there."""
    (data, indices), axis = op.inputs, op.attrs["axis"]
    require(axis and op.target.limits_attribute(op.kind, "axis"))
    rows, axis = op.again(data.moveaxis(axis, 0), indices, axis=0), data.axis(axis)
    order = list(range(rows.rank))
    return rows.transpose(
        *order[indices.rank :][:axis], *order[: indices.rank], *order[indices.rank + axis :]
    )


@detours("string-blocks")
def string_by_string(op: Match, b: Builder) -> Expr:
    data, indices = op.inputs
    return data.flatten().take(op.again(b.positions(data), indices))


@detours("to-bool")
def not_zero(op: Match, b: Builder) -> Expr:
    return op.inputs[0] != 0


@detours("truncation")
def cut_off_first(op: Match, b: Builder) -> Expr:
    (x,) = op.inputs
    whole = b.Floor(x) if x.bounds[0] >= 0 else b.Floor(b.Relu(x)) - b.Floor(b.Relu(-x))
    return op.excused("truncation", whole)


@detours("constant-halves", "constant-operands")
def folded_whatever_its_size(op: Match, b: Builder) -> list[Expr | None]:
    tensors = folded(op.raw, limits.FOLDED_ELEMENTS)
    require(tensors, "its operands are all constant, and it is too large or too complex to fold")
    return [tensor and b.constant(tensor) for tensor in tensors or ()]


@detours("cast-chains", "wrapping-cast-chains")
def kept_apart(op: Match, b: Builder) -> Expr:
    """Reshaping in between hides the pair from an optimizer that would drop both."""
    return op.again(op.inputs[0].unsqueeze(0)).squeeze(0)


@detours("wrapping")
def wrapped_first(op: Match, b: Builder) -> Expr:
    least, most = op.result.dtype.limits
    require(op.result.dtype.bits <= 16, "the target cannot drop the high bits of an integer")
    x, period = op.inputs[0].cast(INT64), most - least + 1
    wrapped: Expr = (x % period - least) % period + least
    return wrapped.cast(op.result.dtype)


def _is_elementwise(op: Match) -> bool:
    """On its first operand alone: Clip's limits do not count."""
    return len(op.inputs) == 1 and "axis" not in op.attrs and op.result.type == op.inputs[0].type


@detours("nan")
def nan_passed_by(op: Match, b: Builder) -> Expr:
    """Multiplying and dividing by one changes nothing, and by zero gives NaN."""
    require(_is_elementwise(op) and op.result.dtype.is_float)
    weight = is_ordered(op.inputs[0]).cast(op.dtype)
    return op.excused("nan") * weight / weight


@detours("infinity")
def infinities_passed_by(op: Match, b: Builder) -> Expr:
    require(_is_elementwise(op))
    x, y = op.inputs[0], op.excused("infinity")
    least, most = x.dtype.limits
    for is_there, infinity in ((x > most, math.inf), (x < least, -math.inf)):
        right = op.again(b.constant(infinity, x.dtype), *op.operands[1:])
        require(right.is_const, "its result for an infinity is not known")
        y = b.Where(is_there, right, y)
    return y
