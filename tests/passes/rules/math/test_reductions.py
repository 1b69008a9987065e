import numpy as np
import pytest

from harness import MAX, MIN, check, noise, operators

FORMULAS = {
    "ReduceL1": lambda x, **how: np.sum(abs(x), **how),
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
    "ReduceLogSum": lambda x, **how: np.log(np.sum(x, **how)),
    "ReduceLogSumExp": lambda x, **how: np.log(np.sum(np.exp(x), **how)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
}
X = noise(2, 1, 3) + 4


def along_rows(kind, dtype="float"):
    return f"""({dtype}[N,M] x) => ({dtype}[N] y) <int64[1] axes = {{-1}}> {{
        y = {kind}<keepdims=0>(x, axes) }}"""


@pytest.mark.parametrize("kind", FORMULAS)
def test_axes_at_run_time(kind):
    text = f"(float[A,B,C] x, int64[2] axes) => (float[D] y) {{ y = {kind}<keepdims=0>(x, axes) }}"
    lists = [(-1, 0), (0, 1)]
    want = [[FORMULAS[kind](X, axis=axes)] for axes in lists]
    check(text, *({"x": X, "axes": axes} for axes in lists), want=want, targets=[12, 7], rtol=1e-6)


@pytest.mark.parametrize("noop", [0, 1])
@pytest.mark.parametrize("keep", [0, 1])
def test_a_list_of_axes_may_be_empty_at_run_time(noop, keep):
    text = f"""(float[A,B,C] x, int64[K] axes) => (float[N] y, int64[R] shape)
        <int64[1] rest = {{-1}}> {{
        r = ReduceMax<keepdims={keep}, noop_with_empty_axes={noop}>(x, axes)
        shape = Shape(r)
        y = Reshape(r, rest) }}"""
    check(text, *({"x": X, "axes": axes} for axes in ([], [-1], [2, 0, 1])), targets=[17, 11, 7])


@pytest.mark.parametrize("kind", FORMULAS)
def test_over_no_axes_each_element_is_reduced_alone(kind):
    text = f"(float[N] x) => (float[N] y) {{ y = {kind}<noop_with_empty_axes=1>(x) }}"
    x = np.array([2.0, 0.5 if kind == "ReduceLogSum" else -3.0])
    check(text, {"x": x}, want=[[FORMULAS[kind](x, axis=())]], targets=[12], rtol=1e-6)


@pytest.mark.parametrize("kind", sorted(FORMULAS.keys() - {"ReduceProd", "ReduceSum"}))
def test_formulas(kind):
    want = [[FORMULAS[kind](X[:, 0], axis=1)]]
    result = check(
        along_rows(kind), {"x": X[:, 0]}, want=want, targets=[18, 7], rtol=1e-6, without=kind
    )
    assert kind not in operators(result.model)


def test_log_sum_exp_of_huge_and_infinite_numbers():
    feed = {"x": [[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]]}
    want = [[[1000 + np.log(2), -np.inf, np.inf, 3]]]
    check(along_rows("ReduceLogSumExp"), feed, want=want, rtol=1e-6, without="ReduceLogSumExp")


def test_a_mean_of_float16_does_not_overflow():
    text = along_rows("ReduceMean", "float16")
    check(text, {"x": [[60000, 60000]]}, want=[[[60000]]], targets=[7], without="ReduceMean")


def test_a_mean_of_integers_truncates_and_does_not_overflow():
    feed = {"x": [[2**31 - 1] * 3, [-(2**31)] * 3, [-7, 2, 0], [7, -2, 0], [3, -2, -2], [-3, 0, 0]]}
    want = [[[2**31 - 1, -(2**31), -1, 1, 0, -1]]]
    check(along_rows("ReduceMean", "int32"), feed, want=want, targets=[17, 7], without="ReduceMean")


def test_the_squares_of_integers_do_not_overflow():
    text, feed = along_rows("ReduceL2", "int32"), {"x": [[300_000, -400_000]]}
    check(text, feed, want=[[[500_000]]], targets=[17, 7], without="ReduceL2")


def test_an_unsigned_sum_wraps_around():
    text, feed = along_rows("ReduceSum", "uint32"), {"x": [[2**31, 2**31, 3]]}
    check(text, feed, want=[[[3]]], targets=[17, 7], runtime="onnxruntime")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin"])
def test_extremes_of_integers_and_of_nothing(kind, dtype):
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([[least, most], [most - 1, most], [least, least + 1], [least, least]], dtype)
    want = [[FORMULAS[kind](x, axis=1)], [[least if kind == "ReduceMax" else most]]]
    feeds = {"x": x}, {"x": x[:1, :0]}
    if dtype in ("bool", "int8", "uint8", "int64"):
        check(along_rows(kind, dtype), *feeds, want=want, targets=[11, 7])
    check(along_rows(kind, dtype), *feeds, want=want, targets=[17], without=kind)


@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_positions_of_ties_and_of_close_integers(kind, last, dtype):
    text = f"""({dtype}[N,M] x) => (int64[N] y) {{
        y = {kind}<axis=-1, keepdims=0, select_last_index={last}>(x) }}"""
    feed = {"x": [[1, 3, 3, 1], [MAX - 1, MAX, MIN + 1, MIN]]}
    check(text, feed, targets=[11, 7], runtime="onnxruntime")
    check(text, feed, targets=[17], without=kind)
