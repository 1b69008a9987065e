"""Slice and Split."""

from __future__ import annotations

from functools import reduce
from itertools import accumulate, pairwise

from onnxc.dialects.onnx.shapes.slicing import OPEN_ENDS
from onnxc.ir import dims
from onnxc.ir.dtypes import INT64
from onnxc.passes.formulas.indices import from_the_front, per_axis, slices_of
from onnxc.passes.rewriting import (
    Builder,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    present,
    raises,
    require,
    works_around,
)

REVIEWED = keeps_meaning("Slice", 11, 13)


@lowers("Slice", 11)
def axes_from_the_front(op: Match, b: Builder) -> Revision:
    x, starts, ends = op.inputs
    axes = op.optional("axes")
    if axes is None or axes.bounds[0] >= 0:
        return op.revised()
    axes = from_the_front(axes, b.Shape(x).dim(0)).within(0).cast(axes.dtype)
    return op.revised([x, starts, ends, axes, op.optional("steps")])


@lowers("Slice", 10)
def amounts_to_attributes(op: Match, b: Builder) -> Revision:
    (x, starts, ends), axes, steps = op.inputs, op.optional("axes"), op.optional("steps")
    require(steps is None or steps.bounds == (1, 1))
    return op.revised(
        [x],
        starts=starts.ints("its starts"),
        ends=ends.ints("its ends"),
        axes=None if axes is None else axes.ints("its axes"),
    )


@decomposes("Slice", 10, 11, 13)
def along_every_axis(op: Match, b: Builder) -> Expr:
    """Axes that arrive at run time: slice them all, most of them whole."""
    (x, starts, ends), axes, steps = op.inputs, op.optional("axes"), op.optional("steps")
    require(not axes.is_const if axes is not None else starts.value.static_shape is None)
    axes = b.iota(starts.dim(0)) if axes is None else axes
    steps = None if steps is None else per_axis(steps, axes, x.rank, 1)
    starts, ends = per_axis(starts, axes, x.rank, 0), per_axis(ends, axes, x.rank, INT64.limits[1])
    return b.Slice(x, starts, ends, list(range(x.rank)), steps)


@works_around("disputed-shape", kinds="Slice")
def open_ends_in_the_right_direction(op: Match, b: Builder) -> Expr:
    (x, starts, ends), axes, steps = op.inputs, op.optional("axes"), present(op.optional("steps"))
    pairs = zip(ends.ints("its ends"), steps.ints("its steps"))
    listed = [ends.dtype.limits[0] if end in OPEN_ENDS and step < 0 else end for end, step in pairs]
    return op.again(x, starts, b.constant(listed, ends.dtype), axes, steps)


@works_around("dropped-tails", "open-ends", "several-cuts", kinds="Slice")
def one_exact_cut_at_a_time(op: Match, b: Builder) -> Expr:
    x = op.inputs[0]
    for axis, places in slices_of(op.raw).items():
        require(places and places.step > 0)
        if len(places) < x.length(axis):
            x = x.slice(axis, places.start, places[-1] + 1, places.step)
    return x


def _is_open(end: Expr) -> Expr:
    """Whether onnxruntime would go all the way, whatever the direction."""
    if not end.is_const and end.bounds[1] <= dims.MAX_SIZE and end.bounds[1] != OPEN_ENDS[0]:
        return end.b.constant(False)  # It is computed from sizes.
    possible = [end == n for n in OPEN_ENDS if end.bounds[0] <= n <= end.bounds[1]]
    return reduce(Expr.__or__, possible) if possible else end.b.constant(False)


@decomposes("Slice", 10, 11, 13)
def by_gathering(op: Match, b: Builder) -> Expr:
    (x, starts, ends), axes, steps = op.inputs, op.optional("axes"), op.optional("steps")
    listed = range(starts.length(0)) if axes is None else axes.ints("its axes")
    for number, axis in enumerate(listed):
        start, end = (each.cast(INT64).take(number) for each in (starts, ends))
        step = b.constant(1) if steps is None else steps.cast(INT64).take(number)
        size = x.dim(axis)
        backwards = (step < 0).cast(INT64)
        start = b.Min(b.Max(from_the_front(start, size), 0), size - backwards)
        is_open = _is_open(end) if backwards.bounds[1] else b.constant(False)
        end = b.Min(b.Max(from_the_front(end, size), -backwards), size - backwards)
        if is_open.bounds[1]:
            end = (end - (end + 1) * is_open.cast(INT64) * backwards).within(-1)
        step = b.Max(b.Min(step, dims.MAX_SIZE), -dims.MAX_SIZE)  # Range is cheaper when bounded.
        x = x.take(b.Range(start, end, step), axis)
    return x


@lowers("Split", 18)
def explicit_parts(op: Match, b: Builder) -> Revision:
    (x,), count = op.inputs, op.output_count
    if op.optional("split") is not None:
        return op.revised(num_outputs=None)
    size = x.dim(op.attrs["axis"])
    if not size.is_const and dims.quotient(size.elements[0], count) * count == size.elements[0]:
        return op.revised(num_outputs=None)
    chunk = (size + (count - 1)) / count
    parts = b.vector(*[chunk] * (count - 1), size - chunk * (count - 1))
    return op.revised([x, parts], num_outputs=None)


@raises("Split", 18)
def counted_parts(op: Match, b: Builder) -> Revision:
    return op.revised(num_outputs=op.output_count if op.optional("split") is None else None)


@lowers("Split", 13)
def parts_to_attribute(op: Match, b: Builder) -> Revision:
    parts = op.optional("split")
    return op.revised(op.inputs, split=None if parts is None else parts.ints("its parts") or None)


@decomposes("Split", 13)
def by_slicing(op: Match, b: Builder) -> list[Expr]:
    (x,), parts, axis, count = op.inputs, op.optional("split"), op.attrs["axis"], op.output_count
    if parts is None:
        sizes = [x.dim(axis) / count] * count
    else:
        sizes = [parts.take(n).within(0) for n in range(count)]
    edges = list(accumulate(sizes, initial=b.constant(0)))
    slice_takes_inputs = (schema := op.target.schema("Slice")) and "starts" in schema.positions
    if slice_takes_inputs or (schema and all(edge.is_const for edge in edges)):
        return [x.slice(axis, start, end) for start, end in pairwise(edges)]
    return [x.take(b.iota(size) + start, axis) for start, size in zip(edges, sizes)]
