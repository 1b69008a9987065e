import numpy as np

from harness import MAX, MIN, check, operators

T, F = True, False


def test_a_double_constant_moves_to_the_neighbouring_float():
    text = """(float[N] x) => (bool[N] gt, bool[N] lt, bool[N] ge) <double k = {0.1}> {
        gt = Greater(x, k)  lt = Less(x, k)  ge = GreaterOrEqual(x, k) }"""
    x = [np.nextafter(np.float32(0.1), np.float32(0)), 0.1, np.nan]
    want = [[[F, T, F], [T, F, F], [F, T, F]]]
    result = check(
        text,
        {"x": x},
        want=want,
        targets=[8],
        runtime="onnxruntime-0.1.4",
        rule="kernel_gaps.against_the_neighbouring_constant",
    )
    assert "Cast" not in operators(result.model)


def test_int64_moves_through_floats():
    text = "(int64[N,1] x, int64[2] s) => (int64[A,B] y) { y = Expand(x, s) }"
    feed = {"x": np.c_[[MIN, -1, 2**53 + 1, MAX]], "s": [1, 2]}
    check(
        text,
        feed,
        targets=[8],
        runtime="onnxruntime-0.1.4",
        rule="kernel_gaps.in_limbs_that_a_float_holds",
    )


def test_doubles_compare_without_a_kernel():
    text = "(double[N,1] a, double[N] b) => (bool[N,N] y) { y = Less(a, b) }"
    values = [1.0, 1 + 2**-52, 5e-324, 0.0, 1e308, -1e308, np.inf, np.nan]
    feed, rule = {"a": np.c_[values], "b": values}, "kernel_gaps.by_magnified_difference"
    check(text, feed, targets=[10], runtime="onnxruntime-0.5.0", rule=rule)
