import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, noise, operators

BEFORE_RANGE = [10, 8, 7]


def counting(kind):
    return f"({kind} a, {kind} b, {kind} c) => ({kind}[N] y) {{ y = Range(a, b, c) }}"


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integer_ranges_over_the_whole_type(kind):
    least, most = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
    ends = [least, least + 2, -7, 0, 6, most - 1, most]
    steps = [least, least // 2, -3, -1, 1, 3, most // 3, most]
    ranges = [(a, b, c) for a in ends for b in ends for c in steps if (b - a) // c < 20]
    feeds = [dict(zip("abc", each)) for each in ranges]
    want = [[list(range(*each))] for each in ranges]
    check(counting(kind), *feeds, want=want, targets=[10])
    check(counting(kind), *feeds[::11], want=want[::11], targets=[8, 7])


@pytest.mark.parametrize("step", [1, -1, 3])
def test_a_constant_step_between_distant_ends(step):
    text = f"(int64 a, int64 b) => (int64[N] y) <int64 c = {{{step}}}> {{ y = Range(a, b, c) }}"
    ends = [(MAX, MIN), (0, MIN), (MIN, MIN + 4), (MAX - 4, MAX), (5, 5)]
    ends = [each[:: 1 if step > 0 else -1] for each in ends]
    want = [[list(range(a, b, step))] for a, b in ends]
    check(text, *({"a": a, "b": b} for a, b in ends), want=want, targets=BEFORE_RANGE)


@pytest.mark.parametrize("kind", ["float", "double"])
def test_float_ranges_have_the_same_length(kind):
    ranges = [(0, 0.3, 0.1), (0, 0.9, 0.3), (1, 2, 0.25), (2, -1, -0.7), (1, 0, 0.4), (1, 1, 1)]
    feeds = [dict(zip("abc", each)) for each in ranges]
    check(counting(kind), *feeds, targets=BEFORE_RANGE, atol=1e-6)


def test_a_range_up_to_a_size():
    text = """(float[N] x) => (int64[N] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x) y = Range(zero, n, one) }"""
    check(text, {"x": noise(5)}, {"x": []}, targets=BEFORE_RANGE)


@pytest.mark.parametrize(
    "value", ["", "<value = int64[1] {9007199254740993}>", "<value = bool[1] {1}>"]
)
def test_constant_of_shape(value):
    kind = value.partition("= ")[2].partition("[")[0] or "float"
    text = f"(int64[2] s) => ({kind}[A,B] y) {{ y = ConstantOfShape{value}(s) }}"
    check(text, {"s": [2, 3]}, {"s": [0, 3]}, targets=[8, 7])


@pytest.mark.parametrize("unwanted", ["Expand", "Expand,Tile"])
def test_expand_broadcasts_both_ways(unwanted):
    text = "(float[A,B] x, int64[3] s) => (float[C,D,E] y) { y = Expand(x, s) }"
    check(
        text,
        {"x": [FLOATS], "s": [2, 3, 1]},
        {"x": noise(2, 1), "s": [1, 2, 0]},
        {"x": noise(0, 1), "s": [1, 1, 4]},
        targets=[17, 7] if unwanted == "Expand" else [17],
        without=unwanted,
    )


def test_expand_to_a_shape_of_unknown_length():
    text = """(float[A,1] x, int64[R] s) => (float[K] y, int64[S] shape) <int64[1] rest = {-1}> {
        e = Expand(x, s) shape = Shape(e) y = Reshape(e, rest) }"""
    check(text, *({"x": [[-0.0], [np.nan]], "s": s} for s in ([3, 1, 2], [0], [])), targets=[7])


@pytest.mark.parametrize("repeats", ["2, 1", "0, 3", "1, 17"])
def test_constant_repeats_without_tile(repeats):
    text = f"(float[2,3] x) => (float[A,B] y) <int64[2] r = {{{repeats}}}> {{ y = Tile(x, r) }}"
    result = check(text, {"x": noise(2, 3)}, targets=[17, 7], without="Tile")
    assert "Tile" not in operators(result.model)


def test_run_time_repeats_without_tile():
    text = "(int64[N,M] x, int64[2] r) => (int64[A,B] y) { y = Tile(x, r) }"
    feeds = {"x": [[MIN, MAX]], "r": [2, 3]}, {"x": noise(0, 2), "r": [2, 0]}
    check(text, *feeds, targets=[17, 11, 9], without="Tile")


def test_range_of_lists_of_one():
    text = "(int64[1] n) => (int64[M] y) <int64[1] z = {2}, int64 s = {3}> { y = Range(z, n, s) }"
    check(text, {"n": [9]}, targets=[21, 11], want=[[[2, 5, 8]]], rule="generators.on_scalars")
