"""Ways round axes, indices, pads and other parameters that a consumer does not take."""

from __future__ import annotations

from onnxc.dialects.onnx.traits import REDUCTIONS
from onnxc.ir.dtypes import INT64
from onnxc.passes.formulas.indices import from_the_front
from onnxc.passes.rewriting import Builder, Expr, Match, require, works_around


@works_around("negative-axes", "unsorted-axes")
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


@works_around("all-axes")
def every_axis_by_name(op: Match, b: Builder) -> Expr:
    (x,), keep = op.inputs, op.attrs.get("keepdims")
    if op.kind == "Squeeze":
        return x.squeeze(*(axis for axis in range(x.rank) if x.length(axis) == 1))
    require(not op.attrs.get("noop_with_empty_axes"))
    if x.rank == 0:
        return b.op(op.kind, x.unsqueeze(0), [0], keepdims=0)
    return b.op(op.kind, x, list(range(x.rank)), keepdims=keep)


@works_around("negative-indices")
def indices_from_the_front(op: Match, b: Builder) -> Expr:
    require(op.kind != "OneHot")
    data, indices, *updates = op.inputs
    if op.kind.endswith("ND"):
        first = op.attrs.get("batch_dims", 0)
        sizes = b.Shape(data).slice(0, first, indices.dim(-1) + first)
    else:
        sizes = data.dim(op.attrs["axis"])
    return op.again(data, from_the_front(indices.cast(INT64), sizes).within(0), *updates)


@works_around("negative-pads")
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


@works_around("keepdims")
def squeezed_afterwards(op: Match, b: Builder) -> Expr:
    """For consumers that only keep the reduced axes."""
    require(not op.attrs["keepdims"])
    kept = op.again(*op.operands, keepdims=1)
    return kept.reshape(*(op.result.length(axis) for axis in range(op.result.rank)))


@works_around("implied-kernel")
def kernel_spelled_out(op: Match, b: Builder) -> Expr:
    weight = op.inputs[1]
    return op.again(*op.operands, kernel_shape=[weight.length(n) for n in range(2, weight.rank)])


@works_around("axis", kinds="Gather")
def along_the_first_axis(op: Match, b: Builder) -> Expr:
    """For consumers that gather only there."""
    (data, indices), axis = op.inputs, op.attrs["axis"]
    require(axis)
    rows, axis = op.again(data.moveaxis(axis, 0), indices, axis=0), data.axis(axis)
    order = list(range(rows.rank))
    return rows.transpose(
        *order[indices.rank :][:axis], *order[: indices.rank], *order[indices.rank + axis :]
    )
