"""Recipes for ONNX's own operators. Types and signatures come from the schemas."""

import math

import numpy as np

from graphs import DTYPES, code, require
from growing import recipe


def ordered(*values):
    """ONNX leaves the order of NaN open."""
    require(not any(np.isnan(each.data.astype(float)).any() for each in values))


def is_float(x):
    return x.dtype.kind == "f"


@recipe("Abs Neg Floor Ceil Round Not BitwiseNot IsNaN Identity Size NonZero")
def exact_unary(g, kind):
    return g.add(kind, g.operand(kind, ranks=(kind == "NonZero", 5)))


@recipe("Relu Sign ThresholdedRelu")
def ordered_unary(g, kind):
    ordered(x := g.operand(kind))
    return g.add(kind, x)


@recipe("""Sigmoid Tanh Erf Exp Sinh Cosh Asinh Atanh Acosh Atan Softplus Softsign HardSwish
    Mish Swish Gelu Elu Selu Celu LeakyRelu HardSigmoid Shrink Sqrt Log Reciprocal""")
def function(g, kind):
    x = g.operand(kind, tame=True)
    require(is_float(x))
    return g.add(
        kind, x, exact=False, alpha=g.pick(None, 0.5, 1.75), approximate=g.pick(None, "tanh")
    )


@recipe("IsInf")
def is_inf(g, kind):
    return g.add(kind, g.operand(kind), detect_negative=g.pick(1, 0), detect_positive=g.pick(1, 0))


def pair(g, kind, tame=False):
    x = g.operand(kind, tame=tame)
    peers = [
        y for y in g.pool if y.exact and y.dtype == x.dtype and y.shape == x.shape and not tame
    ]
    y = g.pick(*peers) if peers and g.chance(3) else g.like(x, g.broadcastable(x.shape), tame)
    return (y, x) if g.chance(3) else (x, y)


@recipe("""Add Sub Mul Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr
    BitwiseXor""")
def binary(g, kind):
    x, y = pair(g, kind)
    return g.add(kind, x, y, exact=x.dtype != np.float16 or kind not in ("Add", "Sub", "Mul"))


@recipe("Max Min")
def extreme(g, kind):
    ordered(*(operands := pair(g, kind)))
    return g.add(kind, *operands, *operands[: g.between(0, 1)])


@recipe("Sum Mean Pow PRelu")
def rounded_binary(g, kind):
    x, y = pair(g, kind, tame=True)
    require(is_float(x) or (y.data >= 0).all())
    require(kind != "PRelu" or np.broadcast_shapes(x.shape, y.shape) == x.data.shape)
    return g.add(kind, x, y, exact=False)


@recipe("Div Mod")
def division(g, kind):
    x, y = pair(g, kind)
    if not is_float(x):
        require(y.data.all() and not ((x.data == np.iinfo(x.dtype).min) & (y.data == -1)).any())
    return g.add(kind, x, y, fmod=g.pick(1, 0), exact=not is_float(x))


@recipe("BitShift")
def shift(g, kind):
    x = g.operand(kind)
    counts = g.numbers().integers(8 * x.dtype.itemsize, size=g.broadcastable(x.shape))
    return g.add(kind, x, g.given(np.asarray(counts, x.dtype)), direction=g.pick("LEFT", "RIGHT"))


@recipe("Where")
def where(g, kind):
    x = g.operand(kind, moved=True, position=1)
    mask = g.given(g.data(bool, g.broadcastable(x.shape)))
    return g.add(kind, mask, *g.random.sample([x, g.like(x, g.broadcastable(x.shape))], 2))


@recipe("Clip")
def clip(g, kind):
    x = g.operand(kind)
    require(np.isfinite(x.data.astype(float)).all())
    low, high = (g.pick(None, g.data(x.dtype, [], tame=True)) for _ in range(2))
    require(g.opset >= 13 or low is None or high is None or low <= high)
    return g.add(kind, x, min=low, max=high)


@recipe("Cast CastLike")
def cast(g, kind):
    x, dtype = g.operand(kind), g.pick(*DTYPES)
    if is_float(x) and dtype.kind in "iu":
        require(
            ((x.data >= np.iinfo(dtype).min) & (x.data.astype(float) < np.iinfo(dtype).max)).all()
        )
    like = [g.given(g.data(dtype, [1]))] * (kind == "CastLike")
    # onnxruntime skips the rounding to float16 between two of its own casts.
    return g.add(kind, x, *like, to=code(dtype), exact=dtype != np.float16)


@recipe("""ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare
    ReduceLogSumExp""")
def reduction(g, kind):
    selects = kind in ("ReduceMax", "ReduceMin")
    x = g.operand(kind, tame=not selects, empty=kind not in ("ReduceMean", "ReduceLogSumExp"))
    ordered(x)
    require(kind != "ReduceProd" or x.data.size < 12)
    require(is_float(x) or kind not in ("ReduceMean", "ReduceL2", "ReduceLogSumExp"))
    axes, keep, noop = g.pick(g.axes(x.rank), None), g.pick(1, 0), g.pick(0, 0, 1)
    return g.add(kind, x, axes=axes, keepdims=keep, noop_with_empty_axes=noop, exact=selects)


@recipe("ArgMax ArgMin Hardmax")
def position(g, kind):
    ordered(x := g.operand(kind, ranks=(1, 5), empty=False))
    return g.add(
        kind, x, axis=g.axis(x.rank), keepdims=g.pick(1, 0), select_last_index=g.pick(0, 1)
    )


@recipe("Softmax LogSoftmax LpNormalization")
def along_an_axis(g, kind):
    x = g.operand(kind, ranks=(1, 5), tame=True)
    return g.add(kind, x, axis=g.axis(x.rank), p=g.pick(2, 1), exact=False)


@recipe("CumSum CumProd")
def running(g, kind):
    x = g.operand(kind, ranks=(1, 4), tame=kind == "CumProd" or g.chance())
    require(not is_float(x) or (np.abs(x.data[np.isfinite(x.data)]) < 100).all())
    flags = {"exclusive": g.pick(0, 1), "reverse": g.pick(0, 1)}
    return g.add(kind, x, axis=g.axis(x.rank), exact=not is_float(x), **flags)


@recipe("TopK")
def top(g, kind):
    ordered(x := g.operand(kind, ranks=(1, 4), empty=False))
    axis = g.axis(x.rank)
    k = g.between(1, x.shape[axis])
    return g.add(kind, x, outputs=2, k=k if g.opset < 10 else [k], axis=axis, largest=g.pick(1, 0))


@recipe("Unique")
def unique(g, kind):
    x = g.operand(kind, ranks=(1, 3), tame=True, empty=False)
    return g.add(kind, x, outputs=4, sorted=g.pick(1, 0), axis=g.pick(None, g.axis(x.rank)))


@recipe("Shape")
def shape(g, kind):
    x = g.operand(kind, moved=True)
    start, end = (g.pick(None, g.between(-6, 6)) for _ in range(2))
    result = g.add(kind, x, start=start, end=end)
    result.exact = True
    return result


def sizes(g, wanted):
    """A shape: as given, or put together from the shapes of earlier values."""
    pieces = []
    for size in wanted if g.chance() else ():
        twins = [(y, n) for y in g.pool for n in range(y.rank) if y.shape[n] == size]
        if twins:
            y, axis = g.pick(*twins)
            pieces.append(g.add("Gather", g.add("Shape", y), g.constant([axis])))
            pieces[-1].exact = True
            if g.chance(3):  # The same size, the long way round.
                factor = g.constant([g.between(2, 3)])
                there, back = g.pick(("Mul", "Div"), ("Add", "Sub"))
                pieces[-1] = g.add(back, g.add(there, pieces[-1], factor), factor)
        else:
            pieces.append(g.constant([size]))
    return (
        g.add("Concat", *pieces, axis=0) if pieces else g.given(np.array(wanted, np.int64), False)
    )


@recipe("Reshape")
def reshape(g, kind):
    x, allow_zero = g.operand(kind, moved=True), int(g.opset >= 14 and g.chance())
    wanted = g.pick(x.shape, g.random.sample(x.shape, x.rank))[:]
    if len(wanted) > 1 and g.chance():
        at = g.between(0, len(wanted) - 2)
        wanted[at : at + 2] = [wanted[at] * wanted[at + 1]]
    if g.chance(3):
        wanted.insert(g.between(0, len(wanted)), 1)
    if wanted and x.data.size and g.chance(3):
        wanted[g.between(0, len(wanted) - 1)] = g.pick(-1, -1 if allow_zero else 0)
    return g.add(kind, x, sizes(g, wanted), allowzero=allow_zero)


@recipe("Expand")
def expand(g, kind):
    x = g.operand(kind, ranks=(0, 4), moved=True)
    wanted = [g.pick(size, 1) if size != 1 else g.between(1, 3) for size in x.shape]
    return g.add(kind, x, sizes(g, g.pick(wanted, wanted[1:], [2, *wanted])))


@recipe("ConstantOfShape")
def filled(g, kind):
    return g.add(kind, sizes(g, g.shape()), value=g.data(g.pick(*DTYPES), [1]))


@recipe("Tile")
def tile(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True)
    return g.add(kind, x, repeats=[g.pick(1, 2, 1, 3, 1, 0) for _ in x.shape])


@recipe("Range")
def count(g, kind):
    dtype = g.pick(*g.dtypes(kind))
    numbers = g.between(-9, 9), g.between(-9, 9), g.pick(1, 2, -1, -3)
    scale = g.pick(1, 0.25) if dtype.kind == "f" else 1
    return g.add(kind, *(g.given(np.array(each * scale, dtype)) for each in numbers))


@recipe("Squeeze")
def squeeze(g, kind):
    x = g.operand(kind, moved=True)
    axes = [
        g.maybe_negative(n, x.rank) for n in g.some([n for n in range(x.rank) if x.shape[n] == 1])
    ]
    return g.add(kind, x, axes=axes or None)


@recipe("Unsqueeze")
def unsqueeze(g, kind):
    x, added = g.operand(kind, ranks=(0, 4), moved=True), g.between(1, 2)
    axes = g.random.sample(range(x.rank + added), added)
    return g.add(kind, x, axes=[g.maybe_negative(axis, x.rank + added) for axis in axes])


@recipe("Flatten Transpose")
def rearrange(g, kind):
    x = g.operand(kind, ranks=(1, 5), moved=True)
    order = g.pick(None, g.random.sample(range(x.rank), x.rank))
    return g.add(kind, x, axis=g.pick(g.axis(x.rank), x.rank), perm=order)


@recipe("Concat")
def concat(g, kind):
    x = g.operand(kind, ranks=(1, 5), moved=True)
    axis, shape = g.axis(x.rank), x.shape
    shape[axis] = g.between(0, 3)
    return g.add(kind, *g.random.sample([x, x, g.like(x, shape)], g.between(1, 3)), axis=axis)


@recipe("Split")
def split(g, kind):
    x, parts = g.operand(kind, ranks=(1, 4), moved=True), g.between(1, 3)
    axis = g.axis(x.rank)
    cuts = [0, *sorted(g.between(0, x.shape[axis], parts - 1)), x.shape[axis]]
    if g.chance():
        return g.add(kind, x, outputs=parts, axis=axis, split=np.diff(cuts).tolist())
    return g.add(kind, x, outputs=parts, axis=axis, num_outputs=parts)


@recipe("Slice")
def cut(g, kind):
    x = g.operand(kind, ranks=(1, 5), moved=True)
    require(axes := g.axes(x.rank))
    steps = [g.pick(1, 1, 2, -1, -2) for _ in axes]
    starts = [g.pick(g.between(-6, 6), 0, -1, 2**63 - 1) for _ in axes]
    ends = [g.pick(g.between(-6, 6), -(2**63), 2**63 - 1, 0) for _ in steps]
    if g.opset >= 10 and g.chance(4):
        return g.add(kind, x, g.given(np.array(starts), False), sizes(g, ends), axes=axes)
    return g.add(kind, x, starts=starts, ends=ends, axes=axes, steps=g.pick(steps, None))


@recipe("Pad")
def pad(g, kind):
    mode = g.pick("constant", "edge", "reflect", *["wrap"] * (g.opset >= 19))
    x = g.operand(kind, ranks=(1, 4), moved=True, empty=mode == "constant")
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance() else None
    lengths = x.shape if axes is None else [x.shape[axis] for axis in axes]
    require(lengths)
    pads = [
        g.between(-(n > 2 and mode == "constant"), 2 if mode != "reflect" else n - 1)
        for n in lengths * 2
    ]
    fill = g.pick(None, g.data(x.dtype, [])) if mode == "constant" else None
    return g.add(kind, x, pads=pads, mode=mode, constant_value=fill, axes=axes)


@recipe("CenterCropPad")
def centre(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True, empty=False)
    require(axes := g.axes(x.rank))
    return g.add(kind, x, shape=g.between(1, 6, len(axes)), axes=axes)


@recipe("Trilu")
def triangle(g, kind):
    x = g.operand(kind, ranks=(2, 4), moved=True)
    return g.add(kind, x, k=g.pick(None, g.between(-4, 4)), upper=g.pick(1, 0))


@recipe("EyeLike")
def eye(g, kind):
    return g.add(kind, g.operand(kind, ranks=(2, 2)), k=g.between(-3, 3), dtype=g.pick(None, 1, 7))


def index_operand(g, indices):
    return g.given(indices.astype(g.pick(np.int64, np.int64, np.int32)))


@recipe("Gather")
def gather(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True)
    axis = g.axis(x.rank)
    return g.add(kind, x, index_operand(g, g.indices(g.shape((0, 2)), x.shape[axis])), axis=axis)


@recipe("GatherElements ScatterElements Scatter")
def by_element(g, kind):
    reductions = ["none", *["add", "mul"] * (g.opset >= 16), *["max", "min"] * (g.opset >= 18)]
    reduction = g.pick(*reductions) if kind == "ScatterElements" else "none"
    x = g.operand(kind, ranks=(1, 4), tame=reduction != "none", empty=False)
    axis, shape = g.axis(x.rank), [g.between(1, size) for size in x.shape]
    shape[axis], shape[-1] = shape[-1], shape[axis]
    unique = kind != "GatherElements" and reduction == "none"
    indices = g.indices(shape, x.shape[axis], unique).swapaxes(axis, -1)
    updates = [g.like(x, indices.shape, reduction != "none")] * (kind != "GatherElements")
    exact = reduction in ("none", "max", "min") or not is_float(x)
    return g.add(
        kind, x, index_operand(g, indices), *updates, axis=axis, reduction=reduction, exact=exact
    )


@recipe("GatherND")
def gather_rows(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True, empty=False)
    batch = g.between(0, x.rank - 1) * (g.opset >= 12)
    outer = x.shape[:batch] + g.shape((0, 2))
    columns = [g.indices(outer, size) for size in x.shape[batch : g.between(batch + 1, x.rank)]]
    return g.add(kind, x, g.given(np.stack(columns, -1), symbolic=False), batch_dims=batch)


@recipe("ScatterND")
def scatter_rows(g, kind):
    reduction = g.pick("none", *["add", "mul"] * (g.opset >= 16), *["max"] * (g.opset >= 18))
    x = g.operand(kind, ranks=(1, 4), tame=reduction != "none", empty=False)
    depth = g.between(1, x.rank)
    rows = g.indices([g.between(0, 3)], math.prod(x.shape[:depth]), unique=reduction == "none")
    indices = np.stack(np.unravel_index(rows % math.prod(x.shape[:depth]), x.shape[:depth]), -1)
    updates = g.like(x, [len(rows), *x.shape[depth:]], reduction != "none")
    exact = reduction in ("none", "max") or not is_float(x)
    return g.add(kind, x, g.given(indices, False), updates, reduction=reduction, exact=exact)


@recipe("Compress")
def compress(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True)
    axis = g.pick(None, g.axis(x.rank))
    length = g.between(0, x.data.size if axis is None else x.shape[axis])
    return g.add(kind, x, g.given(g.data(bool, [length])), axis=axis)


@recipe("OneHot")
def one_hot(g, kind):
    depth, shape = g.between(1, 4), g.shape((1, 3))
    values = g.data(g.pick(np.float32, np.int64), [2])
    return g.add(
        kind,
        g.given(g.indices(shape, depth + 1)),
        depth=depth,
        values=values,
        axis=g.axis(len(shape) + 1),
    )


@recipe("ReverseSequence")
def reverse(g, kind):
    x, batch = g.operand(kind, ranks=(2, 4), moved=True, empty=False), g.pick(0, 1)
    lengths = g.between(1, x.shape[1 - batch], x.shape[batch])
    return g.add(kind, x, sequence_lens=lengths, batch_axis=batch, time_axis=1 - batch)


@recipe("DepthToSpace SpaceToDepth")
def blocks(g, kind):
    shape = [g.between(1, 2), *((4, 2, 3) if kind == "DepthToSpace" else (2, 4, 2))]
    return g.add(kind, g.input(g.data(np.float32, shape)), blocksize=2, mode=g.pick("DCR", "CRD"))


@recipe("MatMul")
def matmul(g, kind):
    x = g.operand(kind, ranks=(1, 4), tame=True)
    shape = g.pick([x.shape[-1]], [*g.broadcastable(x.shape[:-2]), x.shape[-1], g.between(1, 3)])
    return g.add(kind, x, g.like(x, shape, tame=True), exact=not is_float(x))


@recipe("Gemm")
def gemm(g, kind):
    x, turn, columns = (
        g.operand(kind, ranks=(2, 2), tame=True, empty=False),
        g.pick(0, 1),
        g.between(1, 3),
    )
    weight = g.like(x, [x.shape[1 - turn], columns], tame=True)
    bias = g.pick(g.like(x, g.broadcastable([x.shape[turn], columns]), tame=True), None)
    return g.add(
        kind,
        x,
        weight,
        *[bias] * bool(bias),
        transA=turn,
        alpha=g.pick(1.0, 0.5),
        beta=g.pick(1.0, 2.0),
        exact=False,
    )


@recipe("Einsum")
def einsum(g, kind):
    lengths = dict(zip("abcd", g.between(1, 3, 4)))
    terms = [
        "".join(g.pick(*"abcd") for _ in range(g.between(1, 3))) for _ in range(g.between(1, 3))
    ]
    output = "".join(g.some(sorted(set("".join(terms)))))
    dtype = g.pick(np.float32, np.int64, np.float64)
    operands = [g.given(g.data(dtype, [lengths[c] for c in term], True)) for term in terms]
    return g.add(kind, *operands, equation=",".join(terms) + g.pick(f"->{output}", ""), exact=False)


def spread(g, ranks):
    """Floats whose variance along every axis is far from zero."""
    shape = [g.between(2, 4) for _ in range(g.between(*ranks))]
    ramp = sum(np.indices(shape)) * 1.5 + g.numbers().random(shape).astype(np.float16)
    return g.input(ramp.astype(g.pick(np.float32, np.float32, np.float64, np.float16)))


@recipe("LayerNormalization RMSNormalization")
def layer_norm(g, kind):
    x = spread(g, (1, 4))
    axis = g.axis(x.rank)
    scales = [g.like(x, x.shape[axis:], True) for _ in range(g.between(1, 1 + (kind[0] == "L")))]
    outputs = g.between(1, 3 if kind[0] == "L" else 1)
    return g.add(
        kind, x, *scales, outputs=outputs, axis=axis, epsilon=g.pick(None, 0.1), exact=False
    )


@recipe("GroupNormalization InstanceNormalization BatchNormalization")
def channel_norm(g, kind):
    x = spread(g, (3, 4))
    per_channel = [g.like(x, x.shape[1:2], True) for _ in range(2 + (kind[0] == "B"))]
    variance = [g.constant(np.ones(x.shape[1], x.dtype))] * (kind[0] == "B")
    return g.add(kind, x, *per_channel, *variance, num_groups=g.pick(1, x.shape[1]), exact=False)


def window(g, x, dilated):
    """Every window holds a real element, and fits the padded input."""
    rank = x.rank - 2
    kernel, dilations = [g.between(1, min(n, 3)) for n in x.shape[2:]], [1] * rank
    pads = [g.between(0, k - 1) for k in kernel * 2]
    if dilated and g.chance(3):
        pads, dilations = (
            None,
            [g.pick(1, 2) if 2 * k - 1 <= n else 1 for k, n in zip(kernel, x.shape[2:])],
        )
    return {
        "kernel_shape": kernel,
        "strides": g.between(1, 3, rank),
        "pads": pads,
        "dilations": dilations,
    }


@recipe("MaxPool AveragePool LpPool")
def pool(g, kind):
    x = g.operand(kind, ranks=(3, 5), tame=True, empty=False)
    attributes = window(g, x, "dilations" in g.schema(kind).attributes)
    if (
        attributes["pads"]
        and g.chance(4)
        and all(map(int.__ge__, attributes["kernel_shape"], attributes["strides"]))
    ):
        attributes |= {"pads": None, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    else:
        attributes["ceil_mode"] = g.pick(0, 1)
    outputs = g.between(1, len(g.schema(kind).outputs))
    return g.add(
        kind,
        x,
        outputs=outputs,
        count_include_pad=g.pick(0, 1),
        exact=kind == "MaxPool",
        **attributes,
    )


@recipe("Conv ConvTranspose")
def convolution(g, kind):
    x = g.operand(kind, ranks=(3, 4), tame=True, empty=False)
    attributes, channels = window(g, x, dilated=True), x.shape[1]
    group = g.pick(1, channels)
    lead = [2 * group, channels // group] if kind == "Conv" else [channels, 2]
    weight = g.like(x, lead + attributes["kernel_shape"], tame=True)
    return g.add(kind, x, weight, group=group, exact=False, **attributes)


@recipe("Resize")
def resize(g, kind):
    require(g.opset >= 13)
    x = g.input(g.data(np.float32, [g.between(1, 2), 2, *g.between(2, 5, 2)], tame=True))
    mode = g.pick("nearest", "linear", "cubic")
    transform = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    # Powers of two keep coordinates exact, so that no tie depends on rounding.
    scales = np.float32([1, 1, *(g.pick(2, 1, 4, 0.5 if n % 2 == 0 else 2) for n in x.shape[2:])])
    require(mode != "nearest" or transform != "align_corners")
    amount = g.pick({"scales": scales}, {"sizes": (scales * x.shape).astype(np.int64)})
    rounding = g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": transform,
        "nearest_mode": rounding,
    }
    return g.add(kind, x, exact=mode == "nearest", **attributes, **amount)


@recipe("QuantizeLinear")
def quantize(g, kind):
    real = g.pick(np.float32, np.float32, np.float16 if g.opset >= 19 else np.float32)
    require(np.dtype(real) not in g.stand_ins)
    x = g.input(g.data(real, g.shape((1, 3), empty=False), tame=True))
    axis, dtype = g.axis(x.rank), g.pick(np.uint8, np.int8)
    shape = [x.shape[axis]] if g.opset >= 13 and g.chance() else []
    scale = g.given(np.asarray(2.0 ** g.numbers().integers(-6, 2, shape), real), False)
    zero = g.given(g.data(dtype, shape), False)
    quantized = g.add(kind, x, scale, zero, axis=axis)
    return g.add("DequantizeLinear", quantized, scale, zero, axis=axis) if g.chance() else quantized
