import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, noise, operators, refusal


def top(kind, shape, attrs):
    return f"""({kind}[{shape}] x, int64[1] k) => ({kind}[A,B] v, int64[A,B] i) {{
        v, i = TopK<{attrs}>(x, k) }}"""


@pytest.mark.parametrize("shape", ["N,M", "24,2"])
@pytest.mark.parametrize("largest", [0, 1])
def test_ties_go_to_the_lower_index_and_nan_is_largest(shape, largest):
    x = np.transpose([FLOATS[::-1] * 2, np.round(noise(24))])
    feeds = [{"x": x, "k": [k]} for k in (24, 5, 1)]
    check(top("float", shape, f"axis=-2, largest={largest}"), *feeds, targets=[10, 9, 7])


@pytest.mark.parametrize("shape", ["N,M", "1,10"])
@pytest.mark.parametrize("largest", [0, 1])
def test_integers_that_no_double_tells_apart(shape, largest):
    x = [[MAX - 1, MIN + 1, MAX, 2**32, -1, MIN, 1 - 2**32, -(2**32), 2**32 - 1, MAX]]
    check(top("int64", shape, f"largest={largest}"), {"x": x, "k": [9]}, targets=[10, 7])


def test_the_network_sorts_every_length():
    feeds = [{"x": np.round(noise(2, n) * 3) % 256, "k": [n]} for n in range(1, 35)]
    feeds.append({"x": np.ones((2, 3)), "k": [0]})
    check(top("uint8", "N,M", "largest=0"), *feeds, targets=[8])


def test_a_constant_k_stays_one_operator_both_ways():
    text = """(float[N] x) => (float[2] v, int64[2] i) <int64[1] k = {2}> {
        v, i = TopK(x, k) }"""
    result = check(text, {"x": [1, 3, 2]}, want=[[[3, 2], [1, 2]]])
    assert operators(result.model) == ["TopK"]
    old = "(float[N] x) => (float[2] v, int64[2] i) { v, i = TopK<k=2>(x) }"
    check(old, {"x": [1, 3, 2]}, opset=7, targets=[10, 21])


def test_top_zero():
    text = """(float[N] x) => (float[0] v, int64[0] i) <int64[1] k = {0}> { v, i = TopK(x, k) }"""
    check(text, {"x": [1, 2]}, want=[[[], []]], targets=[9])


def unique(kind, shape, result, attrs):
    return f"""({kind}[{shape}] x) => ({kind}[{result}] y, int64[U] i, int64[V] r, int64[U] c) {{
        y, i, r, c = Unique<{attrs}>(x) }}"""


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_elements(is_sorted):
    feeds = {"x": [[MAX, 2, MAX - 1], [2, MIN, MAX]]}, {"x": [[5]]}, {"x": np.zeros((0, 2))}
    check(unique("int64", "N,M", "U", f"sorted={is_sorted}"), *feeds, targets=[10, 7])


def test_unique_counts_every_nan_as_the_same():
    want = [[[1, 2, np.nan], [2, 1, 0], [2, 1, 0, 2, 1], [1, 2, 2]]]
    feed = {"x": [np.nan, 2, 1, np.nan, 2]}
    check(unique("float", "N", "U", "sorted=1"), feed, want=want, targets=[10, 7])


@pytest.mark.parametrize("shape", ["N,M", "3,5"])
def test_unique_columns_are_in_lexical_order(shape):
    x = [[1, 1, 0, 1, 1], [2, 2, 9, 1, 2], [4, 3, 9, 9, 4]]
    check(unique("float", shape, "N,U", "axis=-1"), {"x": x}, targets=[10, 8])


def test_strings_cannot_be_sorted():
    assert "strings in order" in refusal(unique("string", "N", "U", "sorted=1"), 10)
