"""A wrong model must not pass because the inputs never came near its fault."""

import pytest

import onnxc
from harness import parse

# ruff: noqa: E501


def either(type="float[B,N]"):
    return f"""If(c) <then_branch = t () => ({type} a) {{ a = Identity(x) }},
        else_branch = e () => ({type} b) {{ b = Relu(x) }}>"""


def negated(text, opset=17):
    return onnxc.check(parse(text, opset), parse(text.replace("Identity", "Neg"), opset))


@pytest.mark.parametrize(
    ("inputs", "condition"),
    [
        ("bool c", ""),
        ("bool p, bool q, bool r", "n = Not(q)  u = And(p, n)  c = And(u, r)"),
        ("int64 rate", "c = Equal(rate, k)"),
        ("int32[1] rate", "w = Cast<to=7>(rate)  c = Greater(w, k)"),
        ("int64 unused", "n = Size(x)  c = Greater(n, k)"),
        ("int64 unused", "s = Shape(x)  n = Gather(s, one)  c = Equal(n, k)"),
        ("int64 unused", "s = Shape<end=1>(x)  c = Equal(s, one)"),
    ],
)
def test_branches_are_reached(inputs, condition):
    text = f"""(float[B,N] x, {inputs}) => (float[B,N] y) <int64 k = {{777}}, int64 one = {{1}}> {{
        {condition}  y = {either()} }}"""
    assert negated(text).status == "mismatch"
    assert onnxc.check(parse(text, 17), parse(text, 17), strict=True).passed


def test_a_branch_that_never_ran_is_named():
    text = f"""(float[B,N] x) => (float[B,N] y) <float k = {{1e4}}> {{
        e = Exp(x)  s = ReduceMin<keepdims=0>(e)  n = Neg(s)  c = Greater(n, k)  [pick] y = {either()} }}"""
    outcome = negated(text)
    assert outcome.passed and outcome.warnings == ["the then_branch of If 'pick' never ran"]


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ("e = Exp(x)  n = Neg(e)  d = Sub(n, e)  k = Sub(d, one)  h = Log(k)", "all NaN"),
        ("h = Sub(x, x)", "constant"),
        ("h = Slice(x, z, z)", "empty"),
    ],
)
def test_an_output_that_tells_nothing_is_named(nodes, why):
    text = f"""(float[N] x) => (float[M] y) <int64[1] z = {{0}}, float one = {{1}}> {{
        {nodes}  y = Identity(h) }}"""
    assert negated(text).warnings == [f"the output 'y' was {why} in every run"]


@pytest.mark.parametrize("mask", ["-1e4", "-1e9"])
def test_a_mask_does_not_set_the_tolerance(mask):
    text = f"""(float[B,N] x, bool[B,N] c) => (float[B,N] y) <float m = {{{mask}}}, float k = {{0.1}}> {{
        s = Mul(x, k)  h = Identity(s)  y = Where(c, h, m) }}"""
    assert negated(text).status == "mismatch"


def test_a_signal_is_long_enough_for_several_frames():
    text = """(float[B,1,N] x) => (float[B,1,1] y) <float[1,1,1] w = {1}> {
        f = Conv<strides=[160]>(x, w)  y = GlobalMaxPool(f) }"""
    wrong = text.replace("MaxPool", "AveragePool")
    assert onnxc.check(parse(text), parse(wrong)).status == "mismatch"


@pytest.mark.parametrize("node", ["Identity(n)", "Gather(table, n)"])
def test_integers_are_negative_where_they_may_be(node):
    text = f"""(int64[N] x) => (int64[N] y) <int64[5] table = {{1,2,3,4,5}}> {{ n = Cast<to=7>(x)  y = {node} }}"""
    wrong = text.replace("Cast<to=7>", "Abs")
    assert onnxc.check(parse(text), parse(wrong)).status == "mismatch"


def test_categories_come_from_the_model():
    text = """(string[N] x) => (float[N,2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_strings=["Lima", "Oslo"], zeros=0>(x) }"""
    swapped = text.replace('"Lima", "Oslo"', '"Oslo", "Lima"')
    assert onnxc.check(parse(text), parse(swapped)).status == "mismatch"


def test_inputs_keep_the_promise_to_be_finite():
    model = parse("""(float[N] x) => (float[N] y) <float z = {0}> {
        c = Greater(x, z)  l = Log(x)  y = Where(c, l, x) }""")
    assert onnxc.check(model, onnxc.compile(model, 8, assume_finite=True)).passed


def test_element_types_are_compared():
    text = "(float[N] x) => (float[N] y) { y = Cast<to=1>(x) }"
    wrong = text.replace("float[N] y", "double[N] y").replace("to=1", "to=11")
    assert "it is double" in str(onnxc.check(parse(text), parse(wrong)))
    assert onnxc.check(parse(wrong), onnxc.compile(parse(wrong), 13, without_types="double")).passed


def test_features_straddle_the_thresholds_of_a_tree():
    text = """(float[N,1] x) => (float[N,1] y) { s = ai.onnx.ml.Scaler<offset=[900.0], scale=[0.1]>(x)
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
        nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[2.0,0.0,0.0],
        nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], target_treeids=[0,0],
        target_nodeids=[1,2], target_ids=[0,0], target_weights=[5.0,7.0]>(s) }"""
    assert onnxc.check(parse(text), parse(text.replace("7.0", "8.0"))).status == "mismatch"
