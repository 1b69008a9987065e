import pytest

from harness import after

LINEAR = 'LinearClassifier<classlabels_strings=["a","b"], coefficients=[1.0]'
SVM = "SVMClassifier<classlabels_ints=[1,2,3,4], vectors_per_class=[1,1,1,1]"


@pytest.mark.parametrize(
    ("shape", "node", "types"),
    [
        ("N,3", "Scaler<scale=[2.0], offset=[0.0]>(x)", ["float[N,3]"]),
        ("N,3", "OneHotEncoder<cats_int64s=[1,2]>(x)", ["float[N,3,2]"]),
        ("N,3", "FeatureVectorizer<inputdimensions=[2,5]>(x, x)", ["float[N,7]"]),
        ("N,3", "ArrayFeatureExtractor(x, i)", ["float[N,4]"]),
        ("3", "ArrayFeatureExtractor(x, i)", ["float[1,4]"]),
        ("3", "LinearRegressor<targets=2>(x)", ["float[1,2]"]),
        ("N,3", "SVMRegressor(x)", ["float[N,1]"]),
        ("N,3", "TreeEnsembleRegressor<n_targets=5>(x)", ["float[N,5]"]),
        ("N,3", f"{SVM}>(x)", ["int64[N]", "float[N,6]"]),
        ("N,3", f"{SVM}, prob_a=[1.0]>(x)", ["int64[N]", "float[N,4]"]),
        ("N,1", f"{LINEAR}, intercepts=[0.0]>(x)", ["string[N]", "float[N,2]"]),
    ],
)
def test_types_flow_through(shape, node, types):
    results = ", ".join("ab"[: len(types)])
    text = f"""(float[{shape}] x, int64[2,2] i) => (int64 y) {{
        {results} = ai.onnx.ml.{node}  y = Size(a) }}"""
    lines = "\n".join(after("type-inference", text, 17))
    assert all(f"%{name}: {type}" in lines for name, type in zip("ab", types)), lines
