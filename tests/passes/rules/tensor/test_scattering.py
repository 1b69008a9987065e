import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, noise, operators, refusal

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
INDICES = [[0, -1, 3, 3, -1], [2, 2, 2, 2, -2]]


def elements(reduction, kind="float", shapes=("N,M", "A,B")):
    return f"""({kind}[{shapes[0]}] x, int64[{shapes[1]}] i, {kind}[{shapes[1]}] u)
        => ({kind}[{shapes[0]}] y) {{
        y = ScatterElements<axis=-1, reduction="{reduction}">(x, i, u) }}"""


def rows(reduction, kind="float"):
    return f"""({kind}[N,M,K] x, int64[A,D] i, {kind}[A,K] u) => ({kind}[N,M,K] y) {{
        y = ScatterND<reduction="{reduction}">(x, i, u) }}"""


@pytest.mark.parametrize("shapes", [("N,M", "A,B"), ("3,4", "2,3")])
def test_elements_move_special_floats_untouched(shapes):
    feed = {"x": np.reshape(FLOATS, (3, 4)), "i": [[-1, 0, 2], [1, -4, 3]]}
    check(elements("none", shapes=shapes), feed | {"u": np.reshape(FLOATS[::-2], (2, 3))})


def test_elements_become_one_scatter():
    text = """(float[3] x, float[2] u) => (float[3] y) <int64[2] i = {-1,0}> {
        y = ScatterElements(x, i, u) }"""
    result = check(text, {"x": [1, 2, 3], "u": [4, 5]}, targets=[7, 9])
    assert operators(result.model) == ["Scatter"]


@pytest.mark.parametrize("reduction", UFUNCS)
def test_duplicates_are_reduced_over_the_whole_range(reduction):
    x = np.array([[MAX, 1, 2, MIN], [3, 4, 2**53 + 1, 6]])
    u = np.array([[1, 3, -5, MAX, 7], [2, -3, 2**53 + 3, 5, 1]])
    y = x.copy()
    UFUNCS[reduction].at(y, (np.arange(2)[:, None], INDICES), u)
    text = elements(reduction, "int64", ("2,4", "2,5"))
    check(text, {"x": x, "i": INDICES, "u": u}, want=[[y]], targets=[17, 11, 9, 7])


@pytest.mark.parametrize("options", [{}, {"without": ["Loop", "TopK"]}])
def test_an_infinite_update_spoils_only_its_own_row(options):
    x, u = noise(2, 3, 2), [[np.inf, 1], [2, np.nan], [3, 4], [5, 6], [7, 8]]
    feed = {"x": x, "i": [[0, 0], [1, -1], [1, 1], [-1, 1], [1, -2]], "u": u}
    nothing = {"x": x, "i": np.zeros((0, 2)), "u": np.zeros((0, 2))}
    check(rows("add"), feed, nothing, targets=[13, 9 if options else 7], rtol=1e-6, **options)


@pytest.mark.parametrize("options", [{}, {"without": ["Loop"]}])
def test_whole_rows_are_replaced(options):
    x = np.arange(12).reshape(2, 3, 2)
    feed = {"x": x, "i": [[1, -1], [0, 1]], "u": [[255, 254], [253, 252]]}
    nothing = {"x": x, "i": np.zeros((0, 2)), "u": np.zeros((0, 2))}
    check(rows("none", "uint8"), feed, nothing, targets=[10, 8], **options)


def test_strings():
    feed = {"x": [["a", "b", "c"]], "i": [[-1, 0]], "u": [["y", "z"]]}
    check(elements("none", "string"), feed, targets=[9, 8])


def test_bools_add_as_or():
    feed = {"x": np.eye(2, 4), "i": INDICES, "u": [[0, 0, 1, 0, 0], [0] * 5]}
    check(elements("add", "bool", ("2,4", "2,5")), feed, targets=[13, 7])


def test_constant_indices_need_no_sort_at_run_time():
    text = """(float[4,N] x, float[3,N] u) => (float[4,N] y) <int64[3,1] i = {3,0,-1}> {
        y = ScatterND<reduction="max">(x, i, u) }"""
    result = check(text, {"x": noise(4, 2), "u": noise(3, 2)}, targets=[16, 9, 7])
    assert not {"TopK", "Loop"} & set(operators(result.model))


def test_integer_mean_floors_and_never_overflows():
    feed = {"x": [[MAX, -1, MIN, 7]], "i": [[0, 0, 1, 2]], "u": [[MAX, MAX - 1, -2, MIN]]}
    want = [[[[MAX - 1, -2, MIN, 7]]]]
    check(elements("mean", "int64"), feed, opset=29, want=want, targets=[18, 11])


def test_float_mean_never_overflows():
    feed = {"x": [[[3e38], [1]]], "i": [[0, 0], [0, -2]], "u": [[3e38], [3e38]]}
    check(rows("mean"), feed, opset=29, want=[[[[[3e38], [1]]]]], targets=[18])


def test_scatter_goes_both_ways():
    text = "(float[N] x, int32[K] i, float[K] u) => (float[N] y) { y = Scatter(x, i, u) }"
    check(text, {"x": [1, 2, 3], "i": [2, 0], "u": [4, 5]}, opset=9, targets=[7, 11, 21])


def test_strings_cannot_be_added():
    assert "strings have no 'add'" in refusal(rows("add", "string"), 13)


def test_halves_reduce_in_float_through_the_other_scatter():
    text = """(float16[2] x) => (float16[2] y) <int64[1] i = {-1}, float16[1] u = {15360}> {
        y = ScatterElements<reduction="min">(x, i, u) }"""
    check(text, {"x": [3, 2]}, want=[[[3, 1]]], targets=[21], without="ScatterElements")
