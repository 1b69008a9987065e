import json

import numpy as np
import onnx
import pytest

import onnxc
from harness import assert_legal, codes, operators, parse, refusal, run

ML = "ai.onnx.ml"
ZIPPED = """(float[N,2] x) => (seq(map(string, float)) y) {
    scores = Neg(x)  y = ai.onnx.ml.ZipMap<classlabels_strings=["b","a"]>(scores) }"""


def compiled(text, without=ML):
    result = onnxc.compile(parse(text, 17), 13, without=[without])
    assert_legal(result.model, 13)
    return result, {each.key: json.loads(each.value) for each in result.model.metadata_props}


@pytest.mark.parametrize("without", [ML, "ZipMap"])
def test_the_output_becomes_its_table(without):
    result, metadata = compiled(ZIPPED, without)
    assert operators(result.model) == ["Neg"]
    assert result.model.graph.output[0] == onnx.helper.make_tensor_value_info("y", 1, [None, 2])
    assert metadata == {"onnxc.labels.y": ["b", "a"]}
    assert codes(result, "assumption") == ["interface-changed"]


def test_it_stays_where_the_target_has_zip_map():
    result, metadata = compiled(ZIPPED, "Relu")
    assert operators(result.model) == ["Neg", "ZipMap"]
    assert not metadata and not codes(result)


def test_copies_are_followed_and_a_list_is_one_row():
    text = """(float[2] x) => (seq(map(int64, float)) y, seq(map(int64, float)) z) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[3,5]>(x)  z = Identity(y) }"""
    result, metadata = compiled(text)
    assert metadata == {"onnxc.labels.y": [3, 5], "onnxc.labels.z": [3, 5]}
    tables = run(result.model, {"x": np.float32([1, 2])})
    assert [each.tolist() for each in tables] == [[[1, 2]]] * 2


def test_the_scores_may_be_an_output_too():
    result, _ = compiled(ZIPPED.replace("y) {", "y, float[N,2] scores) {"))
    assert [each.name for each in result.model.graph.output] == ["y", "scores"]
    tables = run(result.model, {"x": np.float32([[1, 2]])})
    assert [each.tolist() for each in tables] == [[[-1, -2]]] * 2


def test_strict_refuses_the_change():
    assert "is now a table of scores" in refusal(ZIPPED, 13, 17, without=[ML], strict=True)
