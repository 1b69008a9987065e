"""The way back to floats, from onnxruntime's fused layers, packed weights and unusual pairs."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import onnxc
from harness import check, needs_current_kernels, nodes, noise, operators, parse, run

pytestmark = needs_current_kernels


def built(text, **weights):
    model = parse(text, 17, ', "com.microsoft": 1')
    model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def levels(*shape):
    return np.asarray(noise(*shape) * 20).clip(-64, 64).astype(np.int8)


def attention():
    ports, node = "(float[1,3,4] x, int32[1] m) => (float[1,3,4] y)", "Attention<num_heads=2>"
    w, scales, c = levels(4, 12), np.linspace(0.01, 0.03, 12, dtype="f"), np.float32(noise(12))
    body = f"q, s, z = DynamicQuantizeLinear(x)  y = com.microsoft.Q{node}(q, w, c, s, t, m, z)"
    return (
        built(f"{ports} {{ {body} }}", w=w, c=c, t=scales),
        built(f"{ports} {{ y = com.microsoft.{node}(x, w, c, m) }}", w=w * scales, c=c),
        {"x": np.float32(noise(1, 3, 4)), "m": np.int32([2])},
    )


def embeddings():
    ports, node = "(int32[1,3] i) => (float[1,3,4] y, int32[1] k)", "EmbedLayerNormalization"
    tables = {"w": levels(5, 4), "p": levels(3, 4), "g": levels(4), "c": levels(4)[::-1].copy()}
    body = f"y, k = com.microsoft.Q{node}(i,, w, p,, g, c,, s, s,, s, s, z, z,, z, z)"
    floats = {name: (each - np.float32(7)) / 16 for name, each in tables.items()}
    return (
        built(f"{ports} <float s = {{0.0625}}, int8 z = {{7}}> {{ {body} }}", **tables),
        built(f"{ports} {{ y, k = com.microsoft.{node}(i,, w, p,, g, c) }}", **floats),
        {"i": np.int32([[4, 0, 2]])},
    )


def recurrence():
    ports, node = "(float[3,1,2] x) => (float[3,1,1,2] y)", "LSTM<hidden_size=2>"
    w = levels(1, 2, 8)
    body = f"y = com.microsoft.DynamicQuantize{node}(x, w, w,,,,,, s, z, s, z)"
    return (
        built(f"{ports} <float[1] s = {{0.03125}}, int8[1] z = {{0}}> {{ {body} }}", w=w),
        built(f"{ports} {{ y = {node}(x, w, w) }}", w=np.float32(w.swapaxes(1, 2) / 32)),
        {"x": np.float32(noise(3, 1, 2))},
    )


@pytest.mark.parametrize("case", [attention, embeddings, recurrence])
@pytest.mark.parametrize("target", [{}, {"without": "com.microsoft"}, {"runtime": "tract"}])
@pytest.mark.parametrize("is_named", [False, True])
def test_they_become_their_float_twins(case, target, is_named):
    source, twin, feed = case()
    kind = f"com.microsoft.{source.graph.node[-1].op_type}"
    edit = {"keep_float": kind} if is_named else {"dequantize": True}
    result = onnxc.compile(source, **edit, **target)
    assert not [n for n in operators(result.model) if "uantize" in n or "Integer" in n]
    assert TensorProto.INT8 not in {each.data_type for each in result.model.graph.initializer}
    np.testing.assert_allclose(run(result.model, feed)[0], run(twin, feed)[0], atol=1e-5)
    assert onnxc.check(source, result, inputs=feed)


def octets(*shape):
    return np.random.default_rng(0).integers(64, size=shape, dtype=np.uint8)


def scales(*shape):
    return np.float32(abs(noise(*shape)) / 16 + 0.01)


_PRODUCT = "(float[2,64] x) => (float[2,64] y) { y = com.microsoft.%s }"
_LOOKUP = "(int64[2] x) => (float[2,32] y) { y = com.microsoft.%s }"
PACKED = {
    "codebook": lambda: built(
        _PRODUCT % "MatMulBnb4<K=64, N=64, block_size=32, quant_type=1>(x, w, s)",
        w=octets(2048), s=scales(128),
    ),
    "float zero points": lambda: built(
        _PRODUCT % "MatMulNBits<K=64, N=64, block_size=32, bits=4>(x, w, s, z)",
        w=octets(64, 2, 16), s=scales(128), z=scales(128) * 50,
    ),
    "experts": lambda: built(
        _PRODUCT % 'QMoE<k=2, activation_type="swiglu", swiglu_fusion=1>(x, p, w, s,, v, s)',
        p=np.float32(noise(2, 3)), w=octets(3, 64, 32), s=scales(3, 64), v=octets(3, 64, 16),
    ),
    "gguf table": lambda: built(
        _LOOKUP % "GatherPacked<K=32, packed_type=2, output_dtype=1>(w, x)", w=octets(99, 18)
    ),
    "float8 table": lambda: built(
        _LOOKUP % "GatherBlockQuantized<block_size=16>(w, x, s)",
        w=noise(99, 32).astype(ml_dtypes.float8_e4m3fn), s=scales(99, 2),
    ),
}  # fmt: skip


def types_of_weights(graph):
    graphs = [graph, *(a.g for node in nodes(graph) for a in node.attribute)]
    return {w.data_type for each in graphs for w in each.initializer if np.prod(w.dims) > 256}


def test_the_weights_that_a_formula_unpacks_get_a_type_of_the_target():
    table = {"quantization": {"weights": ["int8"]}}
    source = built(
        _PRODUCT % 'QMoE<k=1, activation_type="gelu">(x, p, w, s,, w, s)',
        p=np.float32(noise(2, 1)), w=octets(1, 64, 32), s=scales(1, 64),
    )  # fmt: skip
    result = onnxc.compile(source, 21, without="com.microsoft", target_file=table).model
    assert types_of_weights(result.graph) == {TensorProto.INT8}
    feed = {"x": np.float32(noise(2, 64))}
    np.testing.assert_allclose(run(result, feed)[0], run(source, feed)[0], atol=1e-3)


@pytest.mark.parametrize("case", PACKED)
@pytest.mark.parametrize("options", [{"dequantize": True}, {"runtime": "qnn"}])
def test_packed_weights_are_stored_as_floats(case, options):
    source = PACKED[case]()
    feed = {"x": np.int64([98, 3]) if "table" in case else np.float32(noise(2, 64))}
    result = onnxc.compile(source, **options).model
    assert types_of_weights(result.graph) == {TensorProto.FLOAT}
    np.testing.assert_allclose(run(result, feed)[0], run(source, feed)[0], atol=1e-4)


def test_experts_stay_quantized_where_the_target_keeps_weights():
    result = onnxc.compile(PACKED["experts"](), 21, runtime="openvino").model
    assert types_of_weights(result.graph) == {TensorProto.INT4}


@pytest.mark.parametrize(("zero", "least"), [(0, 0), (128, -np.inf)])
def test_a_pair_whose_scale_arrives_at_run_time_is_taken_away(zero, least):
    text = f"""(float[4] x, float s) => (float[4] y) <uint8 z = {{{zero}}}> {{
        a = Neg(x)  q = QuantizeLinear(a, s, z)  y = DequantizeLinear(q, s, z) }}"""
    want = [[(-noise(4)).clip(least)]]
    check(text, {"x": noise(4), "s": 0.5}, want=want, targets=[21], dequantize=True)


def test_levels_that_are_read_along_another_axis_are_no_pair():
    text = """(float[2,2] x) => (float[2,2] y) <float[2] s = {0.5, 2}> {
        q = QuantizeLinear<axis = 0>(x, s)  y = DequantizeLinear<axis = 1>(q, s) }"""
    check(text, {"x": [[1, 2], [4, 8]]}, targets=[21], dequantize=True)


def test_a_trained_weight_keeps_its_rounding_under_a_scale_that_arrives_at_run_time():
    text = """(float s) => (float[2] y) <float[2] w = {0.3, 1.4}> {
        q = QuantizeLinear(w, s)  y = DequantizeLinear(q, s) }"""
    check(text, {"s": 0.5}, want=[[[0.5, 1.5]]], targets=[21], dequantize=True)


def test_the_levels_of_a_weight_may_be_moved_before_they_are_read():
    text = """() => (float[1,1,1] y) <uint8[1,1,2] k = {3, 9}, float s = {0.5}> {
        m = MaxPool<kernel_shape = [2]>(k)  y = DequantizeLinear(m, s) }"""
    result = check(text, {}, want=[[[[[4.5]]]]], targets=[21], dequantize=True)
    assert "DequantizeLinear" not in operators(result.model)
