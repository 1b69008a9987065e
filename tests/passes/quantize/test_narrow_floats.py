"""Quantized models whose scales are float16, or whose levels are float8."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import onnxc
from harness import check, codes, needs_current_kernels, noise, operators, parse, refusal

pytestmark = needs_current_kernels

Q, DQ = "QuantizeLinear", "DequantizeLinear"
FLOAT8 = ml_dtypes.float8_e4m3fn
X = np.rint(noise(2, 4) * 16) / 16
W = np.array([[1.2, -0.4], [0.6, 2], [-1.5, 0], [0.1, 1]])
ROUNDED_W = np.rint(W * 2) / 2


def layer(real, storage, opset=21, zero=0):
    """Its weights are floats behind a pair, as training leaves them."""
    name = "float16" if real is np.float16 else "float"
    source = parse(
        f"""({name}[2,4] x) => ({name}[2,2] y) {{ q = {Q}(x, s, z)  a = {DQ}(q, s, z)
        k = {Q}(f, t, o)  w = {DQ}(k, t, o)  p = MatMul(a, w)  r = {Q}(p, t, z)  e = {DQ}(r, t, z)
        y = Neg(e) }}""",
        opset,
    )
    zeros = np.array(zero).astype(storage), np.zeros((), FLOAT8 if storage is FLOAT8 else np.int8)
    weights = real(ROUNDED_W if storage is FLOAT8 else W)
    arrays = dict(zip("stfzo", (real(0.25), real(0.5), weights, *zeros)))
    source.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in arrays.items())
    return source


@pytest.mark.parametrize("opset", [19, 23])
@pytest.mark.parametrize("runtime", ["qnn", "rknn", "openvino"])
def test_pairs_of_float16_stay_in_integers(runtime, opset):
    source = layer(np.float16, np.int8, opset)
    result = check(source, {"x": X}, targets=[19], runtime=runtime)
    assert result._session.report().output.integer_share == 1
    assert "widened-type" in codes(result, "approximation")


def test_pairs_of_float16_keep_their_type_where_the_target_takes_them():
    result = check(layer(np.float16, np.int8), {"x": X}, targets=[21], runtime="tensorrt")
    assert operators(result.model) == [Q, DQ, DQ, "MatMul", Q, DQ, "Neg"]


def test_pairs_of_float16_get_the_sign_that_the_target_wants():
    source = layer(np.float16, np.uint8, zero=128)
    result = check(source, {"x": X}, targets=[21], runtime="tensorrt")
    assert TensorProto.UINT8 not in {each.data_type for each in result.model.graph.initializer}
    assert operators(result.model).count(Q) == 2


@pytest.mark.parametrize("runtime", ["tract", "openvino", "litert", "mnn"])
def test_float8_is_rounded_by_arithmetic_where_the_target_lacks_it(runtime):
    result = check(layer(np.float32, FLOAT8), {"x": X * 9}, targets=[17], runtime=runtime)
    assert Q not in operators(result.model)
    result = onnxc.compile(source := layer(np.float32, FLOAT8), runtime=runtime)
    assert Q not in operators(result.model)
    assert onnxc.check(source, result, inputs={"x": np.float32(X * 9)})


@pytest.mark.parametrize("runtime", ["qnn", "rknn"])
def test_float8_is_refused_where_no_formula_can_round_to_it(runtime):
    message = refusal(layer(np.float32, FLOAT8), 19, runtime=runtime)
    assert "needs more than float16" in message
    assert "--dequantize" in message


@pytest.mark.parametrize(
    ("real", "storage"), [(np.float16, np.int8), (np.float16, FLOAT8), (np.float32, FLOAT8)]
)
def test_dequantizing_takes_them_away(real, storage):
    want = [[-X @ ROUNDED_W]]
    result = check(layer(real, storage), {"x": X}, want=want, targets=[21], dequantize=True)
    assert operators(result.model) == ["MatMul", "Neg"]


def test_a_relu_that_was_dropped_before_a_pair_of_float16_comes_back():
    want = [[-(X @ ROUNDED_W).clip(0)]]
    check(layer(np.float16, np.uint8), {"x": X}, want=want, targets=[21], dequantize=True)


def test_onnxruntimes_own_pairs_of_float16_stay_in_integers():
    source = layer(np.float16, np.int8)
    source.opset_import.add(domain="com.microsoft", version=1)
    for node in source.graph.node[:2]:
        node.domain = "com.microsoft"
    result = check(source, {"x": X}, targets=[21], runtime="qnn")
    assert result._session.report().output.integer_share == 1
