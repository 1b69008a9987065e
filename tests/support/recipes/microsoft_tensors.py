"""Recipes for onnxruntime's own tensor and token operators, and for ONNX's former experiments."""

import numpy as np

from graphs import require
from growing import recipe


def floats(g, kind, ranks, tame=True):
    x = g.operand(kind, ranks=ranks, tame=tame, empty=False)
    require(x.dtype == np.float32)
    return x


def integers(g, shape, count, dtype=np.int64):
    return g.given(g.numbers().integers(count, size=shape, dtype=dtype))


@recipe("Affine ImageScaler ParametricSoftplus Scale ScaledTanh")
def scaling(g, kind):
    x = floats(g, kind, (4, 4) if kind == "ImageScaler" else (0, 4))
    bias = [channel / 2 for channel in range(x.shape[1])] if kind == "ImageScaler" else None
    return g.add(kind, x, exact=False, alpha=0.5, beta=g.pick(1.0, -2.0), scale=0.3, bias=bias)


@recipe("Crop")
def crop(g, kind):
    x = floats(g, kind, (4, 4), tame=False)
    return g.add(kind, x, border=g.between(0, 1, 4), scale=g.pick(None, g.between(1, 2, 2)))


@recipe("DynamicSlice")
def dynamic_slice(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True)
    axes = g.some(range(x.rank))
    require(axes)
    starts, ends = (g.between(-4, 5, len(axes)) for _ in range(2))
    return g.add(kind, x, starts=starts, ends=ends, axes=axes)


@recipe("com.microsoft.SampleOp")
def sample(g, kind):
    return g.add(kind, floats(g, kind, (0, 4), tame=False))


@recipe("com.microsoft.ExpandDims")
def expand_dims(g, kind):
    x = g.operand(kind, ranks=(0, 4), moved=True)
    return g.add(kind, x, axis=np.array(g.between(-x.rank - 1, x.rank), np.int32))


@recipe("com.microsoft.GatherND")
def gather_nd(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True, empty=False)
    shape = g.shape((0, 2), empty=False)
    columns = [g.indices(shape, size) for size in x.shape[: g.between(1, x.rank)]]
    return g.add(kind, x, indices=np.stack(columns, -1).astype(g.pick(np.int32, np.int64)))


@recipe("com.microsoft.GridSample")
def grid_sample(g, kind):
    x = floats(g, kind, (4, 4))
    grid = g.numbers().uniform(-1.2, 1.2, [x.shape[0], 2, 3, 2]).astype(np.float32)
    attributes = {"mode": g.pick(None, "nearest"), "padding_mode": g.pick(None, "border")}
    return g.add(kind, x, grid=grid, exact=False, align_corners=g.pick(0, 1), **attributes)


@recipe("com.microsoft.Pad")
def pad(g, kind):
    x = floats(g, kind, (1, 4), tame=False)
    value = g.pick(None, np.float32([2.5]))
    return g.add(kind, x, pads=g.between(0, 2, 2 * x.rank), value=value, mode=g.pick(None, "edge"))


@recipe("com.microsoft.Range")
def counting(g, kind):
    dtype = g.pick(np.float32, np.int32, np.int64)
    numbers = [*g.between(-5, 5, 2), *g.pick([], [2], [-1])]
    return g.add(kind, *(g.given(np.array(each, dtype)) for each in numbers))


@recipe("com.microsoft.Trilu")
def triangle(g, kind):
    x = g.operand(kind, ranks=(2, 4), moved=True)
    return g.add(kind, x, k=g.pick(None, g.between(-3, 3)), upper=g.pick(0, 1))


@recipe("com.microsoft.UnfoldTensor")
def unfold(g, kind):
    x = g.operand(kind, ranks=(1, 4), moved=True, empty=False)
    axis = g.axis(x.rank)
    return g.add(kind, x, dim=axis, size=g.between(1, x.shape[axis]), step=g.between(1, 3))


@recipe("com.microsoft.Unique")
def unique(g, kind):
    return g.add(kind, floats(g, kind, (1, 1), tame=False), outputs=3)


@recipe("com.microsoft.CDist")
def distances(g, kind):
    x = floats(g, kind, (2, 2))
    far = g.given(g.data(x.dtype, [g.between(1, 3), x.shape[1]], tame=True) + 20)
    return g.add(kind, x, far, exact=False, metric=g.pick(None, "euclidean"))


@recipe("com.microsoft.Inverse")
def inverse(g, kind):
    order = g.between(1, 5)
    x = g.data(np.float32, [*g.shape((0, 2), empty=False), order, order], tame=True)
    dominant = x + 30 * np.eye(order, dtype=np.float32)[g.numbers().permutation(order)]
    return g.add(kind, g.given(dominant), exact=False)


@recipe("com.microsoft.CropAndResize")
def crop_and_resize(g, kind):
    x, count = floats(g, kind, (4, 4)), g.between(1, 3)
    boxes = g.given(g.numbers().integers(-1, 12, (count, 4)).astype(np.float32) / 10)
    inputs = x, boxes, integers(g, count, x.shape[0], np.int32)
    attributes = {"mode": g.pick(None, "nearest"), "extrapolation_value": 3.0}
    return g.add(kind, *inputs, crop_size=np.int32(g.between(1, 4, 2)), exact=False, **attributes)


@recipe("com.microsoft.MaxpoolWithMask")
def masked_pool(g, kind):
    x = floats(g, kind, (3, 5), tame=False)
    kernel = [g.between(1, size) for size in x.shape[2:]]
    mask = integers(g, [*(g.pick(1, size) for size in x.shape[:2]), *x.shape[2:]], 4, np.int32)
    pads, strides = [g.between(0, size - 1) for size in kernel * 2], g.between(1, 2, len(kernel))
    return g.add(kind, x, mask, kernel_shape=kernel, pads=pads, strides=strides)


@recipe("com.microsoft.MurmurHash3")
def murmur_hash(g, kind):
    x = g.operand(kind, ranks=(1, 3), empty=False)
    require(x.dtype.kind in "iu")
    return g.add(kind, x, seed=g.pick(None, 42), positive=g.pick(0, 1))


@recipe("com.microsoft.NGramHashMapping")
def n_gram_hashes(g, kind):
    shape, (reach, heads), dtype = g.between(1, 4, 2), g.between(1, 2, 2), g.pick("int32", "int64")
    inputs = [integers(g, shape, 4, dtype), g.given(g.data(dtype, [reach + 1]))]
    inputs.append(g.given(np.array(g.between(1, 99, reach * heads), dtype)))
    extras = ([shape[0], reach], dtype), ([reach * heads], dtype), ([], dtype), (shape, "int32")
    inputs += [integers(g, size, 3, type) if g.chance() else None for size, type in extras]
    attributes = {"max_ngram_size": reach + 1, "n_head_per_ngram": heads, "pad_id": 3}
    return g.add(kind, *inputs, outputs=g.pick(1, 2), reset_on_eos=g.pick(0, 1), **attributes)


@recipe("com.microsoft.NGramRepeatBlock")
def repeat_block(g, kind):
    scores = g.operand(kind, ranks=(2, 2), empty=False, position=1)
    ids = integers(g, [scores.shape[0], g.between(1, 6)], scores.shape[1])
    return g.add(kind, ids, scores, ngram_size=g.between(1, 3))


@recipe("com.microsoft.BifurcationDetector")
def bifurcation(g, kind):
    length = g.between(1, 6)
    start = g.between(0, length)
    inputs = integers(g, length, 2), integers(g, g.between(1, 3), 2), g.given(np.array(start))
    predicted = [integers(g, length + 1 - start, 2)] if g.chance() else []
    return g.add(kind, *inputs, *predicted, outputs=2, min_ngram_size=g.between(1, 2))


@recipe("com.microsoft.WordConvEmbedding")
def words(g, kind):
    count, length, maps, depth = g.between(1, 4, 4)
    characters = g.numbers().integers(4, size=(count, length), dtype=np.int32)
    characters[:, 0] += 1  # The kernel writes nothing for an empty word.
    shapes = [maps, 1, g.between(1, length), depth], [maps], [5, depth]
    weights = [g.given(g.data(np.float32, shape, tame=True)) for shape in shapes]
    return g.add(kind, g.given(characters), *weights, exact=False)
