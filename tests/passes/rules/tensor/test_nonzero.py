import numpy as np
import pytest

from harness import FLOATS, check, noise


@pytest.mark.parametrize("shape", ["N,M,K", "2,3,2"])
def test_nan_and_tiny_numbers_are_not_zero(shape):
    text = f"(float[{shape}] x) => (int64[3,C] y) {{ y = NonZero(x) }}"
    values = np.reshape(FLOATS, (2, 3, 2)), np.zeros((2, 3, 2)), np.ones((2, 3, 2))
    check(text, *({"x": x} for x in values))


def test_any_size_even_none():
    text = "(bool[N,M] x) => (int64[2,C] y) { y = NonZero(x) }"
    shapes = (0, 3), (2, 0), (1, 1), (8, 8), (5, 13)
    check(text, *({"x": noise(*shape) > 0} for shape in shapes), targets=[8, 7])


def test_a_scalar_has_no_coordinates():
    text = "(float x) => (int64[R,C] y) { y = NonZero(x) }"
    want = [[np.zeros((0, 1))], [np.zeros((0, 0))]]
    check(text, {"x": 2}, {"x": 0}, want=want, targets=[8])


@pytest.mark.parametrize(("axis", "shape"), [("", "C"), ("<axis=-1>", "N,C")])
def test_compress_drops_what_the_condition_does_not_reach(axis, shape):
    text = f"(float[N,4] x, bool[K] c) => (float[{shape}] y) {{ y = Compress{axis}(x, c) }}"
    x = np.reshape(FLOATS, (3, 4))
    check(text, {"x": x, "c": [1, 0, 1]}, {"x": x, "c": [0, 0]})


def test_nonzero_of_a_constant():
    text = "(float x) => (int64[2,K] y) <float[2,2] c = {0,1,-2,0}> { y = NonZero(c) }"
    check(text, {"x": 0}, targets=[8], rule="nonzero.of_a_constant")


def test_nonzero_of_a_type_without_a_kernel(target):
    text = "(float[N,2] x) => (int64[2,K] y) { y = NonZero(x) }"
    path = target('operators.NonZero.types = ["bool"]')
    feed = {"x": [[np.nan, -0.0], [0, 1e-30]]}
    check(text, feed, targets=[13], target_file=path, rule="nonzero.of_a_mask")
