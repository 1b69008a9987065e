"""The check on quantized models."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

import onnxc
from harness import noise, parse, run, run_reference
from onnxc.checking.oracle import Oracle
from onnxc.checking.rounding_error import RoundingRuns
from onnxc.running.engines import onnxruntime
from onnxc.running.models import ModelFile

# ruff: noqa: E501

PAIR = """(float[8,32] x) => (float[8,32] y) <float s = {0.02}, uint8 z = {128}, int64[2] n = {8, 32}>
{ t = Tanh(x)  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)  y = Reshape(d, n) }"""
LEVELS = "(float[8,32] x) => (uint8[8,32] y) <float s = {0.02}, uint8 z = {128}> { t = Tanh(x)  y = QuantizeLinear(t, s, z) }"
CHANNELS = """(float[2,32] x) => (float[2,32] y) <float[2] s = {0.02, 0.05}, int8[2] z = {0, 3}>
{ q = QuantizeLinear<axis=0>(x, s, z)  y = DequantizeLinear<axis=0>(q, s, z) }"""


def changed(text, change, **options):
    """The check on a runtime that changes the right result."""
    model = parse(text)
    return onnxc.check(model, model, check_with=lambda *a: [change(run(*a)[0])], **options)


def moved(y, by):
    y.flat[5] += by
    return y


@pytest.mark.parametrize(("text", "step"), [(PAIR, 0.02), (LEVELS, 1), (CHANNELS, 0.02)])
def test_one_flipped_step_passes_and_three_do_not(text, step):
    outcome = changed(text, lambda y: moved(y, step))
    assert outcome.passed and "(1 step; " in str(outcome)
    assert outcome.outputs[0].steps == pytest.approx(1, abs=1e-4) and outcome.outputs[0].flipped
    assert not changed(text, lambda y: moved(y, 3 * step)).passed
    assert not changed(text, lambda y: moved(y, step), atol=0).passed


@pytest.mark.parametrize(
    ("text", "change", "cause"),
    [
        (PAIR, lambda y: y + 0.02, "wrong scale or zero point"),
        (LEVELS, lambda y: y + 1, "wrong scale or zero point"),
        (PAIR, lambda y: np.rint(y * 1.03 / 0.02) * 0.02, "wrong scale or zero point"),
        (PAIR, lambda y: y * 1.005, "not on the source's grid"),
    ],
)
def test_a_wrong_scale_or_zero_point_fails(text, change, cause):
    outcome = changed(text, change)
    assert not outcome.passed and cause in str(outcome)


def test_a_float_output_beside_a_quantized_one_gets_no_steps():
    model = parse(LEVELS.replace("uint8[8,32] y", "uint8[8,32] y, float[8,32] t"))
    outcome = onnxc.check(model, model, check_with=lambda *a: [moved(y, 1) for y in run(*a)])
    assert [(each.within, each.steps) for each in outcome.outputs] == [(True, 1), (False, None)]


def test_ties_of_levels_may_all_fall_outwards():
    text = """(uint8[64] x) => (float[64] y) <float s = {0.5}, float t = {1}, uint8 z = {0}>
    { d = DequantizeLinear(x, s, z)  q = QuantizeLinear(d, t, z)  e = DequantizeLinear(q, t, z)  y = Neg(e) }"""
    model, feed = parse(text), {"x": np.arange(64, dtype=np.uint8)}
    away = [-np.floor(feed["x"] / 2 + 0.5).astype(np.float32)]
    assert onnxc.check(model, model, inputs=feed, check_with=lambda *_: away).passed


def test_a_cascade_of_flips_passes_with_a_warning():
    """Each layer rounds, and magnifies what was rounded the other way."""
    layer = "q{0} = QuantizeLinear(v{0}, s)  d{0} = DequantizeLinear(q{0}, s)  m{0} = MatMul(d{0}, w)  v{1} = Sin(m{0})"
    body = "  ".join(layer.format(n, n + 1) for n in range(8))
    model = parse(f"(float[1,64] v0) => (float[1,64] v8) <float s = {{0.01}}> {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(noise(64, 64).astype("f") / 2.5, "w"))
    feed = {"v0": (np.arange(64, dtype="f")[None] + 0.5) * np.float32(0.01)}

    def on(change):
        return onnxc.check(model, model, inputs=feed, check_with=lambda _, x: change(x["v0"]))

    outcome = on(lambda x: run(model, {"v0": np.nextafter(x, 1)}))
    assert outcome.passed and "little could have failed" in outcome.warnings[0]
    assert not on(lambda x: [-run(model, {"v0": x})[0]]).passed


def test_flips_are_measured_where_the_only_floats_given_are_a_mask(tmp_path):
    text = "(float[64] mask) => (float[64] y) <float s = {0.01}> { m = Mul(mask, b)  q = QuantizeLinear(m, s)  y = DequantizeLinear(q, s) }"
    ties = (np.arange(64, dtype="f") + 0.5) * np.float32(0.01)
    (model := parse(text)).graph.initializer.append(numpy_helper.from_array(ties, "b"))
    runs = RoundingRuns(Oracle(onnxruntime, ModelFile.of(model, tmp_path), []), "float32")
    results = [each["y"].tobytes() for each in runs.results({"mask": np.ones(64, "f")})]
    assert len(set(results)) >= 8


def test_the_report_has_the_steps(tmp_path):
    result = onnxc.compile(parse(PAIR), 9)
    result.save_report(path := tmp_path / "report.json", onnxc.check(parse(PAIR), result))
    assert json.loads(path.read_text())["check"]["outputs"][0]["steps"] == pytest.approx(0)


def product(body, output="float"):
    model = parse(
        f"(float[4,64] x) => ({output}[4,8] y) <float s = {{0.01}}, float t = {{0.2}}, uint8 z = {{128}}, int8 o = {{0}}> {{ {body} }}"
    )
    weight = (127 * np.sign(noise(64, 8))).astype(np.int8)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


OPERATORS = "q = QuantizeLinear(x, s, z)  p = QLinearMatMul(q, s, z, w, s, o, t, z)  y = DequantizeLinear(p, t, z)"


@pytest.mark.parametrize(
    "model",
    [product(OPERATORS), product("q = QuantizeLinear(x, s, z)  y = MatMulInteger(q, w)", "int32")],
)
def test_sums_do_not_saturate(model, tmp_path):
    feed = {"x": noise(4, 64).astype(np.float32)}
    got = onnxruntime(ModelFile.of(model, tmp_path))(feed)["y"]
    np.testing.assert_array_equal(got, run_reference(model, feed)[0])
    outcome = onnxc.check(model, onnxc.compile(model, 9), inputs=feed)
    assert outcome.passed and not outcome.warnings


def test_a_runtime_may_saturate_as_it_does_on_the_source():
    model, feed = product(OPERATORS), {"x": noise(4, 64).astype(np.float32)}
    outcome = onnxc.check(model, model, inputs=feed, check_with=run)
    saturates = np.abs(run(model, feed)[0] - run_reference(model, feed)[0]).max() > 1
    assert outcome.passed and any("saturate" in each for each in outcome.warnings) == saturates


@pytest.mark.parametrize(
    ("edit", "flag"),
    [({"dequantize": True}, "--dequantize"), ({"keep_float": ["t"]}, "--keep-float")],
)
def test_an_edited_model_is_compared_with_the_source_as_edited(edit, flag):
    result = onnxc.compile(parse(PAIR), 11, **edit)
    outcome = onnxc.check(parse(PAIR), result)
    assert outcome.passed and outcome.outputs[0].largest_error == 0
    assert f"this compares with the source as {flag} edits it" in outcome.notes
    assert not onnxc.check(parse(PAIR), result, check_with=lambda _, x: run(parse(PAIR), x)).passed


def test_steps_for_each_channel_follow_their_axis_when_the_batch_adds_one():
    source = parse("""(float[1,6] x) => (float[2,3] y) <float[2] s = {0.02, 0.05}, int8[2] z = {0, 3}, int64[2] n = {2, 3}>
    { r = Reshape(x, n)  q = QuantizeLinear<axis=0>(r, s, z)  y = DequantizeLinear<axis=0>(q, s, z) }""")
    result = onnxc.compile(source, batch=5)
    outcome = onnxc.check(source, result, check_with=lambda *a: [moved(run(*a)[0], 0.05)])
    assert outcome.passed and outcome.outputs[0].steps == pytest.approx(1, abs=1e-4)
