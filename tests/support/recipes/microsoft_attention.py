"""Recipes for onnxruntime's own attention operators."""

import numpy as np

from graphs import require
from growing import recipe


def floats(g, *shape, dtype=np.float32):
    return g.given(g.data(dtype, shape, tame=True) / 2)


def maybe(g, *shape, dtype=np.float32):
    return floats(g, *shape, dtype=dtype) if g.chance() else None


def tokens(g, kind):
    x = g.operand(kind, ranks=(3, 3), tame=True, empty=False)
    require(x.dtype == np.float32)
    return x


def masking(g, batch, length, total, has_starts):
    """A mask in any format or none, and the attributes that go with it."""
    shapes = [batch], [batch * (1 + has_starts)], [batch, total], [batch, length, total]
    shape = g.pick(None, *shapes)
    limit = total + 1 if shape and len(shape) == 1 else 2
    mask = shape and g.given(g.indices(shape, limit).astype(np.int32) % limit)
    # The default of -10000 leaves the scores of a row that is wholly masked three digits.
    penalty = g.pick(-3.0, float(np.finfo(np.float32).min))
    return mask, {"mask_filter_value": penalty, "unidirectional": g.pick(None, 1)}


@recipe("com.microsoft.Attention com.microsoft.QAttention")
def with_projection(g, kind):
    heads, size, old = g.between(1, 3), g.between(1, 3), g.pick(None, 0, 2)
    is_quantized, columns = kind.endswith("QAttention"), 3 * heads * size
    if is_quantized:
        x = g.input(g.data(np.uint8, g.shape((3, 3), empty=False), tame=True))
    else:
        x = tokens(g, kind)
    batch, length, width = x.shape
    mask, attrs = masking(g, batch, length, length + (old or 0), has_starts=True)
    past = None if old is None else floats(g, 2, batch, heads, old, size)
    if is_quantized:
        weight = g.given(g.data(g.pick(np.int8, np.uint8), [width, columns], tame=True))
        scales = [g.given(np.full(shape, 0.2, np.float32)) for shape in ([], g.pick([], [columns]))]
        zeros = [g.like(each, [], tame=True) if g.chance() else None for each in (x, weight)]
        inputs = weight, floats(g, columns), *scales, mask, *zeros, past
    else:
        bias = None if past else maybe(g, g.pick(1, batch), heads, length, length)
        inputs = floats(g, width, columns), floats(g, columns), mask, past, bias
    outputs = 2 if past or g.chance() else 1
    return g.add(kind, x, *inputs, outputs=outputs, exact=False, num_heads=heads, **attrs)


@recipe("com.microsoft.MultiHeadAttention")
def multi_head(g, kind):
    query = tokens(g, kind)
    batch, length, width = query.shape
    heads, new, old = g.pick(1, width), g.pick(length, 1, 4), g.pick(None, 0, 2)
    total = new + (old or 0)
    mask, attrs = masking(g, batch, length, total, has_starts=False)
    return g.add(
        kind,
        query,
        *(floats(g, batch, new, width) for _ in "kv"),
        maybe(g, 3 * width),
        mask,
        maybe(g, g.pick(1, batch), g.pick(1, heads), length, total),
        *(floats(g, batch, heads, old, width // heads) for _ in "kv" if old is not None),
        outputs=1 if old is None else 3,
        exact=False,
        num_heads=heads,
        scale=g.pick(None, 0.3),
        **attrs,
    )


@recipe("com.microsoft.DecoderMaskedMultiHeadAttention")
def decoder(g, kind):
    batch, heads, size, capacity = g.between(1, 3, 4)
    used = g.between(0, capacity - 1)
    return g.add(
        kind,
        *(floats(g, batch, 1, heads * size) for _ in "qkv"),
        None,
        maybe(g, batch, heads, 1, used + 1),
        *(floats(g, batch, heads, capacity, size) for _ in "kv"),
        g.given(np.array([used], np.int32)),
        outputs=3,
        exact=False,
        num_heads=heads,
        past_present_share_buffer=1,
    )


@recipe("com.microsoft.GroupQueryAttention")
def grouped(g, kind):
    dtype, groups = g.pick(np.float32, np.float32, np.float16), g.between(1, 2)
    heads, length, old = groups * g.between(1, 2), g.between(1, 3), g.pick(0, 0, 1, 3)
    batch, total = 1 if old and length > 1 else g.between(1, 2), old + length
    last = g.between(length - 1 if old else 0, total - 1, batch)
    widths = g.pick([heads, groups, groups], [heads + 2 * groups, 0, 0])
    capacity, rotates = g.pick(old, total, total + 2), g.chance()
    ids = g.indices([batch, length], 3) % 3
    return g.add(
        kind,
        *(floats(g, batch, length, 16 * each, dtype=dtype) if each else None for each in widths),
        *(floats(g, batch, groups, capacity, 16, dtype=dtype) for _ in "kv"),
        g.given(np.array(last, np.int32)),
        g.given(np.array(total, np.int32)),
        *(floats(g, 8, 8, dtype=dtype) if rotates else None for _ in ("cos", "sin")),
        g.given(ids) if rotates and g.chance() else None,
        maybe(g, g.pick(1, batch), g.pick(1, heads), length, total, dtype=dtype),
        floats(g, heads, dtype=dtype) if g.chance(4) else None,
        outputs=3,
        exact=False,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=int(rotates),
        rotary_interleaved=g.pick(None, 1),
        local_window_size=g.pick(None, 1, 2),
        smooth_softmax=g.pick(None, None, 1),
        softcap=g.pick(None, None, 2.0),
        scale=g.pick(None, 0.1),
    )


@recipe("com.microsoft.MRotaryEmbedding com.microsoft.RotaryEmbedding")
def rotary(g, kind):
    batch, length, heads, half = g.between(1, 3, 4)
    dtype, size = g.pick(np.float32, np.float16), 2 * half + g.pick(0, 2)
    shape = g.pick([batch, length, heads * size], [batch, heads, length, size])
    is_multimodal, first = kind.endswith("MRotaryEmbedding"), g.between(0, half)
    ids = [3, batch, length] if is_multimodal else g.pick([1], [batch, length])
    return g.add(
        kind,
        floats(g, *shape, dtype=dtype),
        g.given(g.indices(ids, 3) % 3),
        *(floats(g, 6, half, dtype=dtype) for _ in ("cos", "sin")),
        exact=False,
        num_heads=heads,
        rotary_embedding_dim=2 * half if size > 2 * half else None,
        interleaved=g.pick(None, 1),
        mrope_section=[first, 0, half - first] if g.chance() else [0, first, half - first],
        mrope_layout=g.pick(None, 1),
        scale=g.pick(None, 0.5),
    )


@recipe("com.microsoft.GatedDeltaNet com.microsoft.LinearAttention")
def recurrence(g, kind):
    batch, length, heads, size = g.between(1, 3, 4)
    states, rule = heads * g.between(1, 2), g.pick("linear", "gated", "delta", "gated_delta")
    is_packed = kind.endswith("LinearAttention")
    inputs = [
        floats(g, batch, length, *([count * size] if is_packed else [count, size]))
        for count in (heads, heads, states)
    ]
    gates = [
        g.given(sign * g.numbers().random([batch, length, states], np.float32) / 4)
        if word in rule
        else None
        for word, sign in (("gated", -1), ("delta", 1))
    ]
    past = maybe(g, batch, states, size, size)
    inputs += [past, *gates] if is_packed else [None, *gates, past]
    attrs = {"q_num_heads": heads, "kv_num_heads": states, "qk_l2_norm": g.pick(None, 1)}
    return g.add(kind, *inputs, outputs=2, exact=False, update_rule=rule, **attrs)


@recipe("com.microsoft.LinearAttentionGate")
def gate(g, kind):
    x = tokens(g, kind)
    rate = maybe(g, *x.shape)
    parameters = (floats(g, x.shape[2]) for _ in ("bias", "scale"))
    return g.add(kind, x, *parameters, rate, outputs=2 if rate else 1, exact=False)


@recipe("com.microsoft.CausalConvWithState")
def causal_convolution(g, kind):
    x, is_last, taps, dilation = tokens(g, kind), g.chance(), g.between(1, 3), g.between(1, 2)
    channels, reach = x.shape[2 if is_last else 1], (taps - 1) * dilation
    return g.add(
        kind,
        x,
        floats(g, channels, 1, taps),
        maybe(g, channels),
        maybe(g, x.shape[0], *([reach, channels] if is_last else [channels, reach])),
        outputs=2,
        exact=False,
        activation=g.pick(None, "silu"),
        channels_last=int(is_last),
        dilation=dilation,
    )
