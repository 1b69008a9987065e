import numpy as np
import onnx
import pytest

import onnxc
from harness import FLOATS, assert_legal, check, nodes, operators, parse, run, typed

COUNT = 20_000


def draw(text, target, opset=22, feed=None, **options):
    """The compiled model, and one run's results."""
    model = onnxc.compile(parse(text, opset), target, **options).model
    assert_legal(model, target)
    inputs = {each.name: each for each in model.graph.input}
    return model, run(model, {name: typed(inputs[name], x) for name, x in (feed or {}).items()})


def seeds(model):
    found = (each for node in nodes(model.graph) for each in node.attribute if each.name == "seed")
    return [onnx.helper.get_attribute_value(each) for each in found]


def test_dropout_outside_of_training_stays_one_operator():
    text = "(float[N] x, float r) => (float[N] y) { y, unused = Dropout<seed=3>(x, r) }"
    assert operators(check(text, {"x": FLOATS, "r": 0.5}).model) == ["Dropout"]


def test_its_mask_keeps_everything():
    check("(float[N] x) => (float[N] y, bool[N] m) { y, m = Dropout(x) }", {"x": FLOATS})


def test_the_mask_was_once_a_float():
    text = "(float[N] x) => (float[N] y, float[N] m) { y, m = Dropout(x) }"
    check(text, {"x": [2, 3]}, opset=7, targets=[10, 21], want=[[[2, 3], [1, 1]]])


@pytest.mark.parametrize("training", [False, True])
def test_training_is_chosen_at_run_time(training):
    text = """(float[N] x, float r, bool t) => (float[N] y, bool[N] m) {
        y, m = Dropout<seed=7>(x, r, t) }"""
    for target in (11, 7):
        model, (y, mask) = draw(text, target, feed={"x": np.ones(COUNT), "r": 0.75, "t": training})
        assert mask.mean() == pytest.approx(0.25 if training else 1, abs=0.02 * training)
        np.testing.assert_array_equal(y, mask * (4 if training else 1))
        assert seeds(model) == [7]


@pytest.mark.parametrize(("is_test", "values"), [(1, {1}), (0, {0, 2})])
def test_the_old_test_flag(is_test, values):
    text = f"(float[N] x) => (float[N] y) {{ y = Dropout<is_test={is_test}>(x) }}"
    for target in (7, 21):
        _, (y,) = draw(text, target, opset=6, feed={"x": np.ones(COUNT)})
        assert set(y) == values


def test_bernoulli_gives_one_with_the_probability():
    text = "(float16[N,3] p) => (bool[N,3] y) { y = Bernoulli<dtype=9, seed=2.0>(p) }"
    model, (y,) = draw(text, 7, feed={"p": np.tile([0, 0.25, 1], (COUNT, 1))})
    assert y.mean(0).tolist() == [0, pytest.approx(0.25, abs=0.02), 1]
    assert seeds(model) == [2]


def test_multinomial_follows_the_softmax():
    text = f"""(float[N,3] x) => (int32[N,{COUNT}] y) {{
        y = Multinomial<sample_size={COUNT}, seed=1.0>(x) }}"""
    feed = {"x": [[100, -np.inf, 100 + np.log(3)]]}
    _, (y,) = draw(text, 7, feed=feed, without=["Multinomial"])
    assert (np.bincount(y[0]) / COUNT).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.02)


@pytest.mark.parametrize("call", ["RandomNormal<mean=3.0", "RandomUniform<high=9.0"])
def test_the_two_forms_stand_in_for_each_other_with_the_same_numbers(call):
    kind, attrs = call.split("<")
    text = f"() => (float[2,3] y) {{ y = {call}, seed=4.0, shape=[2,3]>() }}"
    check(text, {}, targets=[7], without=[kind])
    text = f"(int64[2,3] x) => (float[2,3] y) {{ y = {kind}Like<{attrs}, seed=4.0, dtype=1>(x) }}"
    check(text, {"x": np.ones((2, 3))}, targets=[7], without=[f"{kind}Like"])


def test_bfloat16_is_drawn_as_float():
    text = f"""() => (float[{COUNT}] y) {{
        r = RandomNormal<dtype=16, mean=5.0, seed=1.0, shape=[{COUNT}]>() y = Cast<to=1>(r) }}"""
    _, (y,) = draw(text, 13)
    assert (y.mean(), y.std()) == pytest.approx((5, 1), abs=0.05)
