import numpy as np
import pytest
from onnx import numpy_helper

from harness import check, codes, noise, operators, parse, refusal, run

EXPERTS, HIDDEN, INNER = 4, 32, 64
SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.702, activation_beta=1.0'
LOGITS = [[0, 0, 0, 0], [3, 1, 2, 0], [1, 2, 1, 1], [-np.inf, 1, -np.inf, -np.inf], [0, 9, 5, -3]]
FEEDS = [
    {"x": noise(1, 5, HIDDEN), "r": LOGITS},
    {"x": noise(1, 1, HIDDEN), "r": LOGITS[1:2]},
]
CLOSE = {"rtol": 1e-4, "atol": 1e-5, "without": "com.microsoft", "targets": (21, 9)}
RULE = "experts.best_of_the_best_groups"


def model(node, weights):
    found = parse(f"""(float[B,S,{HIDDEN}] x, float[T,{EXPERTS}] r) => (float[B,S,{HIDDEN}] y)
        {{ y = com.microsoft.{node} }}""")
    for name, data in weights.items():
        data = data if data.dtype == np.uint8 else data.astype(np.float32)
        found.graph.initializer.append(numpy_helper.from_array(data, name))
    return found


def check_both_ways(source, feeds=FEEDS, targets=(21, 9), **options):
    """With a Loop and without one."""
    options = {"rtol": 1e-4, "atol": 1e-4, "targets": targets} | options
    check(source, *feeds, without="com.microsoft", rule="experts.expert_by_expert", **options)
    without = ["com.microsoft", "Loop"]
    return check(source, *feeds, without=without, rule="experts.all_experts_at_once", **options)


def floats(attributes):
    rows = INNER * (1 + ("swiglu" in attributes))
    return {
        "u": noise(EXPERTS, rows, HIDDEN) / 4,
        "c": noise(EXPERTS, rows),
        "v": noise(EXPERTS, HIDDEN, INNER) / 4,
        "d": noise(EXPERTS, HIDDEN),
    }


@pytest.mark.parametrize(
    "attributes",
    [
        "k=1",
        'k=2, activation_type="gelu", normalize_routing_weights=1',
        'k=3, activation_type="silu"',
        'k=4, activation_type="identity"',
        f"k=2, {SWIGLU}",
        f"k=2, {SWIGLU}, swiglu_limit=0.8",
    ],
)
def test_the_last_of_equal_experts_is_chosen(attributes):
    check_both_ways(model(f"MoE<{attributes}>(x, r, u, c, v, d)", floats(attributes)))


def test_older_models_declare_the_weights_transposed():
    weights = floats("")
    u, v = (weights[name].reshape(EXPERTS, -1, size) for name, size in zip("uv", (INNER, HIDDEN)))
    check_both_ways(model("MoE<k=2>(x, r, u, , v)", {"u": u, "v": v}), targets=[13])


def test_an_expert_without_tokens_spoils_nothing():
    weights = floats("")
    weights["v"][3] = np.nan
    source = model("MoE<k=2>(x, r, u, c, v, d)", weights)
    check_both_ways(source, FEEDS[1:], targets=[13])
    check(source, FEEDS[1], targets=[7], rtol=1e-4, atol=1e-4, without="com.microsoft")


def octets(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def quantized(attributes, bits, block):
    found, rows = {}, INNER * (1 + ("swiglu" in attributes))
    for names, count, depth in (("usc", rows, HIDDEN), ("vtd", HIDDEN, INNER)):
        shape = (EXPERTS, count, depth // block) if block else (EXPERTS, count)
        found[names[0]] = octets(EXPERTS, count, depth * bits // 8)
        found[names[1]] = (1 + noise(*shape) ** 2) / 2 ** (bits + 2)
        found[names[2]] = noise(EXPERTS, count)
        found[f"z{names[0]}"] = octets(*shape[:-1], -(-shape[-1] * bits // 8))
    return found


@pytest.mark.parametrize(
    ("attributes", "bits", "block", "zeros"),
    [
        ("k=2", 8, 0, ""),
        (f"k=2, {SWIGLU}", 8, 0, ", , , , zu, zv"),
        (f"k=2, {SWIGLU}, swiglu_limit=0.8", 4, 0, ""),
        ('k=1, activation_type="gelu"', 4, 0, ", , , , zu, zv"),
        (f"k=3, {SWIGLU}, block_size=16", 4, 16, ", , , , zu, zv"),
        (f"k=2, {SWIGLU}, block_size=32", 4, 32, ", , , , zu, zv"),
        (f"k=2, {SWIGLU}, block_size=16", 2, 16, ", , , , zu, zv"),
    ],
)
def test_quantized_weights_stay_packed(attributes, bits, block, zeros):
    weights = quantized(attributes, bits, block)
    node = f"QMoE<{attributes}, expert_weight_bits={bits}>(x, r, u, s, c, v, t, d {zeros})"
    result = check_both_ways(model(node, weights), targets=(9, 21))
    sizes = [len(each.raw_data) for each in result.model.graph.initializer]
    assert weights["u"].nbytes <= max(sizes) <= max(weights["u"].nbytes, weights["s"].size * 4)
    assert "DequantizeLinear" in operators(result.model)


def packed(numbers, bits):
    stream = np.unpackbits(numbers[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(*numbers.shape[:-1], -1), axis=-1, bitorder="little")


@pytest.mark.parametrize(("widths", "notes"), [((8, 8), 1), ((4, 2), 1), ((3, 4), 0)])
def test_blocks_that_the_kernel_rounds_or_lacks_are_computed_in_float(widths, notes):
    plain, weights = floats(SWIGLU), {}
    for name, scale, bits in zip("uv", "st", widths):
        shape = plain[name].shape
        numbers, scales = octets(*shape) >> (8 - bits), noise(*shape)[..., ::32] / 2**bits
        plain[name] = (numbers - 2.0 ** (bits - 1)) * scales.repeat(32, -1)
        weights |= {name: packed(numbers, bits), scale: scales}
    twin = model(f"MoE<k=2, normalize_routing_weights=1, {SWIGLU}>(x, r, u, , v)", plain)
    node = f"""QMoE<k=2, {SWIGLU}, block_size=32, weights_prepacked=0,
        expert_weight_bits={widths[0]}, fc2_expert_weight_bits={widths[1]}>(x, r, u, s, , v, t)"""
    result = check_both_ways(model(node, weights), targets=[13], oracle=lambda _, x: run(twin, x))
    assert codes(result, "approximation").count("float-activations") == notes


@pytest.mark.parametrize("normalizes", [0, 1])
def test_router_weights_replace_the_softmax(normalizes):
    shares = np.array([[1, 2, 3, 4], [-1, 2, -3, 4], [0, 1, 0, -1], [0, 0, 0, 0], [1, 3, -1, 0]])
    attributes = f"k=2, expert_weight_bits=8, normalize_routing_weights={normalizes}"
    node = f"QMoE<{attributes}>(x, r, u, s, c, v, t, d, , , , , , , w)"
    check_both_ways(model(node, quantized("", 8, 0) | {"w": shares}), FEEDS[:1], targets=[13])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("MoE<k=2, use_sparse_mixer=1>(x, r, u, , u)", "use_sparse_mixer"),
        ("MoE(x, r, u, , u, , u)", "fc3_experts_weights"),
        ('MoE<activation_type="swiglu", swiglu_fusion=2>(x, r, u, , u)', "only interleaved"),
        ('MoE<activation_type="relu2">(x, r, u, , u)', "no activation 'relu2'"),
        ("QMoE<expert_weight_bits=8, weights_prepacked=1>(x, r, q, s, , q, s)", "one provider"),
        ('QMoE<quant_type="wfp4afp8">(x, r, q, s, , q, s)', "its weights are wfp4afp8"),
    ],
)
def test_what_only_other_providers_compute_is_refused(node, reason):
    shape = EXPERTS, HIDDEN, HIDDEN
    weights = {"u": noise(*shape), "q": octets(*shape), "s": noise(*shape[:2])}
    assert reason in refusal(model(node, weights), 21, without="com.microsoft")


@pytest.mark.parametrize(
    "attributes",
    [
        "top_k=2",
        "top_k=3, n_group=4, topk_group=2, router_sentinel=-5.0",
        "top_k=3, n_group=4, group_topk=5",
        "top_k=2, n_group=2, group_topk=1",
    ],
)
def test_the_first_of_equal_experts_is_chosen(attributes):
    text = f"""(float[N,S,8] x, float[8] c) => (float[T,8] y) {{
        y = com.microsoft.MoEGroupRouter<{attributes}>(x, c) }}"""
    feeds = {"x": noise(2, 5, 8), "c": noise(8) / 4}, {"x": np.zeros((1, 1, 8)), "c": [0] * 8}
    check(text, *feeds, rule=RULE, **CLOSE)


@pytest.mark.parametrize(("inputs", "width"), [("x, c", 4), ("x, c, w", 256)])
def test_full_scores(inputs, width):
    text = f"""(float[N,{width}] x, float[4] c, float[4,256] w) => (float[N,4] s, float[N,4] t) {{
        unused, s, t = com.microsoft.MoEGroupRouter<top_k=2>({inputs}) }}"""
    source = parse(text)
    source.graph.node[0].output[0] = ""
    feed = {"x": noise(3, width), "c": noise(4), "w": noise(4, 256) / 16}
    check(source, feed, rule=RULE, **CLOSE)
