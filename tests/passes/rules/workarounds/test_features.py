"""Each way round a feature, for a consumer that names it."""

import re

import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, noise, run, run_reference

# ruff: noqa: E501

CONSTANTS = """int64[2] i = {-1,2}, float[1] c = {7}, float[0] none = {}, float[1,1,2] w = {1,-2},
    int64[2] wide = {40,40}, float[2,1] column = {1,2}"""


@pytest.mark.parametrize(
    ("feature", "rule", "given", "result", "node", "x"),
    [
        ("nan", "values.nan_passed_by", "float", "float[N]", "Erf(x)", FLOATS),
        ("infinity", "values.infinities_passed_by", "float", "float[N]", "Sqrt(x)", FLOATS),
        ("empty-tensors", "values.without_empty_tensors", "float", "float[2]", "Concat<axis=0>(none, x)", [1, 2]),
        ("empty-tensors", "values.without_empty_tensors", "float", "float[1]", "ReduceProd(x)", []),
        ("constant-operands", "values.folded_whatever_its_size", "float", "float[40,40]", "Expand(c, wide)", [1]),
        ("to-bool", "casts.not_zero", "float", "bool[N]", "Cast<to=9>(x)", FLOATS),
        ("truncation", "casts.cut_off_first", "float", "int32[N]", "Cast<to=6>(x)", [-2.5, -0.5, 0.5, 7]),
        ("wrapping", "casts.wrapped_first", "int64", "int8[N]", "Cast<to=3>(x)", [MIN, -129, 127, 128, MAX]),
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
