import pytest

from harness import refusal
from ml_models import ML, ml_model


@pytest.mark.parametrize(
    ("kind", "attrs"), [("CastMap", {}), ("DictVectorizer", {"int64_vocabulary": [1, 2]})]
)
def test_nothing_else_reads_a_map(kind, attrs):
    model = ml_model(kind, "(map(int64, float) x) => (float[1,2] y)", **attrs)
    assert "make it a tensor before the model" in refusal(model, 21, without=[ML])


def test_maps_that_leave_a_branch_are_refused():
    branch = """g () => (seq(map(int64, float)) z) {
        z = ai.onnx.ml.ZipMap<classlabels_int64s=[1,2]>(x) }"""
    text = f"""(float[N,2] x, bool c) => (seq(map(int64, float)) y) {{
        y = If<then_branch={branch}, else_branch={branch}>(c) }}"""
    assert "only for an output of the model" in refusal(text, 21, without=[ML])
