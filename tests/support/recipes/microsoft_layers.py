"""Recipes for onnxruntime's own normalizations, fused layers and gates.

Those without a CPU kernel have none, since a graph is run as it grows.
"""

import numpy as np

from graphs import require
from growing import recipe


def floats(g, kind, ranks):
    x = g.operand(kind, ranks=ranks, tame=True, empty=False)
    require(x.dtype == np.float32)
    return x


def weight(g, *shape):
    return g.given(g.data(np.float32, shape, tame=True))


def maybe(g, *shape):
    return weight(g, *shape) if g.chance() else None


@recipe("SimplifiedLayerNormalization")
def simplified_norm(g, kind):
    x = floats(g, kind, (1, 4))
    axis = g.axis(x.rank)
    scale = weight(g, *x.shape[axis:])
    return g.add(kind, x, scale, outputs=g.pick(1, 2), exact=False, axis=axis, epsilon=0.1)


@recipe("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def skip_norm(g, kind):
    x = floats(g, kind, (2, 3))
    skip = weight(g, *g.pick(x.shape, x.shape[-2:]))
    shifts = [maybe(g, x.shape[-1]) for _ in range(1 if "Simplified" in kind else 2)]
    inputs = x, skip, weight(g, x.shape[-1]), *shifts
    return g.add(kind, *inputs, outputs=g.pick(1, 4), exact=False, epsilon=0.1)


def ids(g, shape, count):
    return g.given(g.numbers().integers(count, size=shape, dtype=np.int32))


@recipe("com.microsoft.EmbedLayerNormalization")
def embed_norm(g, kind):
    shape, width, has_segments = g.between(1, 3, 2), g.between(1, 4), g.chance()
    sizes = [5, width], [3, width], [2, width], [width], [width]
    tables = [g.constant(g.data(np.float32, size, tame=True)) for size in sizes]
    segments, tables[2] = (ids(g, shape, 2), tables[2]) if has_segments else (None, None)
    inputs = [ids(g, shape, 5), segments, *tables, ids(g, shape, 2) if g.chance() else None]
    inputs += [ids(g, [g.pick(1, shape[0]), shape[1]], 3)] if g.chance() else []
    return g.add(kind, *inputs, outputs=g.between(2, 3), exact=False, epsilon=0.1)


@recipe("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_norm(g, kind):
    shape, width, dtype = g.between(1, 3, 2), g.between(1, 4), g.pick(np.uint8, np.int8)
    sizes = [5, width], [3, width], [2, width], [width], [width]
    tables = [g.constant(g.data(dtype, size, tame=True)) for size in sizes]
    scales = [g.constant(np.float32(g.pick(0.5, 0.1))) for _ in sizes]
    zeros = [g.constant(g.data(dtype, [], tame=True)) for _ in sizes]
    inputs = ids(g, shape, 5), ids(g, shape, 2), *tables, ids(g, shape, 2), *scales, *zeros
    return g.add(kind, *inputs, outputs=2, exact=False, epsilon=0.1)


@recipe("com.microsoft.FusedConv")
def fused_conv(g, kind):
    x = floats(g, kind, (3, 4))
    maps, kernel = g.between(1, 3), [g.between(1, size) for size in x.shape[2:]]
    name, values = g.pick(
        (None, None), ("Relu", None), ("Clip", [-1.0, 2.0]), ("LeakyRelu", [0.2]), ("Tanh", None)
    )
    counts = [size - taps + 1 for size, taps in zip(x.shape[2:], kernel)]
    inputs = x, weight(g, maps, x.shape[1], *kernel), maybe(g, maps)
    residual = maybe(g, x.shape[0], maps, *counts)
    return g.add(kind, *inputs, residual, exact=False, activation=name, activation_params=values)


@recipe("com.microsoft.ConvTransposeWithDynamicPads")
def conv_transpose(g, kind):
    x = floats(g, kind, (3, 4))
    count, maps = x.rank - 2, g.between(1, 3)
    weights = weight(g, x.shape[1], maps, *g.between(3, 4, count))
    pads = g.given(np.array(g.between(0, 1, 2 * count)), symbolic=False)
    strides = g.between(1, 2, count)
    return g.add(kind, x, weights, pads, maybe(g, maps), exact=False, strides=strides)


@recipe("com.microsoft.FusedGemm")
def fused_gemm(g, kind):
    x, flips, columns = floats(g, kind, (2, 2)), g.between(0, 1, 2), g.between(1, 4)
    weights = weight(g, *[x.shape[1 - flips[0]], columns][:: 1 - 2 * flips[1]])
    attributes = {"transA": flips[0], "transB": flips[1], "alpha": g.pick(None, 0.5)}
    attributes |= {"activation": g.pick("Relu", "Elu", "ScaledTanh", "HardSigmoid")}
    attributes |= {"activation_alpha": 0.3, "activation_beta": 0.6}
    return g.add(kind, x, weights, maybe(g, columns), exact=False, **attributes)


@recipe("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul")
def fused_product(g, kind):
    x, flips = floats(g, kind, (2, 4)), g.between(0, 1, 2)
    rotates = int(x.rank > 2 and "Fused" in kind and g.chance())
    *batch, rows, depth = [*x.shape[1:-1], x.shape[0], x.shape[-1]] if rotates else x.shape
    matrix = [rows if flips[0] else depth, g.between(1, 4)][:: 1 - 2 * flips[1]]
    weights = weight(g, *(batch if rotates else g.broadcastable(batch)), *matrix)
    attributes = {"transA": flips[0], "transB": flips[1], "transBatchA": rotates}
    return g.add(kind, x, weights, exact=False, alpha=g.pick(None, 0.5), **attributes)


@recipe("com.microsoft.MoE com.microsoft.QMoE")
def experts(g, kind):
    x, count, inner = floats(g, kind, (2, 3)), g.between(1, 4), 2 * g.between(1, 2)
    name, hidden = g.pick("relu", "gelu", "silu", "identity", "swiglu"), x.shape[-1]
    bits = 4 if hidden % 2 == 0 and g.chance() else 8
    inputs = [x, weight(g, x.data.size // hidden, count)]
    for rows, depth in ((inner * (1 + (name == "swiglu")), hidden), (hidden, inner)):
        if kind.endswith("QMoE"):
            codes = g.numbers().integers(256, size=(count, rows, depth * bits // 8), dtype=np.uint8)
            inputs += [g.given(codes), g.given(g.data(np.float32, (count, rows), True) / 2**bits)]
        else:
            inputs.append(weight(g, count, rows, depth))
        inputs.append(maybe(g, count, rows))
    attributes = {"activation_type": name, "swiglu_fusion": int(name == "swiglu")}
    attributes |= {"normalize_routing_weights": g.pick(0, 1), "swiglu_limit": g.pick(None, 2.0)}
    k = g.between(1, count)
    return g.add(kind, *inputs, exact=False, k=k, expert_weight_bits=bits, **attributes)


@recipe("com.microsoft.MoEGroupRouter")
def router(g, kind):
    groups, size = g.between(1, 3, 2)
    logits = weight(g, *g.shape((1, 2), empty=False), groups * size)
    attributes = {"n_group": groups, "topk_group": g.between(1, groups), "router_sentinel": -9.0}
    bias = g.given(g.numbers().random(groups * size, np.float32))
    return g.add(kind, logits, bias, exact=False, top_k=g.between(1, groups * size), **attributes)


@recipe("com.microsoft.ScaledSiLU")
def scaled_silu(g, kind):
    return g.add(kind, floats(g, kind, (0, 4)), maybe(g), exact=False, alpha=g.pick(None, 0.5))


@recipe("com.microsoft.GatedAdd")
def gated_add(g, kind):
    x = floats(g, kind, (1, 4))
    return g.add(kind, x, weight(g, *x.shape), weight(g, *x.shape[:-1], 1), exact=False)


@recipe("com.microsoft.GatedRMSNorm")
def gated_norm(g, kind):
    x = floats(g, kind, (1, 4))
    inputs = x, weight(g, g.pick(1, x.shape[-1])), weight(g, *x.shape)
    return g.add(kind, *inputs, exact=False, activation=g.pick(None, "sigmoid"), epsilon=0.1)


@recipe("com.microsoft.EngramGate")
def engram_gate(g, kind):
    x = floats(g, kind, (4, 4))
    query = g.given(g.numbers().normal(size=x.shape).astype(np.float32))  # No sum cancels to zero.
    scales = [weight(g, *x.shape[2:]) for _ in range(3)]
    inputs = x, query, weight(g, *x.shape[:2], x.shape[3]), *scales
    return g.add(kind, *inputs, outputs=g.pick(1, 2), exact=False, epsilon=0.1)


@recipe("com.microsoft.BranchwiseRMSNorm")
@recipe("com.microsoft.HyperConnectionPostMix com.microsoft.HyperConnectionPreMix")
def branches(g, kind):
    x, is_flat = floats(g, kind, (2, 4)), g.chance()
    *rows, count, hidden = x.shape
    x = weight(g, *rows, count * hidden) if is_flat else x
    if kind.endswith("Norm"):
        others = [maybe(g, *g.pick([count * hidden], [count, hidden], [hidden]))]
    else:
        others = [weight(g, *rows, count, *g.pick([], [1], [hidden]))]
    if kind.endswith("PostMix"):
        others = [weight(g, *rows, hidden), *others, maybe(g, *rows, count, count)]
    return g.add(kind, x, *others, exact=False, num_branches=count * is_flat, reduction_scale=0.5)
