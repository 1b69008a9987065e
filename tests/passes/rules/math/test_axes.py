import numpy as np
import pytest

from harness import check, noise, operators, refusal

X = noise(2, 1, 3)


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("ArgMin<axis=-3>(x)", "int64[A,B,C]"),
        ("Concat<axis=-2>(x, x)", "float[A,B,C]"),
        ("Flatten<axis=-1>(x)", "float[A,B]"),
        ("Flatten<axis=3>(x)", "float[A,B]"),
        ("ReduceMax(x, ends)", "float[A,B,C]"),
        ("ReduceSum<keepdims=0>(x, middle)", "float[A,B]"),
        ("ReduceMin<keepdims=0>(x, none)", "float"),
        ("Squeeze(x, middle)", "float[A,B]"),
        ("Unsqueeze(x, ends)", "float[A,B,C,D,E]"),
    ],
)
def test_constant_axes_stay_one_operator(call, result):
    text = f"""(float[N,1,M] x) => ({result} y)
        <int64[2] ends = {{-1, 0}}, int64[1] middle = {{-2}}, int64[0] none = {{}}> {{
        y = {call} }}"""
    assert len(operators(check(text, {"x": X}).model)) == 1


def test_attributes_become_inputs():
    text = """(float[N,1,M] x) => (float[N,M] a, float[A,B,C,D] b, float[A,B,C] c, float d) {
        a = Squeeze<axes=[1]>(x)
        b = Unsqueeze<axes=[-1]>(x)
        c = ReduceSum<axes=[-2]>(x)
        d = ReduceMax<keepdims=0>(x) }"""
    check(text, {"x": X}, opset=11, targets=[13, 18, 21])


def test_any_part_gives_concat_its_rank():
    text = """(float[6] x, int64[R] s, float[2,1] z) => (float[2,A] y) {
        r = Reshape(x, s) y = Concat<axis=-1>(r, z) }"""
    check(text, {"x": np.arange(6), "s": [2, 3], "z": [[7], [8]]}, targets=[9])


def test_a_negative_axis_of_an_unknown_rank_is_refused():
    text = """(float[6] x, int64[R] s) => (int64[A,B] y) {
        r = Reshape(x, s) y = ArgMax<axis=-1>(r) }"""
    assert "rank" in refusal(text, 9)
