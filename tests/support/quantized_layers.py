"""Draws the layers of a random quantized graph, each in any of the forms that can hold it."""

import math
from contextlib import suppress
from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import TensorProto

from graphs import Unfit, Value, require
from growing import NEWEST, grow
from quantized_graphs import Grid, Quantized, QuantizedGraph
from recipes.regions import attach


def random_quantized_graph(random, **promises):
    """It has up to three layers, and one in forty has up to eight. None if none fitted."""
    g = QuantizedGraph(
        random, random.choice([13, 17, 21, 21, random.randint(10, NEWEST)]), **promises
    )
    wanted = g.between(4, 8) if g.chance(40) else g.pick(1, 1, 1, 2, 2, 3)
    for _ in range(3 * wanted):
        if len(g.tensors) < wanted:
            _attempt(g, g.pick(*LAYERS))
    read = {name for node in g.nodes for name in node.input}
    for each in g.tensors:
        is_last = isinstance(each, Quantized) and each.levels.name not in read
        if is_last and g.chance(8):
            g.is_regular = False
        elif is_last or g.chance(12):
            with suppress(Unfit):
                g.floats(each) if is_last else g.add("Identity", g.floats(each))
    return g if g.tensors else None


def _attempt(g, layer):
    """A layer that does not fit leaves nothing behind."""
    nodes, results, layers = len(g.nodes), len(g.results), g.integer_layers
    try:
        g.tensors.append(layer(g))
    except Unfit:
        del g.nodes[nodes:], g.results[results:]
        g.integer_layers = layers
        for each in g.tensors:
            each.shared = None


def _ending(g, y):
    """Perhaps an activation, and mostly a rounding."""
    if g.chance(4):
        limits = {"min": np.float32([0]).reshape(()), "max": np.float32([6]).reshape(())}
        y = g.add("Relu", y) if g.chance() else g.add("Clip", y, **limits)
    return y if g.chance(6) else g.rounded(y, may_clip=True)


def _fused(g, kind, compute, operands, dtype, after=(), grid=None, **attributes):
    """An operator on levels that stands for what `compute` does to floats."""
    with g.aside():
        y = compute()

    def make(parameters, known):
        inputs = [*parameters, *operands] if kind.endswith("Concat") else [*operands, *parameters]
        return g.add(kind, *inputs, *after, known=known, **attributes)

    return g.rounded(y, grid, make, dtype, may_clip=True)


def _bytes(g, x):
    is_byte = isinstance(x, Quantized) and x.grid.dtype.itemsize == 1
    return g.quantized(x, x.grid.dtype if is_byte else g.storage_type(bytes_only=True))


def _gain(w):
    """No sum has more terms than the whole weight."""
    return float(np.abs(w.grid.numbers(w.levels.data)).sum())


# Layers that multiply.


def _bias(g, x, w, count, factor=1.0):
    scale = np.asarray(x.grid.scale * w.grid.scale * np.float32(factor), np.float32)
    levels = np.rint(g.numbers().normal(size=count) / scale).clip(-1e9, 1e9).astype(np.int32)
    grid = Grid(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)
    return Quantized(g.constant(levels), grid, [g.constant(scale), g.constant(grid.zero)])


def _dynamic(g, x):
    x = g.floats(x)
    low, high = min(x.data.min(), np.float32(0)), max(x.data.max(), np.float32(0))
    require(high - low > 0.5)
    scale = np.asarray((high - low) / np.float32(255))
    grid = Grid(scale, np.asarray(np.rint(-low / scale), np.uint8))
    require(grid.is_clear_of_ties(x.data))
    known = [grid.levels(x.data), grid.scale, grid.zero]
    levels = g.add("DynamicQuantizeLinear", x, outputs=3, known=known)
    g.inherit(levels, x, float(scale) + g.slack.get(x.name, 0) / 100)
    g.slack |= {each.name: math.inf for each in g.results[-2:]}
    g.steps[levels.name] = 1e-9  # Its grid moves with the data.
    return Quantized(levels, grid, g.results[-2:])


def _scaled_sums(g, kind, x, w, y, shape, **attributes):
    """The integer product, and then its scale. `y` is the same in floats."""
    scale = w.grid.scale.reshape(shape) if w.grid.axis is not None else w.grid.scale
    sums = np.rint(y.data / (x.grid.scale * scale)).astype(np.int32)
    zeros = x.parameters[1], w.parameters[1]
    total = g.add(kind, x.levels, w.levels, *zeros, known=[sums], **attributes)
    g.slack[total.name] = math.inf
    total = g.add("Cast", total, to=TensorProto.FLOAT, known=[sums.astype(np.float32)])
    if x.parameters[0].name in g.slack:
        scales = g.random.sample([x.parameters[0], g.constant(scale)], 2)
        factor = g.add("Mul", *scales, known=[np.asarray(x.grid.scale * scale)])
    else:
        factor = g.constant(x.grid.scale * scale)
    known = [np.asarray(total.data * factor.data)]
    return g.inherit(g.add("Mul", *g.random.sample([total, factor], 2), known=known), y)


def _factors(g, x, form, shape, axis):
    """The activation and the weight, as the form can have them."""
    if form == "weights":
        return g.floats(x), g.weight(shape, axis)
    if form == "pairs":
        g.integer_layers += 1
        return g.quantized(x), g.weight(shape, axis)
    g.integer_layers += form == "operators"
    x = _dynamic(g, x) if form == "dynamic" else _bytes(g, x)
    return x, g.weight(shape, axis, np.int8 if x.grid.dtype == np.int8 else None, stored=True)


def convolution(g):
    is_tiled = g.chance(15)  # As in a vision transformer.
    image = [g.pick(1, 2), 2, g.between(8, 17), g.between(2, 3)]
    x = g.new_tensor(image) if is_tiled else g.tensor((3, 4))
    form = g.form("operators", "integers", "dynamic", "weights")
    (_, channels, *sizes), kind = x.shape, "ConvTranspose" if g.chance(10) else "Conv"
    form = form if kind == "Conv" or form == "weights" else "pairs"
    group = g.pick(1, 1, channels) if kind == "Conv" else 1
    count, kernel = group * g.between(1, 3), [g.between(1, min(n, 3)) for n in sizes]
    kernel[0] = 8 if is_tiled else kernel[0]
    shape = [count, channels // group] if kind == "Conv" else [channels, count]
    axis = None if form in ("integers", "dynamic") and g.chance(2) else int(kind != "Conv")
    x, w = _factors(g, x, form, shape + kernel, axis)
    attributes = {
        "group": group, "kernel_shape": g.pick(None, kernel),
        "pads": g.pick(None, [g.between(0, n - 1) * (kind == "Conv") for n in kernel * 2]),
        "strides": kernel if is_tiled else g.pick(None, None, g.between(1, 2, len(sizes))),
    }  # fmt: skip
    bias = None
    if form in ("pairs", "operators") and not g.chance(3):
        bias = _bias(g, x, w, count)
    if form in ("pairs", "weights") and g.chance(4):
        bias = g.constant(g.numbers().normal(size=count).astype(np.float32))

    def compute():
        return g.add(
            kind, *map(g.floats, [x, w, *[bias] * bool(bias)]), gain=_gain(w), **attributes
        )

    if form == "operators":
        fused = g.pick(*["QLinearConv"] * 5, "com.microsoft.QLinearConv")
        operands, after = x.operands + w.operands, [bias.levels] if bias else []
        return _fused(g, fused, compute, operands, x.grid.dtype, after, **attributes)
    if form in ("pairs", "weights"):
        return _ending(g, compute())
    with g.aside():
        y = compute()
    if w.grid.axis is not None:  # The kernel takes one zero point.
        w = replace(w, parameters=[None, g.constant(w.grid.zero[0])])
    y = _scaled_sums(g, "ConvInteger", x, w, y, [-1, *[1] * len(sizes)], **attributes)
    return y if form == "dynamic" else _ending(g, y)


def _dynamic_product(g, x):
    """One operator that finds the grid too."""
    with g.aside():
        levels, w = _factors(g, x, "dynamic", [x.shape[-1], g.between(1, 4)], 1)
        y = g.add("MatMul", g.floats(levels), g.floats(w), gain=_gain(w))
    return g.inherit(
        g.add("com.microsoft.DynamicQuantizeMatMul", x, *w.operands, known=[y.data]), y
    )


def product(g):
    x, form = g.tensor(), g.form("operators", "integers", "dynamic", "weights")
    if form == "dynamic" and g.chance(4):
        return _dynamic_product(g, g.floats(x))
    shape = [x.shape[-1], g.between(1, 4)]
    is_turned = form in ("pairs", "weights") and g.chance(4)
    x, w = _factors(g, x, form, shape[::-1] if is_turned else shape, int(not is_turned))

    def compute():
        right = g.add("Transpose", g.floats(w)) if is_turned else g.floats(w)
        return g.add("MatMul", g.floats(x), right, gain=_gain(w))

    if form == "operators":
        return _fused(g, "QLinearMatMul", compute, x.operands + w.operands, x.grid.dtype)
    if form in ("pairs", "weights"):
        y = compute()
    else:
        with g.aside():
            y = compute()
        if form == "dynamic" and g.chance(3):
            kind, (scale, zero) = "com.microsoft.MatMulIntegerToFloat", w.parameters
            operands = x.levels, w.levels, x.parameters[0], scale, x.parameters[1], zero
            return g.inherit(g.add(kind, *operands, known=[y.data]), y)
        y = _scaled_sums(g, "MatMulInteger", x, w, y, [-1])
    if g.chance(3):
        y = g.add("Add", y, g.constant(g.numbers().normal(size=shape[1]).astype(np.float32)))
    return y if form == "dynamic" else _ending(g, y)


def gemm(g):
    x, form = g.tensor((2, 2)), g.form("operators", "weights")
    flips, count, alpha = g.between(0, 1, 2), g.between(1, 4), g.pick(1.0, 1.0, 0.5)
    shape = [x.shape[1 - flips[0]], count]
    x, w = _factors(g, x, form, shape[::-1] if flips[1] else shape, 1 - flips[1])
    bias = _bias(g, x, w, count, alpha) if form != "weights" and not g.chance(3) else None
    attributes = {"transA": flips[0], "transB": flips[1], "alpha": alpha}

    def compute():
        return g.add(
            "Gemm", *map(g.floats, [x, w, *[bias] * bool(bias)]), gain=_gain(w), **attributes
        )

    if form != "operators":
        return _ending(g, compute())
    operands = [*x.operands, *w.operands, bias and bias.levels]
    if g.chance(4):  # Without a scale for it, the result is floats.
        with g.aside():
            y = compute()
        return g.inherit(g.add("com.microsoft.QGemm", *operands, known=[y.data], **attributes), y)
    return _fused(g, "com.microsoft.QGemm", compute, operands, x.grid.dtype, **attributes)


def _largest(*tensors):
    return sum(float(np.abs(x.grid.numbers(x.levels.data)).max()) + 1 for x in tensors)


def attention(g):
    """A product of two activations."""
    x, is_fused = g.tensor((2, 4)), g.form("operators") == "operators"
    x = _bytes(g, x) if is_fused else g.quantized(x)
    y = g.quantized(g.new_tensor([*x.shape[:-2], x.shape[-1], 2]), x.grid.dtype)
    g.integer_layers += 1

    def compute():
        return g.add("MatMul", g.floats(x), g.floats(y), gain=x.shape[-1] * _largest(x, y))

    if is_fused:
        return _fused(g, "QLinearMatMul", compute, x.operands + y.operands, x.grid.dtype)
    return _ending(g, compute())


def blocked_product(g):
    require(g.opset >= 21)
    block, is_turned = g.pick(2, 4, 16, 16), g.chance(4)
    x = g.tensor() if block < 16 else g.new_tensor([g.between(1, 2), g.pick(16, 32, 24)])
    shape, dtype = [x.shape[-1], g.between(1, 4)], g.pick(ml_dtypes.int4, ml_dtypes.uint4, np.uint8)
    w = g.weight(shape[::-1] if is_turned else shape, int(is_turned), dtype, block)
    right = g.add("Transpose", g.floats(w)) if is_turned else g.floats(w)
    return g.add("MatMul", g.floats(x), right, gain=_gain(w))


def of_a_language_model(g):
    """onnxruntime's own, from the recipes of all random graphs."""
    on_weights = ("MatMulNBits", "GatherBlockQuantized", "GatherPacked", "MatMulBnb4", "QMoE")
    fused = ("DynamicQuantizeLSTM", "QAttention", "QEmbedLayerNormalization")
    kind = g.pick("MatMulNBits", *on_weights, *fused)
    y = grow(g, [f"com.microsoft.{kind}"])
    fed = [g.feed[name] for name in g.nodes[-1].input if name in g.feed]
    g.is_regular &= bool(fed) and all(each.itemsize > 1 for each in fed)  # No levels are ports.
    require(y.dtype == np.float32 and y.rank and y.data.size and 1 < np.abs(y.data).max() < 300)
    return y


def product_of_narrow_floats(g):
    """Its scales are float16, or its levels are float8. No number has more digits than a half."""
    require(g.opset >= 19)
    float8 = g.pick(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
    real, dtype = g.pick(
        *[(np.float16, g.storage_type(bytes_only=True))] * 2,
        (np.float16, float8),
        (np.float32, float8),
    )
    zero = (
        0 if dtype is float8 else 128 * (dtype == np.uint8) + g.pick(0, 0, 3) * (not g.is_symmetric)
    )
    g.is_regular &= dtype is not float8 or g.edit == "dequantize"  # Conventions are about integers.
    g.integer_layers += dtype is not float8

    def rounded(x, scale):
        return g.floats(
            g.rounded(
                replace(x, exact=True),
                Grid(np.asarray(scale, real), np.asarray(zero).astype(dtype)),
            )
        )

    depth, grid = (
        g.between(1, 3),
        Grid(np.asarray(1 / 2, real), np.zeros((), dtype if dtype is float8 else np.int8)),
    )
    x = rounded(g.input(real(g.numbers().integers(-24, 25, [2, depth]) / 16)), 1 / 4)
    w = real(g.numbers().integers(-3, 4, [depth, g.between(1, 3)]) / 2)
    w = (
        g.rounded(g.constant(w), grid)
        if g.chance()
        else Quantized(g.constant(grid.levels(w)), grid, g.parameters(grid))
    )
    y = g.add("MatMul", x, g.floats(w), gain=_gain(w))
    y = g.add("Relu", y) if g.chance(3) else y
    y = g.add("Cast", y if g.chance(4) else rounded(y, 1 / 2), to=TensorProto.FLOAT)
    g.results[:] = [x for x in g.results if x.dtype != float8]  # onnxruntime cannot return those.
    return y


def table(g):
    """An embedding, whose rows are looked up before or after they are dequantized."""
    shape, is_blocked = [g.between(2, 6), g.between(2, 4)], g.opset >= 21 and g.chance(4)
    indices = g.input(g.indices(g.shape((1, 2), empty=False), shape[0]))
    if is_blocked:
        return g.add("Gather", g.floats(g.weight(shape, 1, ml_dtypes.int4, 2)), indices)
    if g.chance():
        return g.add("Gather", g.floats(g.weight(shape, g.pick(0, 1))), indices)
    w = g.weight(shape, stored=True)
    return g.floats(replace(w, levels=g.add("Gather", w.levels, indices)))


# Other operators between pairs.


def activation(g):
    x = g.tensor()
    kind = g.pick(*"Sigmoid Softmax LeakyRelu Sigmoid Softmax Tanh Relu HardSwish Erf Neg".split())
    attributes = (
        {"alpha": 0.2} if kind == "LeakyRelu" else {"axis": g.maybe_negative(x.rank - 1, x.rank)}
    )
    is_fused = kind in ("Sigmoid", "Softmax", "LeakyRelu") and g.form("operators") == "operators"
    x, grid = _bytes(g, x) if is_fused else g.quantized(x), None
    if kind in ("Sigmoid", "Softmax") and (g.chance() or (is_fused and kind == "Softmax")):
        lowest = np.asarray(np.iinfo(x.grid.dtype).min, x.grid.dtype)
        grid = Grid(np.asarray(1 / 256, np.float32), lowest)

    def compute():
        return g.add(kind, g.floats(x), gain=2, **attributes)

    if is_fused:
        fused, more = f"com.microsoft.QLinear{kind}", attributes | {"opset": 13}
        return _fused(g, fused, compute, x.operands, x.grid.dtype, grid=grid, **more)
    return g.rounded(compute(), grid) if grid else _ending(g, compute())


def _partner(g, x, shape):
    """An earlier tensor of that shape, a new one, or a constant."""
    earlier = [each for each in g.tensors if each.shape == shape]
    if g.chance(4):
        return g.weight(shape, dtype=x.grid.dtype, stored=True)
    return g.quantized(g.pick(*earlier) if earlier else g.new_tensor(shape), x.grid.dtype)


def arithmetic(g):
    x, kind = g.tensor(), g.pick("Add", "Add", "Mul", "Sub")
    is_fused = kind != "Sub" and g.form("operators") == "operators"
    x = _bytes(g, x) if is_fused else g.quantized(x)
    y = _partner(g, x, g.pick(x.shape, x.shape, x.shape[-1:]))

    def compute():
        return g.add(kind, g.floats(x), g.floats(y), gain=_largest(x, y) if kind == "Mul" else 1)

    if is_fused:
        return _fused(
            g, f"com.microsoft.QLinear{kind}", compute, x.operands + y.operands, x.grid.dtype
        )
    return _ending(g, compute())


def selection(g):
    x = _bytes(g, g.tensor())
    y, condition = _partner(g, x, x.shape), g.input(g.numbers().random(x.shape) < 0.5)

    def compute():
        return g.add("Where", condition, g.floats(x), g.floats(y))

    if g.form("operators") != "operators":
        return _ending(g, compute())
    operands = [condition, *x.operands, *y.operands]
    return _fused(g, "com.microsoft.QLinearWhere", compute, operands, x.grid.dtype)


def scaling(g):
    """Float constants beside a pair, which patterns like to fold into layers."""
    x, kind = g.floats(g.tensor((2, 4))), g.pick("Mul", "Add", "BatchNormalization")
    shape = [x.shape[1]] + [1] * (x.rank - 2) * (kind != "BatchNormalization")
    count = 4 if kind == "BatchNormalization" else 1
    constants = (g.constant(g.numbers().uniform(0.5, 1.5, shape).astype("f")) for _ in range(count))
    return _ending(g, g.add(kind, x, *constants, gain=2.2))


def average(g):
    x, kind = g.tensor((3, 4)), g.pick("GlobalAveragePool", "AveragePool")
    is_fused = g.form("operators") == "operators"
    x = _bytes(g, x) if is_fused else g.quantized(x)
    kernel = [g.between(1, min(n, 3)) for n in x.shape[2:]]

    def compute():
        return g.add(kind, g.floats(x), kernel_shape=kernel)

    if is_fused:
        fused = f"com.microsoft.QLinear{kind}"
        return _fused(g, fused, compute, x.operands, x.grid.dtype, kernel_shape=kernel)
    return _ending(g, compute())


# Moves.


def _drawn_move(g, shape):
    rank, axis = len(shape), g.between(0, len(shape) - 1)
    spatial, pads = max(rank - 2, 0), [int(n % rank == axis) for n in range(2 * rank)]
    reshaped = g.pick([-1], [shape[0], -1], [1, shape[0], -1, 1], [1, -1, shape[-1]])
    return g.pick(
        ("Reshape", {"shape": reshaped}),
        ("Transpose", {"perm": g.random.sample(range(rank), rank)}),
        ("Flatten", {"axis": axis}),
        ("Unsqueeze", {"axes": [axis]}),
        ("Slice", {"starts": [shape[axis] // 2], "ends": [9], "axes": [axis]}),
        ("Gather", {"indices": [0, shape[axis] - 1], "axis": axis}),
        ("Split", {"split": [1, shape[axis] - 1], "axis": axis, "outputs": 2}),
        ("Tile", {"repeats": [1 + (n == axis) for n in range(rank)]}),
        ("Pad", {"pads": pads, "mode": g.pick("constant", "constant", "edge")}),
        ("MaxPool", {"kernel_shape": [2] * spatial, "pads": g.pick(None, [1, 0] * spatial)}),
        ("Resize", {"scales": np.float32([1] * (rank - 1) + [2]), "mode": "nearest"}),
    )  # fmt: skip


def move(g):
    """On levels, or on floats that are then rounded as before, otherwise, or not at all."""
    x = g.quantized(g.tensor())
    kind, parameters = _drawn_move(g, x.shape)
    require(g.opset >= 13 or kind not in ("Pad", "Resize"))
    require(0 not in parameters.get("split", ()))
    if g.form("operators") != "operators" or x.grid.dtype.itemsize > 1:
        y = g.add(kind, g.floats(x), **parameters)
        if g.chance():
            return g.rounded(y, x.grid)
        return y if g.chance() else g.rounded(y, may_clip=True)
    with g.aside():
        y = g.add(kind, g.floats(x), **parameters)
        others = g.results[-1:] * (kind == "Split")
    fill = {"constant_value": x.grid.zero} if kind == "Pad" else {}
    known = [x.grid.levels(each.data) for each in (y, *others)]
    levels = g.add(kind, x.levels, known=known, **parameters, **fill)
    for each in others:
        g.floats(replace(x, levels=g.inherit(g.results[-1], each), shared=None))
    moved = replace(x, levels=g.inherit(levels, y), shared=None)
    g.steps |= dict.fromkeys(g.nodes[-1 - len(others)].output, float(x.grid.scale))
    return moved


def pool_with_the_channels_last(g):
    x = _bytes(g, g.tensor((4, 4)))
    with g.aside():
        image = g.add("Transpose", g.floats(x), perm=[0, 3, 1, 2])
        y = g.add("Transpose", g.add("MaxPool", image, kernel_shape=[1, 2]), perm=[0, 2, 3, 1])
    known = [x.grid.levels(y.data)]
    levels = g.add("com.microsoft.NhwcMaxPool", x.levels, kernel_shape=[1, 2], known=known)
    g.steps[levels.name] = float(x.grid.scale)
    return replace(x, levels=g.inherit(levels, y), shared=None)


def concatenation(g):
    x, is_fused = g.tensor(), g.form("operators") == "operators"
    x = _bytes(g, x) if is_fused else g.quantized(x)
    y, axis = _partner(g, x, x.shape), g.axis(x.rank)

    def compute():
        return g.add("Concat", g.floats(x), g.floats(y), axis=axis)

    if is_fused:
        kind, operands = "com.microsoft.QLinearConcat", x.operands + y.operands
        return _fused(g, kind, compute, operands, x.grid.dtype, axis=axis)
    return g.rounded(compute(), x.grid) if g.chance(3) else _ending(g, compute())


def requantization(g):
    """To another grid. Or levels are read on a grid that is not theirs, and so are no pair."""
    x = g.quantized(g.tensor())
    if g.edit or not g.chance(3):
        return g.rounded(g.floats(x), may_clip=True)
    g.is_regular = False
    grid = replace(x.grid, scale=np.asarray(x.grid.scale * g.pick(2, -1), np.float32))
    return g.floats(Quantized(x.levels, grid, g.parameters(grid)))


# Subgraphs.


def _body(g, inputs=(), before=lambda: []):
    """One layer, which reads the tensors of the outer graph."""
    g.depth += 1
    try:
        return g.branch(lambda: [*before(), g.floats(g.pick(*LAYERS[:-2])(g))], inputs)
    finally:
        g.depth -= 1


def branches(g):
    first, (taken,) = _body(g)
    second, _ = g.branch(lambda: [g.add("Identity", g.constant(np.zeros_like(taken.data)))])
    condition = g.input(np.array(True)) if g.chance() else g.constant(True)
    y = attach(g, "If", [condition], [taken], then_branch=first, else_branch=second)
    return g.inherit(y, taken)


def loop(g):
    counter, go_on = Value(g.name("i"), np.array(0)), Value(g.name("b"), np.array(True))
    body, (_, each) = _body(g, [counter, go_on], lambda: [g.add("Identity", go_on)])
    stacked = Value("", np.stack([each.data] * 2), exact=False)
    y = g.inherit(attach(g, "Loop", [g.constant(2), g.constant(True)], [stacked], body=body), each)
    g.plain[y.name] = np.stack([g.plain[y.name]] * 2)
    return y


LAYERS = (
    *[convolution] * 5, *[product] * 4, gemm, gemm, attention, blocked_product, table,
    of_a_language_model, of_a_language_model, product_of_narrow_floats, activation, activation,
    arithmetic, arithmetic, selection, scaling, average, *[move] * 5, pool_with_the_channels_last,
    concatenation, requantization, branches, loop,
)  # fmt: skip
