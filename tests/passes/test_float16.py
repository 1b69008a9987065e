"""These run on ONNX's reference, since onnxruntime's CPU kernels compute halves as floats."""

import numpy as np
import onnx
import pytest

import onnxc
from harness import codes, noise, parse, run_reference

LAYER = "(float[N,64] x) => (float[N,64] y) {{ [dense] h = MatMul(x, w)  {} }}"


def model(text, gain=1.0, columns=64):
    source = parse(text, 17)
    weight = (noise(64, columns) * gain).astype(np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return source


def in_halves(result):
    ops = result.compilation.module.graph.walk()
    return [op.kind for op in ops if op.kind != "Cast" and str(op.results[0].dtype) == "float16"]


def assert_close(source, result, **feed):
    (want,), (got,) = run_reference(source, feed), run_reference(result.model, feed)
    assert got.dtype == want.dtype and np.isfinite(got).all()
    np.testing.assert_allclose(got, want, atol=1e-2 * np.abs(want).max())


def test_weights_and_computation_are_halved_and_the_interface_is_not():
    source = model(LAYER.format("y = Relu(h)"))
    result = onnxc.compile(source, float16=True)
    assert in_halves(result) == ["MatMul", "Relu"] and codes(result, "approximation") == ["float16"]
    assert result.model.ByteSize() < 0.55 * source.ByteSize()
    assert_close(source, result, x=noise(2, 64).astype(np.float32))
    assert onnxc.check(source, result)
    with pytest.raises(onnxc.CompileError, match="float16"):
        onnxc.compile(source, float16=True, strict=True)


def test_with_half_ports_no_cast_is_left():
    ports = {"input_types": {"x": "float16"}, "output_types": {"y": "float16"}}
    result = onnxc.compile(model(LAYER.format("y = Relu(h)")), float16=True, **ports)
    assert [node.op_type for node in result.model.graph.node] == ["MatMul", "Relu"]


@pytest.mark.parametrize(
    "tail",
    [
        "p = Mul(h, h)  m = ReduceMean<axes=[1]>(p)  s = Sqrt(m)  y = Div(h, s)",
        "c = Constant<value_float=0.02>()  a = Mul(h, c)  e = Exp(a)  y = Log(e)",
        "c = Constant<value_float=-1e9>()  a = Add(h, c)  y = Sub(a, c)",
        "c = Constant<value_float=1e-12>()  z = Sub(h, h)  a = Add(z, c)  y = Log(a)",
    ],
)
def test_what_would_overflow_or_vanish_stays_in_float(tail):
    source = model(LAYER.format(tail))
    result = onnxc.compile(source, float16=True)
    assert "MatMul" in in_halves(result)
    (got,) = run_reference(result.model, {"x": np.full((2, 64), 90, np.float32)})
    (want,) = run_reference(source, {"x": np.full((2, 64), 90, np.float32)})
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got, want, atol=0.05 * np.abs(want).max())


def test_sizes_and_indices_stay_exact():
    text = """(int64[N] i) => (int64[N] y) <float half = {0.5}> {
        f = Cast<to=1>(i)  m = Mul(f, half)  d = Floor(m)  y = Cast<to=7>(d) }"""
    result = onnxc.compile(parse(text, 17), float16=True)
    assert run_reference(result.model, {"i": np.array([4099, 200001])})[0].tolist() == [
        2049,
        100000,
    ]


def test_a_formula_keeps_the_digits_that_its_rule_counts_on():
    source = parse("(float[N] x) => (float[N] y) { y = Round(x) }", 17)
    result = onnxc.compile(source, 9, float16=True)
    assert run_reference(result.model, {"x": np.float32([0.5, 2.5, 4097.3])})[0].tolist() == [
        0,
        2,
        4097,
    ]


@pytest.mark.parametrize("name", ["MatMul", "dense"])
def test_keep_float(name):
    result = onnxc.compile(model(LAYER.format("y = Relu(h)")), float16=True, keep_float=name)
    assert in_halves(result) == ["Relu"]
    assert result.model.graph.initializer[0].data_type == onnx.TensorProto.FLOAT


def test_a_misspelt_exemption():
    with pytest.raises(onnxc.OptionError, match="did you mean 'dense'"):
        onnxc.compile(model(LAYER.format("y = Relu(h)")), float16=True, keep_float="dens")


def test_measured_overflow_stays_in_float_with_its_weights_halved():
    source, x = model(LAYER.format("y = Relu(h)"), gain=50), np.full((2, 64), 900, np.float32)
    assert not np.isfinite(
        run_reference(onnxc.compile(source, float16=True).model, {"x": x})[0]
    ).all()
    result = onnxc.compile(source, float16=True, inputs={"x": x})
    assert_close(source, result, x=x)
    assert result.model.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_a_tied_weight_is_stored_once():
    source = model(LAYER.format("t = Transpose(w)  y = MatMul(h, t)"), columns=20_000)
    assert len(onnxc.compile(source, float16=True).model.graph.initializer) == 1


def test_a_chain_of_casts_does_not_pass_through_a_half():
    text = "(int64[N] i) => (int32[N] y) { f = Cast<to=1>(i)  y = Cast<to=6>(f) }"
    result = onnxc.compile(parse(text, 17), float16=True)
    assert run_reference(result.model, {"i": np.array([4099])})[0].tolist() == [4099]
