"""Work-arounds for axes, indices, pads and other parameters that a consumer does not take."""

from __future__ import annotations

from itertools import combinations

from onnxc.dialects.onnx.traits import REDUCTIONS
from onnxc.ir.dtypes import INT64
from onnxc.ir.ranges import NOT_NEGATIVE
from onnxc.passes.formulas.axes import reduced_axes, with_canonical_axes
from onnxc.passes.formulas.indices import from_the_front, slices_of
from onnxc.passes.rewriting import LAST, Builder, Expr, Match, present, require, works_around

_MOST_AXES, _MOST_SORTS = 8, 128


@works_around("negative-axes", "unsorted-axes")
def canonical_axes(op: Match, b: Builder) -> list[Expr]:
    return with_canonical_axes(op)


@works_around("all-axes")
def every_axis_by_name(op: Match, b: Builder) -> Expr:
    (x,), keep = op.inputs, op.attrs.get("keepdims")
    if op.kind == "Squeeze":
        return x.squeeze(*(axis for axis in range(x.rank) if x.length(axis) == 1))
    require(not op.attrs.get("noop_with_empty_axes"))
    if x.rank == 0:
        return b.op(op.kind, x.unsqueeze(0), [0], keepdims=0)
    return b.op(op.kind, x, list(range(x.rank)), keepdims=keep)


@works_around("negative-indices", "negative-lookups")
def indices_from_the_front(op: Match, b: Builder) -> Expr:
    require(op.kind != "OneHot")
    data, indices, *updates = op.inputs
    if op.kind.endswith("ND"):
        first = op.attrs.get("batch_dims", 0)
        sizes = b.Shape(data).slice(0, first, indices.dim(-1) + first)
    else:
        sizes = data.dim(op.attrs["axis"])
    return op.again(data, from_the_front(indices.cast(INT64), sizes).within(0), *updates)


@works_around("negative-indices", kinds="Gather", priority=LAST)
def indices_proved_not_negative(op: Match, b: Builder) -> Expr:
    """For consumers that cannot compute with integers."""
    require(not op.target.has("Cast") and not op.inputs[1].is_const)
    op.needs(NOT_NEGATIVE, op.inputs[1])
    return op.excused("negative-indices")


@works_around("negative-pads", "constant-crops")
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


@works_around("keepdims", kinds=" ".join(["ArgMax", "ArgMin", *sorted(REDUCTIONS)]))
def squeezed_afterwards(op: Match, b: Builder) -> Expr:
    """For consumers that only keep the reduced axes."""
    require(not op.attrs["keepdims"])
    kept = op.again(*op.operands, keepdims=1)
    return kept.reshape(*op.result.lengths)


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


@works_around("axis", kinds="Concat LogSoftmax Softmax Split TopK")
def on_an_axis_that_is_taken(op: Match, b: Builder) -> list[Expr]:
    """A list gets a second axis for that. Softmax used to work on all the axes from one on."""
    require("Softmax" not in op.kind or op.raw.version >= 13)
    x, allowed = op.inputs[0], op.target.allowance(op.raw, "axis")
    rank, axis = max(x.rank, 2), x.axis(op.attrs["axis"])
    places = (n for n in (1, *range(rank)[::-1], -1) if (n,) in allowed)
    place, extra = present(next(places, None)), range(x.rank, rank)
    count = len(op.inputs) if op.kind == "Concat" else 1
    moved = [each.unsqueeze(*extra).moveaxis(axis, place) for each in op.inputs[:count]]
    results = op.again_multi(op.output_count, *moved, *op.operands[count:], axis=place)
    return [each.moveaxis(place, axis).squeeze(*extra) for each in results]


@works_around("axes", kinds=" ".join(sorted(REDUCTIONS)))
def on_axes_that_are_taken(op: Match, b: Builder) -> Expr:
    x, axes, allowed = op.inputs[0], reduced_axes(op), op.target.allowance(op.raw, "axes")
    require(x.rank <= _MOST_AXES)
    choices = (each for each in combinations(range(x.rank), len(axes)) if each in allowed)
    places = present(next(choices, None))
    order = [axis for axis in range(x.rank) if axis not in axes]
    for place, axis in zip(places, axes):
        order.insert(place, axis)
    reduced = b.op(op.kind, x.transpose(*order), list(places), keepdims=0)
    return reduced.unsqueeze(*axes) if op.attrs["keepdims"] else reduced


@works_around("steps", kinds="Slice")
def first_of_each_run(op: Match, b: Builder) -> Expr:
    """An axis is folded into runs as long as the step."""
    x = op.inputs[0]
    for axis, places in slices_of(op.raw).items():
        count, step, sizes = len(places), places.step, x.dims
        require(step > 0)
        if step == 1 or count < 2:
            x = x.slice(axis, places.start, places.start + count)
            continue
        start = max(min(places.start, x.length(axis) - count * step), places.start - step + 1, 0)
        x = x.slice(axis, start, start + count * step)
        if lacking := count * step - x.length(axis):
            x = b.concat([x, x.slice(axis, 0, lacking)], axis)
        runs = x.reshape(*sizes[:axis], count, step, *sizes[axis + 1 :])
        x = runs.slice(axis + 1, places.start - start, places.start - start + 1).squeeze(axis + 1)
    return x


@works_around("k", "K", kinds="TopK")
def in_blocks(op: Match, b: Builder) -> list[Expr]:
    """Neighbouring blocks are sorted together, from the back, which takes the best to the front."""
    x, most = op.inputs[0], op.target.allowance(op.raw, "k", "K").most
    axis = x.axis(op.attrs["axis"])
    k = op.attrs.get("k") or op.inputs[1].ints("its k")[0]
    require(k > most >= 2)
    half = int(most) // 2
    starts, wanted = range(0, x.length(axis), half), -(-k // half)
    require(len(starts) * wanted <= _MOST_SORTS)
    places = b.Expand(b.iota(x.length(axis)).along(axis, x.rank), b.Shape(x))
    blocks = [[each.slice(axis, n, n + half) for each in (x, places)] for n in starts]
    for done in range(wanted):
        for n in reversed(range(done, len(blocks) - 1)):
            values, indices = (b.concat(pair, axis) for pair in zip(blocks[n], blocks[n + 1]))
            largest = op.attrs.get("largest", 1)
            values, order = b.multi(
                "TopK", 2, values, [values.length(axis)], axis=axis, largest=largest
            )
            both = values, b.GatherElements(indices, order.within(0), axis=axis)
            blocks[n] = [each.slice(axis, 0, half) for each in both]
            blocks[n + 1] = [each.slice(axis, half) for each in both]
    return [b.concat(parts, axis).slice(axis, 0, k) for parts in zip(*blocks[:wanted])]


@works_around("not_after")
def with_something_between(op: Match, b: Builder) -> list[Expr]:
    """A fusion barrier: an Identity, or failing that an axis that is added and removed."""
    kinds = op.target.kept_apart(op.kind)
    require(not op.regions)

    def apart(x: Expr | None) -> Expr | None:
        if x is None or x.value.op is None or x.value.op.kind not in kinds:
            return x
        is_free = "Identity" not in kinds and op.target.has("Identity")
        return b.copy(x) if is_free else x.unsqueeze(0).squeeze(0)

    return op.again_multi(op.output_count, *map(apart, op.operands))
