import numpy as np
import pytest

from harness import check, operators
from unary import assert_function

FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sinh": np.sinh,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
OPSETS = {"Expm1": 29, "Log1p": 29}


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize("kind", FUNCTIONS)
def test_accurate_over_the_whole_range(kind, dtype):
    # onnxruntime's Cos of a double has an absolute error, which shows at the poles of Tan.
    ulps = 2048 if (kind, dtype) == ("Tan", "double") else 8
    assert_function(kind, FUNCTIONS[kind], dtype, OPSETS.get(kind, 22), ulps)


@pytest.mark.parametrize("kind", ["Expm1", "Log1p"])
def test_zeros_and_tiny_numbers_are_their_own_result(kind):
    tiny = [-0.0, 0.0, 1e-45, -1e-45, 1e-38, -1e-20]
    text = f"(float[N] x) => (float[N] y) {{ y = {kind}(x) }}"
    check(text, {"x": tiny}, opset=29, want=[[tiny]], targets=[21, 7])


def test_expm1_reaches_minus_one():
    text = "(float[N] x) => (float[N] y) { y = Expm1(x) }"
    check(text, {"x": [-np.inf, -100]}, opset=29, want=[[[-1, -1]]], targets=[21, 7])


def test_circular_functions_stay_as_they_are():
    text = "(float[N] x) => (float[N] y) { s = Sin(x) c = Cos(s) y = Atan(c) }"
    assert operators(check(text, {"x": [0.5, -3]}, opset=22).model) == ["Sin", "Cos", "Atan"]
