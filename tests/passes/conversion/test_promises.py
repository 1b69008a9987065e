"""A rule's condition is proved, or promised by the user, or the model is refused."""

import re
import shlex

import numpy as np
import pytest

import onnxc
from harness import check, codes, noise, operators, parse, refusal, run

INF, NAN = np.inf, np.nan
GUARDED_LOG = """(float[1,4] x) => (float[1,4] y) <float zero = {0}> {
    c = Greater(x, zero)  l = Log(x)  y = Where(c, l, zero) }"""
IMPUTED = """(float[1,4] x) => (float[1,4] y) <float zero = {0}> {
    c = IsNaN(x)  y = Where(c, zero, x) }"""
HASH = """(int64[3] t) => (int64[3] y) <int64 p = {1000003}, int64 m = {1000}> {
    h = Mul(t, p)  y = Div(h, m) }"""
OPENVINO = {"target_file": {"extends": "openvino", "lifts": ["large-integers"]}}
"""Without its limit on Div, which it computes in floats."""


def on(runtime, text, feed, **options):
    return check(text, feed, opset=17, targets=[14], rtol=1e-5, runtime=runtime, **options)


def offered_ranges(message):
    words = shlex.split(re.search(r"give (--input-range [^;\n]*?)(, or|;|\n|$)", message)[1])
    pairs = (each.rsplit(":", 1) for each in words[1::2])
    return {name: tuple(map(float, ends.split(","))) for name, ends in pairs}


@pytest.mark.parametrize(
    "promise", [{"input_ranges": {"x": (-9, 9)}}, {"inputs": {"x": np.ones((1, 4), "f")}}]
)
def test_a_promise_about_inputs_does_not_cover_a_guarded_logarithm(promise):
    on("ncnn", GUARDED_LOG, {"x": [[0, -1, 2, 0.5]]}, **promise)


def test_without_a_promise_the_refusal_gives_flags_that_serve():
    message = refusal(IMPUTED, 13, opset=17, runtime="qnn")
    assert "--assume-finite" in message and "--inputs" in message
    on("qnn", IMPUTED, {"x": [[0, -1, 2, 0.5]]}, input_ranges=offered_ranges(message))


def test_samples_with_nan_promise_nothing():
    samples = {"x": np.float32([[NAN, 1, 2, 3]])}
    assert "not NaN" in refusal(IMPUTED, 13, opset=17, runtime="qnn", inputs=samples)


def test_relying_on_samples_is_reported():
    feed = {"x": np.float32([[0, 1, 2, 3]])}
    assert codes(on("qnn", IMPUTED, feed, inputs=feed), "advice") == ["like-the-samples"]


@pytest.mark.parametrize(
    ("promise", "message"),
    [
        ({"assume_finite": True}, "--assume-finite is untrue: the given 'x'"),
        ({"input_ranges": {"x": (0, 1)}}, "leaves its promised range"),
    ],
)
def test_samples_that_disprove_a_promise_are_an_error(promise, message):
    with pytest.raises(onnxc.OptionError, match=message):
        onnxc.compile(parse(IMPUTED), 13, inputs={"x": np.float32([[0, INF, 1, 1]])}, **promise)


def test_the_check_finds_a_node_that_disproves_finite_values():
    source, samples = parse(GUARDED_LOG), {"x": np.float32([[0, 1, 2, 3]])}
    result = onnxc.compile(source, 13, assume_finite=True, inputs=samples)
    with pytest.raises(onnxc.OptionError, match="Log 'l' gives NaN or infinity"):
        onnxc.check(source, result)


def test_a_constant_mask_of_infinities_does_not_disprove_finite_values():
    source = parse("""(float[2] x) => (float[2] y) <float[2] mask = {0, -inf}> {
        s = Add(x, mask)  y = Softmax(s) }""")
    result = onnxc.compile(source, 13, assume_finite=True, inputs={"x": np.float32([1, 2])})
    assert onnxc.check(source, result).passed


def test_a_model_that_disproves_finite_values_is_an_error():
    text = "(float[2] x) => (float[2] y) { e = Exp(x)  y = Neg(e) }"
    with pytest.raises(onnxc.OptionError, match="Exp-13 'e' gives nothing finite"):
        onnxc.compile(parse(text), 13, assume_finite=True, input_ranges={"x": (100, 200)})


@pytest.mark.parametrize("options", [{"without_types": "int64"}, {"runtime": "mnn"}, OPENVINO])
def test_integers_go_into_32_bits_only_where_they_fit(options):
    assert "may not fit int32" in refusal(HASH, 13, input_ranges={"t": (3000, 9000)}, **options)
    ranges = offered_ranges(refusal(HASH, 13, **options))
    assert ranges == {"t": (0, 1000)}
    model = onnxc.compile(parse(HASH), 13, input_ranges=ranges, **options).model
    t = np.array([0, 7, 1000], "i" if "without_types" in options else "l")
    assert run(model, {"t": t})[0].tolist() == [0, 7000, 1000003]


def test_a_constant_past_32_bits_is_refused_where_a_toolchain_narrows():
    text = "(int64[3] t) => (int64[3] y) <int64 d = {5000000000}> { y = Div(d, t) }"
    assert "its constant 5000000000 does not fit" in refusal(text, 13, runtime="mnn")


@pytest.mark.parametrize(
    "nodes",
    [
        "i = Mul(ids, two)  y = Gather(x, i)",
        "s = Shape(x)  n = Mul(s, two)  y = Expand(one, n)",
        "c = Greater(x, one)  m = Cast<to=7>(c)  k = Sub(two, m)  y = Cast<to=1>(k)",
        "p = Softmax(x)  q = Mul(p, nine)  i = Cast<to=7>(q)  y = Cast<to=1>(i)",
        "a = Abs(x)  l = Log(a)  i = Cast<to=7>(l)  y = Cast<to=1>(i)",
        "a = Abs(x)  i = Cast<to=7>(a)  n = ReduceMax<keepdims=0>(i)  r = Range(zero, n, step)"
        "  y = Cast<to=1>(r)",
    ],
)
def test_what_can_be_proved_to_fit_needs_no_flag(nodes):
    text = f"""(float[N] x, int64[K] ids) => (float[?] y) <int64 two = {{2}}, int64 zero = {{0}},
        int64 step = {{1}}, float one = {{1}}, float nine = {{9}}> {{ {nodes} }}"""
    assert not codes(on("openvino", text, {"x": noise(5) * 9, "ids": [2, 0]}))


def test_doubles_keep_their_digits_unless_the_user_gives_them_up():
    text = "(double[1,4] t, double[1,4] s) => (float[1,4] y) { d = Sub(t, s)  y = Cast<to=1>(d) }"
    assert "--without-type double" in refusal(text, 13, runtime="mnn")
    result = onnxc.compile(parse(text), 13, runtime="mnn", without_types="double")
    assert operators(result.model) == ["Sub"]


def test_an_output_that_a_toolchain_narrows_must_fit():
    text = "(int32[3] a) => (int64[3] y) { w = Cast<to=7>(a)  y = Mul(w, w) }"
    table = {"interface_types": ["float", "int32"]}
    message = refusal(text, 13, target_file=table)
    assert "output 'y' may not fit int32" in message
    result = onnxc.compile(parse(text), 13, target_file=table, input_ranges=offered_ranges(message))
    assert run(result.model, {"a": np.int32([0, 3, 10**4])})[0].tolist() == [0, 9, 10**8]


@pytest.mark.parametrize("inverse", ["Reciprocal(r)", "Div(one, r)"])
def test_an_rms_norm_is_bounded_however_large_its_operand(inverse):
    text = f"""(float[2,3] x) => (bool[2,3] y) <float one = {{1}}, float e = {{0.001}}> {{
        s = Mul(x, x)  m = ReduceMean<axes=[1]>(s)  a = Add(m, e)  r = Sqrt(a)  i = {inverse}
        n = Mul(x, i)  p = Exp(n)  d = Sub(p, p)  y = IsNaN(d) }}"""
    table = {"operators": {"IsNaN": {"avoid": ["nan"]}}}
    options = {"target_file": table, "input_ranges": {"x": (-1e9, 1e9)}}
    check(text, {"x": [[1e9, 0, -3], [0, 0, 0]]}, opset=17, targets=[13], **options)


def test_a_layer_is_bounded_by_its_weights():
    text = """(float[2,3] x) => (float[2,2] y) <float[3,2] w = {1, 2, 3, 4, 5, 6}> {
        h = MatMul(x, w)  r = Relu(h)  c = IsNaN(r)  y = Where(c, h, r) }"""
    result = on("qnn", text, {"x": noise(2, 3)}, input_ranges={"x": (-100, 100)})
    assert not codes(result, "advice")
    assert "not NaN" in refusal(text, 13, runtime="qnn", input_ranges={"x": (-3e38, 3e38)})


@pytest.mark.parametrize(
    ("feature", "rule"), [("nan", "values.proved_not_nan"), ("infinity", "values.proved_finite")]
)
def test_samples_let_an_operator_stay_that_gets_special_values_wrong(feature, rule):
    text, x = "(float[2] x) => (float[2] y) { y = Sin(x) }", np.float32([1, -2])
    table = {"allowed": [], "operators": {"Sin": {"avoid": [feature]}}}
    assert "not proved or promised" in refusal(text, 13, target_file=table)
    check(text, {"x": x}, targets=[13], rule=rule, target_file=table, inputs={"x": x})


def test_the_least_integer_has_no_absolute_value_in_32_bits():
    text = "(int64[2] x) => (int64[2] y) { y = Abs(x) }"
    assert "may not fit int32" in refusal(text, 13, without_types="int64")
    model = onnxc.compile(parse(text), 13, without_types="int64", input_ranges={"x": (-9, 9)}).model
    assert run(model, {"x": np.int32([-9, 3])})[0].tolist() == [9, 3]
