import re

import numpy as np
import pytest

import onnxc
from harness import FLOATS, MAX, MIN, check, operators, parse, typed

VALUES = {
    "float": FLOATS,
    "float16": FLOATS,
    "double": [*FLOATS, 1e300, 5e-324],
    "int64": [MIN, -1, 0, 2**53 + 1, MAX],
    "uint64": [0, 2**63, 2**63 - 1, 2**64 - 1],
    "int8": [-128, -1, 0, 127],
    "bool": [False, True],
    "string": ["", "a", "b"],
}
NUMBERS = ["float", "float16", "double", "int64", "uint64", "int8"]


def values(kind):
    return typed(parse(f"({kind}[N] x) => () {{}}").graph.input[0], VALUES[kind])


@pytest.mark.parametrize("kind", VALUES)
def test_where_moves_every_value_untouched(kind):
    text = f"""(bool[2,1,1] c, {kind}[N,1] x, {kind}[M] y) => ({kind}[2,N,M] z) {{
        z = Where(c, x, y) }}"""
    c, y = np.array([[[True]], [[False]]]), values(kind)
    feeds = [{"c": c, "x": y[:, None], "y": each} for each in (y, y[:0])]
    want = [[np.where(*feed.values())] for feed in feeds]
    check(text, *feeds, want=want, targets=[17, 8, 7], without="Where")


def test_where_between_scalars_is_a_table():
    text = """(bool[N] c) => (float[N] z) <float a = {-0.0}, float b = {inf}> {
        z = Where(c, a, b) }"""
    result = check(text, {"c": [1, 0]}, want=[[[-0.0, np.inf]]], targets=[8, 7])
    assert operators(result.model) == ["Cast", "Gather"]


@pytest.mark.parametrize("kind", ["float", "string"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 1), (), (2, 3, 4)),
        ((3, 1), (2, 1, 4), (3, 4)),
        ((2, 3, 1), (4,), (3, 1)),
        ((), (2, 3, 4), (3, 4)),
        ((1,), (3, 1), (1, 4)),
        ((3, 1), (3, 0), ()),
        ((0, 1), (4,), (0, 4)),
    ],
)
def test_where_with_one_condition_for_each_row(kind, shapes):
    def declared(shape):
        return f"[{','.join('1' if size == 1 else '?' for size in shape)}]" if shape else ""

    c, x, y = map(declared, shapes)
    z = ",".join("?" * max(map(len, shapes)))
    text = f"(bool{c} c, {kind}{x} x, {kind}{y} y) => ({kind}[{z}] z) {{ z = Where(c, x, y) }}"
    pools = [True, False, False, True], values(kind), values(kind)[::-1]
    feed = {name: np.resize(pool, shape) for name, pool, shape in zip("cxy", pools, shapes)}
    check(text, feed, want=[[np.where(*feed.values())]], targets=[17, 8, 7], without="Where")


@pytest.mark.parametrize(("opset", "axis"), [(21, -1), (21, 1), (11, 1)])
def test_the_nan_of_a_softmax_is_cleared(opset, axis):
    text = f"""(float[A,B,C] x) => (float[A,B,C] y) <float zero = {{0}}> {{
        s = Softmax<axis={axis}>(x)  lost = IsNaN(s)  y = Where(lost, zero, s) }}"""
    hidden = -np.inf
    x = [[[0, hidden], [hidden, hidden]], [[hidden, hidden]] * 2, [[0, 0], [0, 0]]]
    check(text, {"x": x}, {"x": np.zeros((2, 0, 3))}, opset=opset, targets=[8, 7])


@pytest.mark.parametrize("target", [8, 7])
def test_the_nan_of_a_softmax_costs_one_index_for_each_row(target):
    text = """(float[N,3,5] x) => (float[N,3,5] y) <float zero = {0}> {
        s = Softmax(x)  lost = IsNaN(s)  y = Where(lost, zero, s) }"""
    module = onnxc.lift(parse(text))
    for name in ("comparison-legalization", "opset-downgrade", "clean-up"):
        onnxc.run_pass(module, name, target)
    full = [line for line in str(module).splitlines()[1:] if "[N,3,5] = " in line]
    assert [re.search(r"= (\w+)", line)[1] for line in full] == ["Softmax", "Gather"]


def test_a_known_condition_still_broadcasts():
    text = """(float[1] x, float[N] y) => (float[2,N] z) <bool[2,1] c = {1, 1}> {
        z = Where(c, x, y) }"""
    check(text, {"x": [5], "y": [1, 2, 3]}, {"x": [5], "y": []}, targets=[8, 7])


def test_where_on_finite_floats_is_arithmetic():
    text = "(bool[N] c, float[N] x, float[N] y) => (float[N] z) { z = Where(c, x, y) }"
    feed = {"c": [1, 0], "x": [1e-30, 3e38], "y": [3e38, 1e-30]}
    assert "Gather" not in operators(check(text, feed, assume_finite=True).model)


def test_the_promise_of_finite_values_does_not_cover_the_branch_that_a_formula_drops():
    text = "(float[N] x, float[N] slope) => (float[N] y) { y = PRelu(x, slope) }"
    feed = {"x": [1e30, -1], "slope": [1e30, 2]}
    check(text, feed, targets=[8], without=["PRelu", "Relu"], assume_finite=True)


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("unwanted", ["", "Max,Min"])
def test_max_and_min_broadcast_and_keep_nan(kind, unwanted):
    text = f"""({kind}[N,1] x, {kind}[M] y) => ({kind}[N,M] most, {kind}[N,M] least) {{
        most = Max(x, y, x) least = Min(x, y) }}"""
    y = values(kind)
    y = y[(y != 0) | ~np.signbit(y)]  # Either zero is the larger of the two.
    x = y[:, None]
    want = [[np.maximum(x, y), np.minimum(x, y)]]
    check(text, {"x": x, "y": y}, want=want, targets=[11, 8, 7], without=unwanted)


@pytest.mark.parametrize("kind", ["float", "double", "int64", "int8"])
def test_clip_at_run_time_with_crossed_limits(kind):
    text = f"({kind}[N] x, {kind} low, {kind} high) => ({kind}[N] y) {{ y = Clip(x, low, high) }}"
    x = values(kind)
    check(text, {"x": x, "low": -1, "high": 5}, {"x": x, "low": 5, "high": -1})


@pytest.mark.parametrize("kind", ["float", "float16", "double"])
def test_a_missing_limit_is_the_largest_finite_number(kind):
    text = f"""({kind}[N] x, {kind} limit) => ({kind}[N] a, {kind}[N] b, {kind}[N] c) {{
        two = Constant<value_float=2.0>()
        fixed = CastLike(two, x)
        a = Clip(x, limit) b = Clip(x, , fixed) c = Clip(x) }}"""
    check(text, {"x": values(kind), "limit": 1})


def test_limits_that_no_float_holds():
    text = """(double[N] x) => (double[N] y) <double low = {0.1}, double high = {1e200}> {
        y = Clip(x, low, high) }"""
    check(text, {"x": values("double")})


def test_constant_limits_stay_one_operator():
    text = "(float[N] x) => (float[N] y) <float low = {0.1}> { y = Clip(x, low) }"
    assert operators(check(text, {"x": FLOATS}).model) == ["Clip"]


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_limits_become_inputs(kind):
    text = f"({kind}[N] x) => ({kind}[N] y) {{ y = Clip<max=0.5>(x) }}"
    check(text, {"x": FLOATS}, opset=7, targets=[11, 21])
