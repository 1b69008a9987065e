import math

import numpy as np
import pytest

from harness import check, noise, operators, parse, refusal, run

CLOSE = {"rtol": 1e-4, "atol": 1e-5, "without": "com.microsoft", "targets": (21, 11, 7)}


def conv_text(attributes, inputs="x, w, c, z"):
    return f"""(float[N,4,H,5] x, float[6,2,3,2] w, float[6] c, float[N,6,A,3] z)
        => (float[N,6,A,3] y) {{ y = com.microsoft.FusedConv
        <group=2, pads=[1,0,0,1], strides=[1,2] {attributes}>({inputs}) }}"""


@pytest.mark.parametrize(
    ("attributes", "inputs"),
    [
        ("", "x, w"),
        (', activation="Relu"', "x, w, c, z"),
        (', activation="Tanh"', "x, w, , z"),
        (', activation="Sigmoid"', "x, w, c"),
        (', activation="HardSwish"', "x, w, c"),
        (', activation="HardSwish", activation_params=[0.3, 0.1]', "x, w, c"),
        (', activation="LeakyRelu", activation_params=[0.3]', "x, w, c, z"),
        (', activation="Clip", activation_params=[-0.5, 2.0]', "x, w, c, z"),
        (', activation="HardSigmoid", activation_params=[0.3, 0.1]', "x, w, c"),
    ],
)
def test_conv_adds_z_before_its_activation(attributes, inputs):
    feed = {"x": noise(2, 4, 4, 5), "w": noise(6, 2, 3, 2), "c": noise(6), "z": noise(2, 6, 3, 3)}
    check(conv_text(attributes, inputs), feed, rule="fused_layers.activated_conv", **CLOSE)


@pytest.mark.parametrize(
    ("name", "reason"), [("Mish", "'Mish' is unknown"), ("Clip", "Clip takes min and max")]
)
def test_an_activation_is_not_guessed(name, reason):
    assert reason in refusal(conv_text(f', activation="{name}"'), 13, without="com.microsoft")


@pytest.mark.parametrize(
    "name",
    """Celu Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid Softplus
    Softsign Tanh ThresholdedRelu""".split(),
)
def test_gemm(name):
    text = f"""(float[3,N] x, float[4,3] w, float[4] c) => (float[N,4] y) {{
        y = com.microsoft.FusedGemm<transA=1, transB=1, alpha=0.7, beta=2.0, activation="{name}",
        activation_alpha=0.4, activation_beta=0.3, activation_gamma=1.5>(x, w, c) }}"""
    feed = {"x": noise(3, 5), "w": noise(4, 3), "c": noise(4)}
    check(text, feed, rule="fused_layers.activated_gemm", **CLOSE)


@pytest.mark.parametrize(
    ("node", "left", "right", "rank"),
    [
        ("FusedMatMul<alpha=0.5, transB=1>", (2, 3, 4), (5, 4), 3),
        ("TransposeMatMul<transA=1>", (4, 3), (2, 4, 5), 3),
        ("FusedMatMul<transA=1, transB=1>", (4,), (2, 5, 4), 2),
        ("FusedMatMul<transB=1>", (3, 4), (4,), 1),
        ("FusedMatMul<transBatchA=1>", (5, 2, 3, 4), (2, 3, 4, 6), 4),
        ("FusedMatMul<transBatchA=1, transA=1, transBatchB=1>", (4, 2, 3, 5), (4, 2, 3, 6), 4),
        ("FusedMatMul<transBatchB=1, transB=1>", (2, 3, 4), (5, 2, 4), 3),
    ],
)
def test_products(node, left, right, rank):
    text = f"""(float{list(left)} x, float{list(right)} w) => (float[{",".join("ABCD"[:rank])}] y)
        {{ y = com.microsoft.{node}(x, w) }}"""
    feed = {"x": noise(*left), "w": noise(*right)}
    check(text, feed, rule="fused_layers.scaled_product", **CLOSE)


def test_a_product_is_scaled_before_it_overflows():
    text = """(float16[1,2] x) => (float16[1,1] y) {
        y = com.microsoft.FusedMatMul<alpha=0.125, transB=1>(x, x) }"""
    check(text, {"x": [[256, 256]]}, want=[[[[16384]]]], without="com.microsoft")


@pytest.mark.parametrize("padding", ["NOTSET", "VALID", "SAME_UPPER"])
@pytest.mark.parametrize("is_fixed", [True, False])
def test_dynamic_pads_crop(padding, is_fixed):
    given, fixed = ("", "<int64[4] p = {1,0,2,1}>") if is_fixed else (", int64[4] p", "")
    text = f"""(float[N,2,3,3] x, float[2,2,3,2] w, float[4] c {given}) => (float[N,4,A,B] y)
        {fixed} {{ y = com.microsoft.ConvTransposeWithDynamicPads
        <group=2, strides=[2,1], output_padding=[1,0], auto_pad="{padding}">(x, w, p, c) }}"""
    feed = {"x": noise(1, 2, 3, 3), "w": noise(2, 2, 3, 2), "c": noise(4)}
    feed |= {} if is_fixed else {"p": [1, 0, 2, 1]}
    result = check(text, feed, rule="fused_layers.cropped_conv_transpose", **CLOSE)
    assert not is_fixed or operators(result.model) == ["ConvTranspose"]


# onnxruntime has no CPU kernel for the rest, so the right results follow their documents.


@pytest.mark.parametrize("padding", ["pads=[1,0,0,1]", 'auto_pad="SAME_LOWER"'])
def test_channels_last_conv(padding):
    text = f"""(float[N,A,B,C] x, float[6,D,E,F] w, float[6] c) => (float[N,G,H,I] y) {{
        y = %s<group=2, strides=[1,2], kernel_shape=[3,2], {padding}>(x, w, c) }}"""
    plain = {"x": noise(2, 4, 4, 5), "w": noise(6, 2, 3, 2), "c": noise(6)}
    plain = {name: each.astype(np.float32) for name, each in plain.items()}
    want = [[run(parse(text % "Conv"), plain)[0].transpose(0, 2, 3, 1)]]
    feed = plain | {name: plain[name].transpose(0, 2, 3, 1) for name in "xw"}
    rule = "fused_layers.channels_last_conv"
    check(text % "com.microsoft.NhwcConv", feed, want=want, rule=rule, **CLOSE)


def test_gelu_of_a_product():
    text = """(float[N,3,4] x, float[4,2] w, float[2] c) => (float[N,3,2] y) {
        y = com.microsoft.GemmFastGelu(x, w, c) }"""
    x, w, c = noise(2, 3, 4), noise(4, 2), noise(2)
    h = x @ w + c
    want = [[h / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))]]
    check(text, {"x": x, "w": w, "c": c}, want=want, rule="fused_layers.gelu_of_a_product", **CLOSE)


def test_the_right_half_gates_the_left():
    text = """(float[N,3,D] x, float[D] c) => (float[N,3,E] y) {
        y = com.microsoft.BiasSplitGelu(x, c) }"""
    x, c = noise(2, 3, 6), noise(6)
    left, right = np.split(x + c, 2, -1)
    want = [[left * right / 2 * (1 + np.vectorize(math.erf)(right / math.sqrt(2)))]]
    check(text, {"x": x, "c": c}, want=want, rule="fused_layers.gated_by_gelu", **CLOSE)


def test_bias_add():
    text = """(float[N,3,2] x, float[2] c, float[N,3,2] s) => (float[N,3,2] y) {
        y = com.microsoft.BiasAdd(x, c, s) }"""
    x, c = noise(2, 3, 2), noise(2)
    feed, want = {"x": x, "c": c, "s": x**2}, [[x + c + x**2]]
    check(text, feed, want=want, rule="fused_layers.bias_and_residual", **CLOSE)
