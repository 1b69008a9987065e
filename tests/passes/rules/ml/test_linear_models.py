import numpy as np
import pytest

from harness import noise, operators, refusal
from ml_models import ML, TRANSFORMS, eighths, lowered, ml_model

X = np.vstack([noise(6, 3), [0, 0, 0], [np.nan, 0, 1]]) / 4
CLOSE = {"rtol": 1e-4, "atol": 1e-6}


def line(count):
    coefficients = eighths(np.random.default_rng(count), count, 3)
    return {"coefficients": coefficients, "intercepts": [0.25, 0.75, 0.0][:count]}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_regression(count, transform):
    attrs = line(count) | {"targets": count, "post_transform": transform}
    model = ml_model("LinearRegressor", "(float[N,F] x) => (float[N,T] y)", **attrs)
    lowered(model, X, X[:0], targets=(21, 7), rule="linear_models.regression", rtol=1e-3, atol=1e-5)


def test_a_list_is_one_row_and_intercepts_are_optional():
    model = ml_model("LinearRegressor", "(float[2] x) => (float[1,1] y)", coefficients=[2.0, 3.0])
    assert operators(lowered(model, [1, 10]).model) == ["Unsqueeze", "Gemm"]


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize(("count", "labels"), [(1, ["n", "y"]), (2, ["n", "y"]), (3, [*"abc"])])
def test_classification(count, labels, transform):
    attrs = line(count) | {"classlabels_strings": labels, "post_transform": transform}
    model = ml_model("LinearClassifier", "(float[N,3] x) => (string[N] y, float[N,C] z)", **attrs)
    lowered(model, X, targets=(21, 7), rule="linear_models.classification", **CLOSE)


@pytest.mark.parametrize("kind", ["double", "int32", "int64"])
def test_the_first_of_equal_scores_wins(kind):
    attrs = {"coefficients": [0.0, 1.0, 1.0], "intercepts": [0.0] * 3}
    ports = f"({kind}[N,1] x) => (int64[N] y, float[N,3] z)"
    model = ml_model("LinearClassifier", ports, classlabels_ints=[9, -1, 2**40], **attrs)
    lowered(model, [[-1], [0], [1]], np.zeros((0, 1)))


def test_too_few_coefficients_are_refused():
    model = ml_model("LinearRegressor", "(float[N,4] x) => (float[N,1] y)", **line(1))
    assert "3 coefficients do not make 1 rows of 4" in refusal(model, 13, without=[ML])
