"""Convolutions and pools past a consumer's limits, as others of their own kind within them."""

from __future__ import annotations

import math
from functools import reduce
from itertools import product
from operator import add
from typing import Any

from onnxc.dialects.onnx.shapes.windows import Window
from onnxc.passes.formulas.windows import (
    counted_taps,
    is_same_padded,
    padded,
    pads_of,
    plus_bias,
    sweeps,
    windows,
)
from onnxc.passes.rewriting import (
    LAST,
    Builder,
    Expr,
    Match,
    is_power_of_two,
    require,
    works_around,
)

_MOST_PARTS = 64
_END = 2**63 - 1
_OF_PADDING = "pads", "uneven-pads", "narrow-images", "auto_pad", "ceil_mode"
_BARE = dict.fromkeys(("pads", "auto_pad", "ceil_mode"))


def _explicit(op: Match) -> list[Window]:
    """The windows, with SAME padding as numbers."""
    require(op.output_count == 1 and not op.attrs.get("ceil_mode"))
    if not is_same_padded(op):
        return windows(op)
    found = []
    for each in sweeps(op):
        (before,), (after,) = each.before.ints("its padding"), each.after.ints("its padding")
        found.append(each.window._replace(before=before, after=after))
    require(all(each.before >= 0 for each in found))
    return found


def _spelled(op: Match, axes: list[Window]) -> dict[str, Any]:
    kernels, strides, dilations, befores, afters = map(list, zip(*axes))
    attrs = {
        "auto_pad": None,
        "kernel_shape": kernels,
        "strides": strides,
        "pads": befores + afters,
    }
    return attrs | ({"dilations": dilations} if op.attrs.get("dilations") else {})


def _most_allowed(op: Match, measure: str) -> int:
    most = op.target.allowance(op.raw, measure).most
    require(1 <= most < math.inf)
    return int(most)


def _padded(x: Expr, axes: list[Window]) -> tuple[Expr, list[Window]]:
    x = padded(x, [each.before for each in axes], [each.after for each in axes])
    return x, [each._replace(before=0, after=0) for each in axes]


@works_around("ranks", kinds="AveragePool Conv ConvTranspose LpPool MaxPool")
def one_axis_as_two(op: Match, b: Builder) -> Expr:
    require(op.inputs[0].rank == 3 and op.output_count == 1)
    attrs: dict[str, Any] = {}
    for name, given in op.raw.attrs.items():
        if name == "pads":
            attrs[name] = [0, given[0], 0, given[1]]
        elif isinstance(given, tuple):
            require(len(given) == 1)
            attrs[name] = [int(name != "output_padding"), *given]
    operands = [x.unsqueeze(2) for x in op.inputs[:2]]
    return op.again(*operands, *op.operands[2:], **attrs).squeeze(2)


@works_around("kernel_shape", kinds="Conv")
def kernel_in_parts(op: Match, b: Builder) -> Expr:
    x, axes = _padded(op.inputs[0], _explicit(op))
    most = _most_allowed(op, "kernel_shape")
    corners = list(product(*(range(0, each.kernel, most) for each in axes)))
    require(1 < len(corners) <= _MOST_PARTS)
    parts = []
    for corner in corners:
        data, weight, own = x, op.inputs[1], []
        for axis, (start, window) in enumerate(zip(corner, axes), 2):
            end = min(start + most, window.kernel)
            own.append(window._replace(kernel=end - start))
            if end - start < window.kernel:
                behind = (end - window.kernel) * window.dilation
                data = data.slice(axis, start * window.dilation, behind or _END)
                weight = weight.slice(axis, start, end)
        parts.append(op.again(data, weight, **_spelled(op, own)))
    return plus_bias(reduce(add, parts), op.optional("B"))


@works_around("group", "partial-groups", "square-groups", kinds="Conv")
def one_for_each_group(op: Match, b: Builder) -> Expr:
    (x, weight), bias, groups = op.inputs, op.optional("B"), op.attrs["group"]
    require(1 < groups <= _MOST_PARTS)
    inputs, outputs = weight.length(1), weight.length(0) // groups
    parts = []
    for n in range(groups):
        own = (w.slice(0, n * outputs, (n + 1) * outputs) for w in (weight, bias) if w is not None)
        parts.append(op.again(x.slice(1, n * inputs, (n + 1) * inputs), *own, group=1))
    return b.concat(parts, 1)


@works_around("group", kinds="Conv")
def one_product_for_each_tap(op: Match, b: Builder) -> Expr:
    """For a depthwise one with too many channels for that."""
    weight = op.inputs[1]
    require(weight.length(1) == 1 and weight.length(0) == op.attrs["group"])
    x, axes = _padded(op.inputs[0], _explicit(op))
    taps = list(product(*(range(each.kernel) for each in axes)))
    require(len(taps) <= _MOST_PARTS)

    def term(tap: tuple[int, ...]) -> Expr:
        data, factor = x, weight
        for axis, (place, window) in enumerate(zip(tap, axes), 2):
            behind = (place + 1 - window.kernel) * window.dilation
            data = data.slice(axis, place * window.dilation, behind or _END, window.stride)
            factor = factor.slice(axis, place, place + 1)
        return data * factor.moveaxis(0, 1)

    return plus_bias(reduce(add, map(term, taps)), op.optional("B"))


@works_around("sizes", kinds="Conv")
def channels_in_parts(op: Match, b: Builder) -> Expr:
    (x, weight), most = op.inputs, _most_allowed(op, "sizes")
    require(op.attrs["group"] == 1)
    rows, columns = (
        [(n, n + most) for n in range(0, weight.length(axis), most)] for axis in (0, 1)
    )
    require(1 < len(rows) * len(columns) <= _MOST_PARTS)
    sums = [
        reduce(add, (op.again(x.slice(1, *c), weight.slice(0, *row).slice(1, *c)) for c in columns))
        for row in rows
    ]
    return plus_bias(b.concat(sums, 1), op.optional("B"))


@works_around("auto_pad", "required", kinds="AveragePool Conv MaxPool")
def same_padding_as_numbers(op: Match, b: Builder) -> Expr:
    require(op.attrs["auto_pad"] != "NOTSET")
    return op.again(*op.operands, **_spelled(op, _explicit(op)))


@works_around("uneven-pads", "narrow-images", "pads", "auto_pad", kinds="Conv")
def padded_beforehand(op: Match, b: Builder) -> Expr:
    axes = _explicit(op)
    require(any(each.before or each.after for each in axes))
    x, axes = _padded(op.inputs[0], axes)
    return op.again(x, *op.operands[1:], **_spelled(op, axes))


@works_around("quantized-patches", kinds="Conv")
def on_whole_patches(op: Match, b: Builder) -> Expr:
    """Windows that tile an image become its channels, and a kernel of one pixel reads those."""
    axes, (x, w) = _explicit(op), op.inputs[:2]
    require(len(axes) == 2 and all(each.kernel == each.span == each.stride for each in axes))
    x, axes = _padded(x, axes) if any(each.before or each.after for each in axes) else (x, axes)
    high, wide = (each.kernel for each in axes)
    rows, columns = x.length(2) // high, x.length(3) // wide
    require(rows and columns)
    x = x.slice(2, 0, rows * high).slice(3, 0, columns * wide)
    # In two steps, since RKNN may take a Transpose of five axes for that of windowed attention.
    strips = b.Transpose(x.reshape(-1, high, columns, wide), perm=[0, 1, 3, 2])
    patches = b.Transpose(strips.reshape(-1, rows, high * wide, columns), perm=[0, 2, 1, 3])
    planes = patches.reshape(-1, x.length(1) * high * wide, rows, columns)
    kernel = w.reshape(w.length(0), w.length(1) * high * wide, 1, 1)
    return b.Conv(planes, kernel, op.optional("B"), group=op.attrs["group"])


@works_around("strides", "unequal-strides", "strided-planes", kinds="AveragePool Conv MaxPool")
@works_around("halved-colours", "quantized-patches", kinds="Conv")
def every_window_and_then_some(op: Match, b: Builder) -> Expr:
    axes = _explicit(op)
    require(any(each.stride > 1 for each in axes))
    y = op.again(*op.operands, **_spelled(op, [each._replace(stride=1) for each in axes]))
    for axis, window in enumerate(axes, 2):
        y = y.slice(axis, step=window.stride) if window.stride > 1 else y
    return y


@works_around("late-windows", "oversized-windows", kinds="AveragePool LpPool MaxPool")
def padded_instead_of_rounded_up(op: Match, b: Builder) -> list[Expr]:
    """With the right padding after each axis, rounding down gives the same windows."""
    require(not op.attrs.get("count_include_pad"))
    axes = [each.rounded_up() for each in windows(op)]
    require(all(each.after < each.kernel for each in axes))  # Runtimes insist on it.
    pads = pads_of(axes)
    return op.again_multi(op.output_count, *op.inputs, pads=pads, auto_pad=None, ceil_mode=None)


@works_around("count_include_pad", kinds="AveragePool")
def no_padding_to_count(op: Match, b: Builder) -> Expr:
    require(all(each.before.bounds == each.reach.bounds == (0, 0) for each in sweeps(op)))
    return op.again(*op.inputs, count_include_pad=1 - op.attrs["count_include_pad"])


def _margins(op: Match) -> tuple[list[Expr], list[Expr]]:
    """What the windows cover before and after each axis."""
    axes = sweeps(op)
    require(op.output_count == 1 and all(each.before.bounds[0] >= 0 for each in axes))
    after = [n.reach if n.reach.is_const or op.attrs.get("ceil_mode") else n.after for n in axes]
    return [each.before for each in axes], after


@works_around(*_OF_PADDING, kinds="MaxPool", priority=LAST)
def edges_repeated_beforehand(op: Match, b: Builder) -> Expr:
    """A window that reaches into the padding holds the edge anyway.

    Some toolchains merge any constant padding back into the pool.
    """
    (x,), (before, after) = op.inputs, _margins(op)
    require(all(max(n.before, n.after) < n.kernel == n.span for n in windows(op)))
    require(all(size.bounds[0] > 0 for size in x.dims) and op.target.has("Pad"))
    return op.again(b.Pad(x, b.vector(0, 0, *before, 0, 0, *after), mode="edge"), **_BARE)


@works_around(*_OF_PADDING, kinds="MaxPool", priority=LAST)
def least_value_padded_beforehand(op: Match, b: Builder) -> Expr:
    least = -math.inf if op.dtype.is_float else op.dtype.limits[0]
    return op.again(padded(op.inputs[0], *_margins(op), least), **_BARE)


@works_around(*_OF_PADDING, "count_include_pad", kinds="AveragePool", priority=LAST)
def zeros_padded_beforehand(op: Match, b: Builder) -> Expr:
    """The mean then counts all of the padding, which a factor for each window makes up for."""
    (x,), taps = op.inputs, math.prod(op.attrs["kernel_shape"])
    means = op.again(padded(x, *_margins(op)), count_include_pad=None, **_BARE)
    factor = taps / counted_taps(op, sweeps(op), x.at_least_float().dtype)
    if factor.bounds == (1, 1):
        return means
    op.rounds(x, "a mean over the padding too, times a factor,")
    return means * factor.cast(x.dtype)


@works_around("kernel_shape", kinds="AveragePool MaxPool")
def pools_in_cascade(op: Match, b: Builder) -> Expr:
    (x,), axes = op.inputs, _explicit(op)
    most = _most_allowed(op, "kernel_shape")
    require(most > 1 and all(each.dilation == 1 for each in axes))
    peel = _smaller_maximum if op.kind == "MaxPool" else _smaller_mean
    while any(each.kernel > most for each in axes):
        first, axes = map(list, zip(*(peel(each, most) for each in axes)))
        if op.kind == "AveragePool" and not is_power_of_two(math.prod(n.kernel for n in first)):
            op.rounds(op.inputs[0], "a mean of means")
        x = op.again(x, **_spelled(op, first))
    return op.again(x, **_spelled(op, axes))


def _smaller_maximum(window: Window, most: int) -> tuple[Window, Window]:
    """Two windows that cover the same elements. Each has less padding than its own length."""
    extra = min(most - 1, max(window.kernel - most, 0))
    if not extra:
        return Window(1, 1, 1, 0, 0), window
    rest = window.kernel - extra
    before, after = (max(min(pad, extra // 2), pad - rest + 1) for pad in window[3:])
    first = Window(extra + 1, 1, 1, before, after)
    return first, Window(rest, window.stride, 1, window.before - before, window.after - after)


def _smaller_mean(window: Window, most: int) -> tuple[Window, Window]:
    """A mean of means, of tiles that divide both the window and its stride."""
    if window.kernel <= most:
        return Window(1, 1, 1, 0, 0), window
    common = math.gcd(window.kernel, window.stride)
    tile = max(size for size in range(1, most + 1) if common % size == 0)
    require(tile > 1 and not window.before and not window.after)
    return Window(tile, tile, 1, 0, 0), Window(
        window.kernel // tile, window.stride // tile, 1, 0, 0
    )
