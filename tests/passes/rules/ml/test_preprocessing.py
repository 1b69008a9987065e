import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, noise, refusal
from ml_models import ML, lowered, ml_model

ROWS = np.reshape(FLOATS, (4, 3))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("kind", "x"), [("float", ROWS), ("double", ROWS + 1e-9), ("int64", [[MAX, MIN, 2**24 + 1]])]
)
def test_scaler(kind, x, count):
    attrs = {"offset": [0.1, -2.0, 0.0][:count], "scale": [3.0, 0.0, -0.7][:count]}
    model = ml_model("Scaler", f"({kind}[N,F] x) => (float[N,F] y)", **attrs)
    lowered(model, x, np.zeros((0, 3)), rule="preprocessing.offset_and_scale")


def test_scales_repeat_over_the_flat_data():
    attrs = {"offset": [0.0] * 3, "scale": [1.0, 10.0, 100.0]}
    lowered(ml_model("Scaler", "(float[N,3,2] x) => (float[N,3,2] y)", **attrs), noise(2, 3, 2))


def test_scales_that_do_not_fit_are_refused():
    model = ml_model("Scaler", "(float[N,1] x) => (float[N,1] y)", scale=[1.0, 2.0])
    assert "it has 2 values for 1 features" in refusal(model, 13, without=[ML])


@pytest.mark.parametrize("missing", [np.nan, 0.0, np.inf])
@pytest.mark.parametrize("fills", [[7.0], [1.0, np.nan, -np.inf]])
def test_imputer(missing, fills):
    attrs = {"replaced_value_float": missing, "imputed_value_floats": fills}
    model = ml_model("Imputer", "(float[N,3] x) => (float[N,3] y)", **attrs)
    lowered(model, ROWS, ROWS[:0], targets=(21, 9, 7), rule="preprocessing.fill_in")


def test_imputer_of_huge_integers():
    attrs = {"replaced_value_int64": MAX, "imputed_value_int64s": [1, MIN]}
    lowered(ml_model("Imputer", "(int64[2] x) => (int64[2] y)", **attrs), [MAX - 1, MAX])


def test_binarizer():
    model = ml_model("Binarizer", "(float[N] x) => (float[N] y)", threshold=0.2)
    lowered(model, FLOATS[:-1], rule="preprocessing.above_threshold")
    model = ml_model("Binarizer", "(int32[N] x) => (int32[N] y)", threshold=-0.5)
    lowered(model, [-1, 0, 1], want=[[[0, 1, 1]]])


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    x = [[-1, -2], [0, 0], [-3, 2], [-3, 0], [np.nan, 1], [1, np.nan], [np.inf, 1], [-np.inf] * 2]
    model = ml_model("Normalizer", "(float[N,2] x) => (float[N,2] y)", norm=norm)
    lowered(model, x, np.zeros((0, 2)), rtol=1e-6, rule="preprocessing.divide_by_norm")
    model = ml_model("Normalizer", "(int64[F] x) => (float[F] y)", norm=norm)
    lowered(model, [3, -4], rtol=1e-6)


@pytest.mark.parametrize(
    ("ports", "x"),
    [
        ("(float[N,M,3] x, int64[A,B] i) => (float[N,M,K] y)", noise(2, 1, 3)),
        ("(string[3] x, int64[A,B] i) => (string[1,K] y)", ["a", "b", "c"]),
    ],
)
def test_array_feature_extractor(ports, x):
    model = ml_model("ArrayFeatureExtractor", ports)
    lowered(model, x, others={"i": [[2, 0], [2, 1]]}, rule="preprocessing.gather_features")


def test_feature_vectorizer_cuts_and_pads():
    ports = "(int32[N,F] x, int32[N,2,2] a, int32[N,1] b) => (float[N,7] y)"
    model = ml_model("FeatureVectorizer", ports, inputdimensions=[2, 3, 2])
    others = {"a": [[[4, 5], [6, 7]]], "b": [[8]]}
    lowered(model, [[1]], [[1, 2, 3]], others=others, rule="preprocessing.side_by_side")
