import numpy as np
import onnx
import pytest

import onnxc
from harness import noise, parse, run, weighty
from onnxc.checking.comparing import compare
from onnxc.passes.rewriting.rule import FIRST, decomposes
from rule_coverage import with_rules

LAYERS = """(float[N,4] x) => (float[N,4] y) {
    [first] a = Mish(x)  [second] b = HardSwish(a)  [third] y = Softmax(b) }"""


def checked(text, target=13, opset=21, **options):
    model = parse(text, opset) if isinstance(text, str) else text
    return onnxc.check(model, onnxc.compile(model, target), **options)


def test_a_right_output_passes_on_two_sizes():
    outcome = checked(LAYERS)
    assert outcome.passed and outcome.outputs[0].largest_error < 1e-6
    assert outcome.runs[0]["x"] != outcome.runs[1]["x"]


def test_a_wrong_rule_is_caught_and_located():
    @decomposes("HardSwish", priority=FIRST)
    def as_swish(op, b):
        return op.inputs[0] * b.Sigmoid(op.inputs[0])

    with with_rules(as_swish):
        outcome = checked(LAYERS)
        assert (outcome.status, outcome.first_difference) == ("mismatch", "HardSwish 'second'")
        assert checked(LAYERS, atol=0.5).passed


def test_sizes_are_tried_until_the_source_accepts_them():
    text = """(float[N,1,H,W] x) => (float[N,1024,?,?] y) { y = SpaceToDepth<blocksize=32>(x) }"""
    assert [each["x"] for each in checked(text, 11).runs] == [[2, 1, 32, 32], [3, 1, 64, 64]]


def test_integers_are_valid_as_indices_masks_and_lengths():
    text = """(int64[B,S] ids, int64[B,S] attention_mask, int64[B] lengths) => (float[B,S] y)
        <float[3] table = {1,2,3}> {
        e = Gather(table, ids)  m = Cast<to=1>(attention_mask)  p = Mul(e, m)
        y = ReverseSequence<batch_axis=0, time_axis=1>(p, lengths) }"""
    feeds = []
    outcome = checked(text, 9, check_with=lambda path, feed: feeds.append(feed) or run(path, feed))
    assert outcome.passed
    assert set(feeds[1]["ids"].flat) == set(range(-3, 3))
    assert set(feeds[1]["attention_mask"].flat) == {0, 1}


def test_random_operators_get_the_same_seed():
    text = "(float[N] x) => (float[N] y) { r = RandomNormalLike(x)  y = HardSwish(r) }"
    assert checked(text).passed


def test_a_repaired_model_says_so():
    outcome = checked("(float[N] x) => (float[N] y) <double k = {2}> { y = Mul(x, k) }")
    assert outcome.passed and "as repaired" in str(outcome)


def test_the_reference_stands_in_for_a_missing_kernel():
    outcome = checked("(bool[N] c) => (bool[N] y) { n = Not(c)  y = Where(c, n, c) }", 8)
    assert outcome.passed and "ONNX's reference" in str(outcome)


def test_a_check_that_cannot_run_has_not_passed():
    model = parse(
        "(float[2] x) => (float[2] y) { y = org.example.F(x) }", imports=', "org.example": 1'
    )
    outcome = checked(model)
    assert (outcome.status, outcome.passed, bool(outcome)) == ("not-run", False, False)


def test_given_inputs(tmp_path):
    x = noise(7, 64)
    np.savez(tmp_path / "named.npz", x=x)
    np.savez(tmp_path / "unnamed.npz", x)
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "test_data_set_0/input_0.pb")
    for inputs in ({"x": x}, tmp_path, *tmp_path.iterdir()):
        assert checked(weighty(), inputs=inputs).runs == [{"x": [7, 64]}]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"X": 1}, "did you mean 'x'"), ({}, "lack 'x'"), ({"x": [1]}, r"is float\[N,64\]")],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(onnxc.OptionError, match=message):
        checked(weighty(), inputs=inputs)


@pytest.mark.parametrize(
    ("got", "want", "within"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([0.0], [np.nan], False),
        ([-np.inf], [np.inf], False),
        ([1.1, -3e38], [1.0, -3e38], False),
        ([2**60], [2**60 + 1], False),
        ([[1.0]], [1.0], False),
        (["a"], ["b"], False),
    ],
)
def test_comparison(got, want, within):
    assert compare("y", np.array(got), np.array(want), (None, None)).within == within
