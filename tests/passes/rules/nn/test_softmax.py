import numpy as np
import pytest

from harness import check, noise, operators

FAMILY = ["Softmax", "LogSoftmax", "Hardmax"]
X = noise(2, 3, 4).round()  # With ties, of which Hardmax takes the first.


def model(call, shape="A,B,C", kind="float"):
    return f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = {call}(x) }}"


@pytest.mark.parametrize("kind", FAMILY)
@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=-2>"])
def test_one_axis_is_lowered(kind, axis):
    check(model(kind + axis), {"x": X}, {"x": X[:0]}, targets=[12, 7], rtol=1e-6)


@pytest.mark.parametrize("kind", FAMILY)
@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=-1>"])
def test_the_flattened_tail_is_raised(kind, axis):
    check(model(kind + axis), {"x": X}, {"x": X[:, :0]}, opset=11, targets=[13], rtol=1e-6)


def test_trailing_ones_need_no_transpose():
    result = check(model("Softmax<axis=1>", "A,B,1"), {"x": X[..., :1]}, rtol=1e-6)
    assert operators(result.model) == ["Softmax"]


@pytest.mark.parametrize("kind", FAMILY)
@pytest.mark.parametrize("opset", [11, 21])
def test_formulas_survive_large_and_masked_scores(kind, opset):
    x = np.where(X < 0, -np.inf, X + 1000)
    x[:, 0] = 999
    text = model(f"{kind}<axis=1>")
    result = check(text, {"x": x}, opset=opset, targets=[13, 7], rtol=1e-6, without=kind)
    assert not {kind, "Transpose"} & set(operators(result.model))


@pytest.mark.parametrize("axis", [1, -1])
def test_an_unknown_rank(axis):
    text = f"""(float[N] flat, int64[R] s) => (float[A,B,C] y) {{
        x = Reshape(flat, s) y = Softmax<axis={axis}>(x) }}"""
    check(text, {"flat": X.ravel(), "s": X.shape}, targets=[11, 7], rtol=1e-6)


@pytest.mark.parametrize("shape", ["2,0", "A,B"])
def test_hardmax_of_an_empty_axis_is_empty(shape):
    empty = np.zeros((2, 0))
    check(model("Hardmax", shape), {"x": empty}, want=[[empty]], without="Hardmax")


def test_hardmax_of_a_masked_row_takes_the_first():
    feed = {"x": [[-np.inf, -np.inf]]}
    check(model("Hardmax", "A,B"), feed, want=[[[[1, 0]]]], without="Hardmax")
