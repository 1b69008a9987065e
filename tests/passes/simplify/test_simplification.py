import numpy as np
import onnx

import onnxc
from harness import check, noise, operators, parse


def with_weight(text, data, opset=17):
    model = parse(text, opset)
    model.graph.initializer.append(onnx.numpy_helper.from_array(data, "w"))
    return model


def simplified(model):
    return operators(onnxc.compile(model, simplify=True).model)


def test_without_a_target_the_opset_stays_and_legal_operators_too():
    result = onnxc.compile(parse("(float[N] x) => (float[N] y) { a = Neg(x)  y = Neg(a) }", 12))
    assert (result.opset, operators(result.model)) == (12, ["Neg", "Neg"])


def test_duplicates_merge_but_random_numbers_do_not():
    text = "(float[N] x) => (float[N] y) {{ a = {0}(x)  b = {0}(x)  y = Add(a, b) }}"
    assert simplified(parse(text.format("Sin"), 17)) == ["Sin", "Add"]
    assert len(simplified(parse(text.format("RandomUniformLike"), 17))) == 3


def test_a_large_weight_folds():
    text = "(float[N,600] x) => (float[N,500] y) { t = Transpose(w)  n = Neg(t)  y = MatMul(x, n) }"
    model = with_weight(text, noise(500, 600).astype(np.float32))
    result = check(model, {"x": noise(2, 600)}, targets=[17], simplify=True, rtol=1e-4, atol=1e-4)
    assert operators(result.model) == ["MatMul"]


def test_folding_does_not_grow_the_file():
    text = """(float[N] x) => (float[4000,1000] y) <int64[2] s = {4000, 1000}> {
        e = Expand(w, s)  y = Pow(e, x) }"""
    result = onnxc.compile(with_weight(text, noise(1000).astype(np.float32)), simplify=True)
    assert result.model.ByteSize() < 10_000


def test_quantized_weights_stay_quantized():
    text = """(float[N,64] x) => (float[N,64] y) <float s = {0.5}> {
        d = DequantizeLinear(w, s)  y = MatMul(x, d) }"""
    model = with_weight(text, np.arange(4096).reshape(64, 64).astype(np.int8))
    assert simplified(model) == ["DequantizeLinear", "MatMul"]


def test_sizes_decide_a_branch_and_the_other_is_simplified_inside():
    text = """(float[N,3] x, bool c) => (float[N,3] y) <int64[1] three = {3}> {
        s = Shape<start=1>(x)  e = Equal(s, three)
        a = If(e) <then_branch = t () => (float[N,3] p) { p = Sin(x) },
            else_branch = f () => (float[N,3] q) { q = Cos(x) }>
        y = If(c) <then_branch = t () => (float[N,3] u) { n = Relu(a)  u = Relu(n) },
            else_branch = f () => (float[N,3] v) { v = Abs(a) }> }"""
    feeds = [{"x": noise(2, 3), "c": each} for each in (True, False)]
    result = check(text, *feeds, opset=17, targets=[17], simplify=True)
    assert sorted(operators(result.model)) == ["Abs", "If", "Relu", "Sin"]
