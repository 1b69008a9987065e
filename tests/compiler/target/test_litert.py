"""onnx2tf moves channels last, and guesses from shapes where it has done so."""

import numpy as np
import pytest

import onnxc
from harness import check, noise, operators, parse

PINNED = {"target_file": {"output_barriers": True}, "simplify": True}


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("float", [[[np.nan, -0.0], [np.inf, -np.inf]]]),
        ("float", np.zeros((2, 0, 3))),
        ("int64", [[[2**62 + 1, -3]]]),
        ("bool", [[[True, False]]]),
    ],
)
def test_an_output_is_reshaped_from_a_list(dtype, x):
    text = f"({dtype}[A,B,C] x) => ({dtype}[A,C,B] y) {{ y = Transpose<perm=[0,2,1]>(x) }}"
    result = check(text, {"x": x}, targets=[13, 21], **PINNED)
    assert result.model.graph.node[-1].op_type == "Reshape"


def test_a_matrix_has_no_layout():
    text = "(float[2,3] x) => (float[3,2] y) { y = Transpose(x) }"
    assert list(operators(check(text, {"x": noise(2, 3)}, **PINNED).model)) == ["Transpose"]


def avoiding(feature):
    return {"target_file": {"avoid": [feature]}, "targets": [13, 21]}


@pytest.mark.parametrize(
    ("a", "b"), [((1, 1, 1, 3), (1, 1, 3, 1)), ((1, 3, 1, 1), (3,)), ((2, 3, 1, 1), (2, 1, 3, 3))]
)
def test_an_ambiguous_broadcast_has_fewer_axes(a, b):
    text = f"(float{list(a)} a, float{list(b)} b) => (float[?,?,?,?] y) {{ y = Sub(a, b) }}"
    feed = {"a": noise(*a), "b": noise(*b)}
    check(text, feed, rule="fusions.with_fewer_axes", **avoiding("ambiguous-broadcasts"))


@pytest.mark.parametrize(("channels", "is_kept"), [(3, False), (2, True)])
def test_a_constant_is_ambiguous_if_it_also_fits_the_channels(channels, is_kept):
    shape = [1, channels, 4, 3]
    text = f"(float{shape} x) => (float{shape} y) <float[3] c = {{1,2,3}}> {{ y = Add(x, c) }}"
    result = check(text, {"x": noise(*shape)}, **avoiding("ambiguous-broadcasts"))
    assert (operators(result.model) == ["Add"]) == is_kept


@pytest.mark.parametrize(
    ("shape", "axis", "is_kept"),
    [
        ([1, 6, 7, 7], 1, False),
        ([1, 6, 9, 9], 1, True),
        ([1, 3, 9, 9], 2, False),
        ([1, 9, 7, 7], 2, True),
        ([1, 6, 7, 7], 3, True),
    ],
)
def test_a_concat_is_ambiguous_on_narrow_images_and_on_few_channels(shape, axis, is_kept):
    text = f"(float{shape} x) => (float[?,?,?,?] y) {{ y = Concat<axis={axis}>(x, x) }}"
    result = check(text, {"x": noise(*shape)}, **avoiding("ambiguous-cuts"))
    assert (operators(result.model) == ["Concat"]) == is_kept


def test_a_sum_that_two_layouts_read_gets_one_more_axis():
    text = """(float[N,2,3,3] x) => (float[N,2,3,3] y) { s = Add(x, x)  r = Relu(s)
        m = Softmax<axis=1>(r)  p = MaxPool<kernel_shape=[1,1]>(r)  y = Mul(m, p) }"""
    feed = {"x": noise(2, 2, 3, 3)}
    check(text, feed, rule="fusions.with_one_more_axis", **avoiding("shared-sums"))


def test_an_operator_is_visited_again_if_its_new_readers_make_it_illegal():
    """The Concat's work-around reshapes the parts, which the Split must then give in three axes."""
    text = """(float[1,12,6,6] x) => (float[1,12,6,6] y) {
        a, b = Split<axis=3, num_outputs=2>(x)  c = Concat<axis=1>(b, a)
        d, e = Split<axis=1, num_outputs=2>(c)  y = Concat<axis=3>(e, d) }"""
    table = {"avoid": ["ambiguous-cuts", "unchecked-cuts"]}
    check(text, {"x": noise(1, 12, 6, 6)}, targets=[21], target_file=table)


@pytest.mark.parametrize("node", ["Max(x, c)", "Clip(x, c)", "Clip(x, c, d)"])
def test_a_tiny_floor_stays(node):
    text = f"(float[5] x) => (float[5] y) <float c = {{1e-9}}, float d = {{1}}> {{ y = {node} }}"
    feed = {"x": [-np.inf, 0, 2e-9, 3, np.nan]}
    check(text, feed, rule="fusions.least_of_the_negatives", **avoiding("tiny-floors"))


def test_large_integers_get_a_divisor_that_is_no_constant():
    text = "(int32[4] x) => (int32[4] y) <int32 c = {-3}> { y = Div(x, c) }"
    feed, options = {"x": [-(2**31), 2**31 - 1, 7, -7]}, avoiding("large-quotients")
    result = check(text, feed, rule="fusions.by_a_computed_divisor", simplify=True, **options)
    assert result.model.graph.node[-1].input[1] == result.model.graph.node[-2].output[0]


def test_the_last_state_of_an_lstm_is_cut_from_its_output():
    weights = ",".join(map(str, noise(4)))
    text = f"""(float[3,2,1] x) => (float[1,2,1] h) <float[1,4,1] w = {{{weights}}}> {{
        y, h, c = LSTM<hidden_size=1>(x, w, w) }}"""
    result = check(text, {"x": noise(3, 2, 1)}, targets=[17], runtime="litert", rtol=1e-6)
    assert "LSTM" in operators(result.model)


def test_lowering_after_the_last_pass_adds_no_second_barrier():
    source = parse("(float[2,3,4] x) => (float[2,3,4] y) { y = Tanh(x) }")
    onnxc.run_pass(module := onnxc.lift(source), "finishing", **PINNED)
    assert operators(onnxc.lower(module, **PINNED).model).count("Reshape") == 2
