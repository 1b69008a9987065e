"""Runs of operators as exporters write them, and near misses of those, for --simplify to find."""

import numpy as np

from graphs import require


def numbers(g, shape, dtype):
    return g.constant((g.numbers().integers(1, 9, shape) / 4 * g.pick(1, 1, -1)).astype(dtype))


def near(g, x, number):
    """The number that the idiom has, and now and then another."""
    return g.constant(np.array(number + g.chance(10), x.dtype))


def either_way(g, kind, x, y):
    return g.add(kind, *((y, x) if kind in ("Add", "Mul") and g.chance() else (x, y)), exact=False)


def affine(g, x):
    shape = g.pick([], g.broadcastable(x.shape), [x.shape[1], *[1] * (x.rank - 2)], x.shape[-1:])
    if g.chance(4) and g.opset >= 9:
        scale, bias, mean = (numbers(g, x.shape[1:2], x.dtype) for _ in range(3))
        variance = g.constant(abs(scale.data))
        return g.add("BatchNormalization", x, scale, bias, mean, variance, exact=False)
    operands = [x, numbers(g, shape, x.dtype)]
    kind = g.pick("Add", "Sub", "Mul", "Div")
    return g.add(kind, *operands[:: -1 if kind != "Div" and g.chance(3) else 1], exact=False)


def padded(g, x):
    pads = [[0, 0, *g.between(0, 1, x.rank - 2)] for _ in range(2)]
    return g.add("Pad", x, pads=pads[0] + pads[1], mode=g.pick(None, None, "edge"))


def layer(g, x):
    for _ in range(g.between(0, 2)):
        x = g.pick(affine, padded)(g, x)
    kind, channels = g.pick("Conv", "ConvTranspose", "MatMul", "Gemm", "AveragePool"), x.shape[1]
    kernel, groups = g.between(1, 2, x.rank - 2), g.pick(1, channels)
    window = {"pads": g.pick(None, [g.between(0, n - 1) for n in kernel * 2]), "exact": False}
    if kind == "AveragePool":
        x = g.add(kind, x, kernel_shape=kernel, count_include_pad=g.pick(0, 1), **window)
    elif kind == "MatMul":
        x = g.add(kind, x, numbers(g, [x.shape[-1], 3], x.dtype), exact=False)
    elif kind == "Gemm":
        weight, bias = numbers(g, [channels] * 2, x.dtype), numbers(g, [channels], x.dtype)
        x = g.add(kind, x, weight, bias, transB=g.pick(0, 1), beta=g.pick(None, 0.5), exact=False)
    else:
        front = [2 * groups, channels // groups] if kind == "Conv" else [channels, 2]
        bias = g.pick(None, numbers(g, [2 * groups], x.dtype))
        x = g.add(kind, x, numbers(g, front + kernel, x.dtype), bias, group=groups, **window)
    for _ in range(g.between(0, 3)):
        x = affine(g, x)


def normalization(g, x):
    def mean(value):
        axes = g.axes(x.rank) if g.chance(8) else last
        return g.add("ReduceMean", value, axes=axes, exact=False)

    last = list(range(g.between(1, x.rank - 1), x.rank))
    d = either_way(g, "Sub", x, mean(x)) if g.chance() else x
    squares = either_way(g, "Mul", d, d) if g.chance() else either_way(g, "Pow", d, near(g, x, 2))
    require(squares.data.min() >= 0)
    root = g.add("Sqrt", either_way(g, "Add", mean(squares), near(g, x, 0.125)))
    y = (
        either_way(g, "Div", d, root)
        if g.chance()
        else either_way(g, "Mul", d, g.add("Reciprocal", root))
    )
    for _ in range(g.between(0, 2)):
        y = affine(g, y)


def activation(g, x):
    if g.chance():
        gate = g.add("Erf", either_way(g, "Div", x, near(g, x, 2**0.5)))
        factors = [x, either_way(g, "Add", gate, near(g, x, 1)), near(g, x, 0.5)]
    else:
        limits = {"min": np.array(0, x.dtype), "max": np.array(g.pick(6, 6, 5), x.dtype)}
        gate = g.add("Clip", either_way(g, "Add", x, near(g, x, 3)), **limits)
        factors = [x, gate, near(g, x, 1 / 6)]
    first, second, third = g.random.sample(factors, 3)
    either_way(g, "Mul", either_way(g, "Mul", first, second), third)


def between_transposes(g, x):
    order = g.random.sample(range(x.rank), x.rank)
    x = g.add("Transpose", x, perm=order)
    for _ in range(g.between(1, 3)):
        kind = g.pick("Relu", "Softmax", "Concat", None)
        operands = [x] * (2 if kind == "Concat" else 1)
        x = g.add(kind, *operands, axis=g.axis(x.rank), exact=False) if kind else affine(g, x)
    g.add("Transpose", x, perm=g.pick(np.argsort(order).tolist(), order))


def add_idiom(g):
    dtype = np.dtype(g.pick("float32", "float32", "float32", "float64"))
    shape = [max(size, 2) if axis else size for axis, size in enumerate(g.shape((2, 4), False))]
    x = g.input(g.data(dtype, shape, tame=True))
    g.pick(layer, layer, normalization, activation, between_transposes)(g, x)
