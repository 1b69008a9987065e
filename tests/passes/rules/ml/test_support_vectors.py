import numpy as np
import pytest

from harness import check, noise, operators
from ml_models import ML, TRANSFORMS, eighths, lowered, ml_model, support_vectors

X = np.vstack([noise(40, 3), [np.nan, 0, 1]])
CLOSE = {"rtol": 1e-4, "atol": 1e-5}
KERNELS = pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])


def vectors(sizes, kernel="RBF", probabilities=False, features=3):
    return support_vectors(np.random.default_rng(0), sizes, features, kernel, probabilities)


def classifier(classes, attrs, kind="float"):
    ports = f"({kind}[N,F] x) => (string[N] y, float[N,C] z)"
    labels = [f"class {n}" for n in range(classes)]
    return ml_model("SVMClassifier", ports, classlabels_strings=labels, **attrs)


def regressor(attrs, **more):
    count = sum(attrs.pop("vectors_per_class", ()))
    ports = "(float[N,F] x) => (float[N,1] y)"
    return ml_model("SVMRegressor", ports, n_supports=count, **attrs, **more)


@KERNELS
@pytest.mark.parametrize("one_class", [0, 1])
def test_regression(kernel, one_class):
    model = regressor(vectors([2, 3], kernel), one_class=one_class)
    lowered(model, X, X[:0], targets=(21, 7), rule="support_vectors.regression", **CLOSE)


def test_regression_without_support_vectors():
    attrs = {"coefficients": [1.0, 2.0, -1.0], "rho": [0.5], "kernel_params": [1.0, 0.0, 3.0]}
    lowered(regressor(attrs, kernel_type="RBF"), X, **CLOSE)


@pytest.mark.parametrize("count", [2, 30])
def test_distances_keep_their_digits_far_from_the_origin(count):
    attrs = vectors([count, count], features=80)
    attrs["support_vectors"] = [each + 3000 for each in attrs["support_vectors"]]
    x = np.reshape(attrs["support_vectors"], (-1, 80))[:4] + noise(4, 80) / 8
    x[0, 0], x[1, 1] = np.inf, np.nan
    lowered(regressor(attrs), x, **CLOSE)


@KERNELS
def test_votes(kernel):
    model = classifier(4, vectors([2, 1, 0, 3], kernel))
    lowered(model, X, X[:0], targets=(21, 7), rule="support_vectors.by_votes_of_pairs", **CLOSE)


@pytest.mark.parametrize("classes", [2, 3])
def test_large_coefficients_cancel_without_a_trace(classes):
    attrs = vectors([100] * classes)
    signs = np.where(np.arange(classes - 1)[:, None] >= np.arange(classes).repeat(100), 1, -1)
    attrs |= {"coefficients": (64.0 * signs).ravel().tolist(), "kernel_params": [0.001, 0.0, 0.0]}
    lowered(classifier(classes, attrs), X, rtol=0, atol=2e-4)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("classes", [2, 3])
def test_transforms(classes, transform):
    attrs = vectors([2] * classes) | {"post_transform": transform}
    lowered(classifier(classes, attrs, "double"), X, targets=[13], **CLOSE)


@pytest.mark.parametrize("classes", [2, 4, 17])
def test_each_row_stops_coupling_where_the_source_does(classes):
    model = classifier(classes, vectors([2] * classes, "LINEAR", probabilities=True))
    lowered(model, X, X * 30, X[:0], targets=(21, 9), **CLOSE)


@pytest.mark.parametrize("classes", [2, 3])
def test_coupling_without_a_loop(classes):
    model = classifier(classes, vectors([2] * classes, probabilities=True))
    feed = {"x": np.append(X, np.full_like(X[:1], np.nan), 0)}
    result = check(model, feed, targets=[21], without=[ML, "Loop"], **CLOSE)
    assert "Loop" not in operators(result.model)


def test_two_classes_need_few_sweeps_whatever_their_chance():
    attrs = vectors([1, 1], "LINEAR", probabilities=True, features=1)
    attrs |= {"support_vectors": [1.0, 0.0], "coefficients": [1.0, 0.0], "prob_a": [-1.0]}
    feed = {"x": np.linspace(-20, 20, 100_000, dtype=np.float32)[:, None]}
    result = check(classifier(2, attrs), feed, targets=[21], without=[ML, "Loop"], **CLOSE)
    assert len(result.model.graph.node) < 200


@pytest.mark.parametrize("low", [-8, 0])
@pytest.mark.parametrize("classes", [2, 3])
def test_linear_scores(classes, low):
    coefficients = eighths(np.random.default_rng(0), classes, 3, low=low)
    attrs = {"coefficients": coefficients, "rho": [0.25, 9.0, 9.0], "kernel_params": [0.0] * 3}
    lowered(classifier(classes, attrs), X, rule="support_vectors.by_linear_scores", **CLOSE)
