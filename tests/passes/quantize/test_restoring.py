"""onnxruntime's quantized Attention, embeddings and LSTM on the way back to floats."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import onnxc
from harness import needs_current_kernels, noise, operators, parse, run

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
