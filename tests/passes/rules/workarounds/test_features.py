"""Each way round a feature, for a consumer that names it."""

import re

import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, noise, run, run_reference

# ruff: noqa: E501

CONSTANTS = """int64[2] i = {-1,2}, float[1] c = {7}, float[0] none = {}, float[1,1,2] w = {1,-2},
    int64[2] wide = {40,40}, float[2,1] column = {1,2}, float quarter = {-0.25}"""


@pytest.mark.parametrize(
    ("feature", "rule", "given", "result", "node", "x"),
    [
        ("nan", "values.nan_passed_by", "float", "float[N]", "Erf(x)", FLOATS),
        ("nan", "values.smaller_side_first", "float", "bool[N]", "Greater(x, c)", FLOATS),
        ("nan", "values.smaller_side_first", "float", "bool[N]", "GreaterOrEqual(c, x)", FLOATS),
        ("infinity", "values.infinities_passed_by", "float", "float[N]", "Sqrt(x)", FLOATS),
        ("empty-tensors", "values.without_empty_tensors", "float", "float[2]", "Concat<axis=0>(none, x)", [1, 2]),
        ("empty-tensors", "values.without_empty_tensors", "float", "float[1]", "ReduceProd(x)", []),
        ("constant-operands", "values.folded_whatever_its_size", "float", "float[40,40]", "Expand(c, wide)", [1]),
        ("to-bool", "casts.not_zero", "float", "bool[N]", "Cast<to=9>(x)", FLOATS),
        ("truncation", "casts.cut_off_first", "float", "int32[N]", "Cast<to=6>(x)", [-2.5, -0.5, 0.5, 7]),
        ("wrapping", "casts.wrapped_first", "int64", "int8[N]", "Cast<to=3>(x)", [MIN, -129, 127, 128, MAX]),
        ("binary-divisors", "values.times_the_exact_reciprocal", "float", "float[N]", "Div(x, quarter)", FLOATS),
        ("all-axes", "parameters.every_axis_by_name", "float", "float[1]", "ReduceMax(x)", [1, 2]),
        ("negative-indices", "parameters.indices_from_the_front", "float", "float[2]", "Gather(x, i)", [1, 2, 3]),
        ("negative-pads", "parameters.cropped_first", "float", "float[M]", 'Pad<mode="edge">(x, i)', [1, 2, 3]),
        ("implied-kernel", "parameters.kernel_spelled_out", "float", "float[1,1,2]", "Conv(x, w)", [[[1, 2, 4]]]),
        ("low-rank", "ranks.with_leading_axes", "float", "float[N]", "Add(x, x)", [1, 2]),
        ("low-rank", "ranks.with_leading_axes", "float", "float[2]", "Gather(x, i)", [1, 2, 3]),
        ("constant-rows", "ranks.behind_a_leading_axis", "float", "float[4]", "Concat<axis=0>(c, x)", [1, 2, 3]),
        ("scalars", "ranks.as_a_list_of_one", "float", "float", "Neg(x)", 0.0),
        ("broadcasting", "ranks.expanded_first", "float", "float[2,3]", "Sub(x, column)", [1, 2, 3]),
    ],
)  # fmt: skip
def test_the_result_stays(target, feature, rule, given, result, node, x):
    shape = list(np.shape(x)) or ""
    text = f"({given}{shape} x) => ({result} y) <{CONSTANTS}> {{ y = {node} }}"
    oracle = run_reference if feature in ("nan", "infinity") else run
    path = target(f'[operators.{re.match("[A-Za-z]+", node)[0]}]\navoid = ["{feature}"]')
    options = {"target_file": path, "oracle": oracle, "rtol": 1e-6, "atol": 1e-30}
    check(text, {"x": x}, targets=[13], rule=rule, **options)


@pytest.mark.parametrize(
    ("limit", "rule", "node"),
    [
        ("ReduceMax.attributes.keepdims = 1", "squeezed_afterwards", "ReduceMax<keepdims=0>(x, i)"),
        ("Gather.attributes.axis = 0", "along_the_first_axis", "Gather<axis=1>(x, k)"),
    ],
)
def test_a_limit_on_an_attribute_selects_its_way_round(target, limit, rule, node):
    text = (
        f"(float[2,3,4] x) => (float[2,4] y) <int64[1] i = {{1}}, int64 k = {{2}}> {{ y = {node} }}"
    )
    path = target(f"operators.{limit}")
    check(text, {"x": noise(2, 3, 4)}, target_file=path, rule=f"parameters.{rule}")


@pytest.mark.parametrize(
    ("dtype", "kind", "of_nothing"),
    [
        ("float", "ReduceSum", 0),
        ("float", "ReduceL2", 0),
        ("float", "ReduceProd", 1),
        ("float", "ReduceMax", -np.inf),
        ("float", "ReduceMin", np.inf),
        ("float", "ReduceLogSum", -np.inf),
        ("int32", "ReduceMax", -(2**31)),
        ("int32", "ReduceMin", 2**31 - 1),
    ],
)
def test_a_reduction_gets_a_neutral_element(target, dtype, kind, of_nothing):
    text = f"({dtype}[2,N] x) => ({dtype}[2] y) <int64[1] a = {{-1}}> {{ y = {kind}<keepdims=0>(x, a) }}"
    options = {"target_file": target('avoid = ["empty-sums"]'), "targets": [21, 13]}
    check(text, {"x": [[3, 4], [1, 0]]}, rule="values.with_a_neutral_element", **options)
    check(text, {"x": np.zeros((2, 0))}, want=[[[of_nothing] * 2]], **options)


@pytest.mark.parametrize(
    ("node", "a", "b"),
    [
        ("MatMul(a, b)", "2,K", "K,3"),
        ("Gemm(a, b)", "2,K", "K,3"),
        ("Gemm<transA=1, transB=1>(a, b)", "K,2", "3,K"),
    ],
)
def test_a_product_gets_a_neutral_element(target, node, a, b):
    def feed(k):
        shapes = {"a": a.replace("K", k), "b": b.replace("K", k)}
        return {name: np.ones(list(map(int, s.split(",")))) for name, s in shapes.items()}

    check(
        f"(float[{a}] a, float[{b}] b) => (float[2,3] y) {{ y = {node} }}",
        feed("0"),
        feed("4"),
        want=[[np.zeros((2, 3))], [np.full((2, 3), 4)]],
        targets=[21, 13],
        rule="values.with_a_neutral_element",
        target_file=target('avoid = ["empty-sums"]'),
    )


def test_a_clip_that_loses_nan_stays_where_the_samples_rule_it_out(target):
    text = "(float[N] x) => (float[N] y) <float a = {0}, float b = {6}> { y = Clip(x, a, b) }"
    options = {"target_file": target('operators.Clip.avoid = ["nan"]'), "targets": [13]}
    feed, rule = {"x": [-1.0, 2.0, 7.0]}, "values.no_nan_after_such_samples"
    assert len(check(text, feed, rule=rule, inputs=feed, **options).model.graph.node) == 1
    check(text, {"x": [np.nan, 7]}, rule="values.nan_passed_by", **options)


def test_integers_that_are_divided_in_floats_must_be_small(target):
    text = "(int32[N] x) => (int32[N] y) <int32 n = {7}> { y = Div(x, n) }"
    options = {"target_file": target('avoid = ["large-integers"]'), "targets": [13]}
    feed = {"x": [-15, 1000]}
    check(text, feed, rule="values.small_enough_for_floats", inputs=feed, **options)


@pytest.mark.parametrize("kind", ["AveragePool", "MaxPool"])
def test_a_pool_over_a_narrow_image_is_padded_beforehand(target, kind):
    text = f"(float[1,2,2,1] x) => (float[1,2,2,1] y) {{ y = {kind}<kernel_shape=[3,3], pads=[1,1,1,1]>(x) }}"
    options = {"target_file": target('avoid = ["narrow-images"]'), "targets": [17], "rtol": 1e-6}
    graph = check(text, {"x": noise(1, 2, 2, 1)}, **options).model.graph
    assert not any(any(a.ints) for node in graph.node for a in node.attribute if a.name == "pads")


@pytest.mark.parametrize("largest", [0, 1])
def test_equal_integers_get_keys_that_differ(target, largest):
    text = f"""(int32[4,2] x) => (int32[3,2] v, int64[3,2] i) <int64[1] k = {{3}}>
        {{ v, i = TopK<axis=0, largest={largest}>(x, k) }}"""
    feed = {"x": [[1, -9], [1, 9], [0, -9], [1, 9]]}
    options = {"target_file": target('avoid = ["tied-integers"]')}
    rule, ranges = "values.ties_broken_by_place", {"x": (-9, 9)}
    check(text, feed, targets=[13], rule=rule, input_ranges=ranges, **options)
    check(text, {"x": [[2**30, 0], [2**30 + 1, 0], [2**30, 0], [0, 1]]}, targets=[13], **options)
