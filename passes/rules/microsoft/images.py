"""CropAndResize and MaxpoolWithMask."""

from __future__ import annotations

from dataclasses import replace

from onnxc.ir.dtypes import BOOL, FLOAT, INT64
from onnxc.passes.formulas.windows import Sweep, is_same_padded, sweeps
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, require


def _coordinates(start: Expr, end: Expr, size: Expr, count: Expr) -> Expr:
    """Where each box is sampled along one axis, as [boxes, count].

    Every step rounds as in the kernel, since that decides whether a point is inside the image.
    """
    b, steps = start.b, start.b.iota(count)
    last, gaps = (size - 1).cast(start.dtype), b.Max(count - 1, 1).cast(start.dtype)
    spread = start * last + steps.cast(start.dtype) * ((end - start) * last / gaps)
    spread = b.Where(steps == 0, start * last, b.Where(steps == count - 1, end * last, spread))
    return b.Where(count == 1, (start + end) * 0.5 * last, spread)


@decomposes("com.microsoft.CropAndResize")
def sampled_boxes(op: Match, b: Builder) -> Expr:
    (x, boxes, images, counts), mode = op.inputs, op.attrs["mode"].lower()
    require(mode in ("bilinear", "nearest"), f"its mode '{mode}' is unknown")
    x, boxes = x.at_least_float(), boxes.at_least_float()
    batch, channels, height, width = x.dims
    pixels = x.transpose(0, 2, 3, 1).reshape(batch * height * width, channels)

    def along(axis: int, size: Expr) -> tuple[Expr, Expr]:
        start, end = boxes.take([axis], 1), boxes.take([axis + 2], 1)
        count = counts.take(axis).cast(INT64).within(1)
        points = _coordinates(start, end, size, count).unsqueeze(2 - axis)
        is_inside = (points >= 0) & (points <= (size - 1).cast(x.dtype))
        return b.Where(is_inside, points, 0), is_inside

    def at(row: Expr, column: Expr) -> Expr:
        rows = images.cast(INT64).along(0, 3) * height + row.cast(INT64)
        return pixels.take(rows * width + column.cast(INT64))

    def between(low: Expr, high: Expr, points: Expr) -> Expr:
        return low + (high - low) * (points - b.Floor(points)).unsqueeze(3)

    (down, has_row), (across, has_column) = along(0, height), along(1, width)
    if mode == "nearest":  # Halves round up.
        y = at(*(b.Floor(p) + (p - b.Floor(p) >= 0.5).cast(x.dtype) for p in (down, across)))
    else:
        top, bottom = (
            between(at(row, b.Floor(across)), at(row, b.Ceil(across)), across)
            for row in (b.Floor(down), b.Ceil(down))
        )
        y = between(top, bottom, down)
    y = b.Where((has_row & has_column).unsqueeze(3), y, op.attrs["extrapolation_value"])
    return y.transpose(0, 3, 1, 2).cast(op.dtype)


def _clamped_taps(op: Match, sweep: Sweep) -> Expr:
    """The positions in each window, as [kernel, count]. Padding repeats the nearest element."""
    if not is_same_padded(op):  # The kernel divides towards zero, so it may keep a short window.
        room = sweep.size + sweep.before + sweep.after - sweep.window.span
        sweep = replace(sweep, count=(room / sweep.window.stride + 1).within(0))
    return op.b.Min(op.b.Max(sweep.taps() - sweep.before, 0), sweep.size - 1)


def _mask_of_each_element(x: Expr, mask: Expr) -> Expr:
    """The kernel finds a channel's mask at its offset in `x`, modulo the mask's channel count.

    With several spatial axes, it never masks a channel's first element.
    """
    b, area = x.b, x.b.product(x.dims[2:])
    offsets = (b.iota(b.product(x.dims[:2])) * area) % b.product(mask.dims[:2])
    is_kept = mask.cast(BOOL).flatten().take(offsets.unsqueeze(1) + b.iota(area))
    return (is_kept | (b.iota(area) == 0) if x.rank > 3 else is_kept).reshape(*x.dims)


@decomposes("com.microsoft.MaxpoolWithMask")
def largest_before_the_mask(op: Match, b: Builder) -> Expr:
    """Each row of a window ends at its first masked element. NaN is never the largest."""
    x, mask = op.inputs
    require(len(op.attrs["kernel_shape"] or ()) == x.rank - 2 > 0, "its kernel misses an axis")
    *outer, inner = (_clamped_taps(op, each) for each in sweeps(op))
    is_kept, last = _mask_of_each_element(x, mask), x.rank - 1
    best, is_open = b.constant(FLOAT.limits[0], x.dtype), b.constant(True)
    for step in range(inner.length(0)):
        places = inner.take(step)
        value, is_open = x.take(places, last), is_kept.take(places, last) & is_open
        best = b.Where(is_open & (value > best), value, best)
    for axis, taps in enumerate(outer, 2):
        best = b.ReduceMax(best.take(taps, axis), [axis], keepdims=0)
    return best
