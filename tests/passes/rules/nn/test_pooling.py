import numpy as np
import pytest

from harness import check, noise, operators, parse

CLOSE = {"rtol": 1e-5, "atol": 1e-6}
IMAGES = [{"x": noise(2, 2, 6, 7)}, {"x": noise(1, 2, 5, 8)}]
CEILED = "kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1"


def pool(kind, attributes, shape="N,2,H,W", dtype="float"):
    return f"({dtype}[{shape}] x) => ({dtype}[A,B,C,D] y) {{ y = {kind}<{attributes}>(x) }}"


@pytest.mark.parametrize("kind", ["AveragePool", "LpPool", "MaxPool"])
def test_ceil_mode_becomes_padding_whatever_the_size(kind):
    result = check(pool(kind, CEILED), *IMAGES, opset=22, **CLOSE)
    assert operators(result.model) == [kind]


def test_a_dropped_window_is_not_left_to_the_runtime():
    text = pool("MaxPool", "kernel_shape=[1,1], strides=[2,2], ceil_mode=1", "1,1,2,2")
    result = check(text, {"x": [[[[1, 2], [3, 4]]]]}, want=[[[[[[1]]]]]], opset=22, targets=[21])
    assert "ceil_mode" not in {each.name for each in result.model.graph.node[0].attribute}


@pytest.mark.parametrize(("kind", "value"), [("AveragePool", 3.5), ("LpPool", 5), ("MaxPool", 4)])
def test_a_lone_window_may_pass_the_end(kind, value):
    text = f"""(float[1,1,2] x) => (float[1,1,1] y, int64[3] s) {{
        y = {kind}<kernel_shape=[3], strides=[2]>(x) s = Shape<start=0>(y) }}"""
    feed, want = {"x": [[[3, 4]]]}, [[[[[value]]], [1, 1, 1]]]
    for without in ([], [kind]):
        check(text, feed, want=want, targets=[13, 7], without=without, **CLOSE)


@pytest.mark.parametrize("shape", ["N,2,H,W", "2,2,6,7"])
def test_only_the_given_padding_counts(shape):
    text = pool("AveragePool", f"{CEILED}, count_include_pad=1", shape)
    check(text, IMAGES[0], opset=22, **CLOSE)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("AveragePool", "count_include_pad=0"),
        ("AveragePool", "count_include_pad=1"),
        ("LpPool", "p=3"),
        ("MaxPool", "storage_order=0"),
    ],
)
def test_dilations(kind, more):
    text = pool(kind, f"{CEILED}, dilations=[2,2], {more}")
    check(text, *IMAGES, opset=22, targets=[17, 9, 7], **CLOSE)


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_strides_that_skip(padding):
    text = pool("AveragePool", f'kernel_shape=[2,1], strides=[1,4], auto_pad="{padding}"')
    check(text, *IMAGES, opset=22, targets=[17, 7], **CLOSE)


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_integer_maxima_with_strides_that_skip(padding):
    attributes = f'kernel_shape=[2,1], strides=[1,4], auto_pad="{padding}"'
    check(pool("MaxPool", attributes, dtype="int8"), {"x": IMAGES[0]["x"] * 20}, targets=[11, 7])


def test_padding_never_wins_a_maximum():
    text = pool("MaxPool", "kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]", dtype="int8")
    check(text, {"x": -128 + np.arange(32).reshape(1, 2, 4, 4)}, targets=[11, 7])


@pytest.mark.parametrize("order", [0, 1])
def test_indices_name_the_first_of_equal_maxima(order):
    text = f"""(float[N,2,H,W] x) => (float[A,B,C,D] y, int64[A,B,C,D] i) {{
        y, i = MaxPool<{CEILED}, dilations=[1,2], storage_order={order}>(x) }}"""
    check(text, {"x": abs(IMAGES[0]["x"]).round()}, targets=[9, 7])


@pytest.mark.parametrize("kind", ["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"])
def test_global_pools_as_reductions(kind):
    text = f"(float[N,2,H,W] x) => (float[N,2,1,1] y) {{ y = {kind}(x) }}"
    check(text, *IMAGES, targets=[13, 7], without=[kind], **CLOSE)


@pytest.mark.parametrize("p", [1.5, 2.0])
def test_the_first_version_has_a_real_exponent(p):
    model, x = parse(pool("LpPool", f"kernel_shape=[6,7], p={p}"), 1), IMAGES[0]["x"]
    norm = (abs(x) ** p).sum((2, 3), keepdims=True) ** (1 / p)
    check(model, {"x": x}, want=[[norm]], targets=[7, 22], **CLOSE)


@pytest.mark.parametrize("shape", ["", ", s"])
def test_unpooling(shape):
    text = f"""(float[N,2,H,W] x) => (float[A,B,C,D] y) {{
        s = Shape(x)
        m, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(m, i{shape}) }}"""
    check(text, {"x": noise(2, 2, 4, 6)}, targets=[9, 8, 7])
