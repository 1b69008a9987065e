import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxc
from harness import assert_same, check, codes, noise, operators, parse, run, weighty

CHAIN = "(float[N] x) => (float[N] y) { a = Neg(x)  b = HardSwish(a)  y = Add(a, b) }"
FEED, WANT = {"x": [-4, 4]}, [[[8, -4]]]


def test_unsorted_and_same_named_nodes():
    model = parse(CHAIN)
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = "same"
    check(model, FEED, want=WANT)


def test_names_in_any_script():
    model = parse(CHAIN)
    model.graph.node[1].output[0] = model.graph.node[2].input[1] = "隠れ 層/ß\n"
    assert "隠れ 層/ß\n" in check(model, FEED, want=WANT).model.graph.node[-1].input


def test_minus_one_as_a_dimension_and_an_output_without_a_shape():
    model = parse(CHAIN)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert codes(check(model, FEED, want=WANT)) == []


def test_attribute_of_another_version():
    text = "(float[2,2] x) => (float[2] y) { y = ReduceMean<axes=[1], keepdims=0>(x) }"
    result = check(text, {"x": [[1, 3], [5, 7]]}, want=[[[2, 6]]], opset=18, targets=[18, 9])
    assert codes(result) == ["other-version"]


def test_functions_with_defaults_absent_inputs_and_their_own_opset():
    text = """(float[2,3] x) => (float[2,3] y) { h = f.Outer<k=0.5>(x)  y = f.Outer(h) }
        <domain: "f", opset_import: ["f": 1]> Outer<k: float = 0.25>(a, top) => (b) {
            b = f.Inner<slope: float = @k>(a, top) }
        <domain: "f", opset_import: ["": 16]> Inner<slope>(a, top) => (b) {
            c = LeakyRelu<alpha: float = @slope>(a)  b = Clip(c, , top) }"""
    model = parse(text, imports=', "f": 1')
    assert not check(
        model, {"x": np.full((2, 3), -8)}, want=[[np.full((2, 3), -1)]]
    ).model.functions


@pytest.mark.parametrize("indices", [[0, 3], [[0, 0], [1, 1]]])
def test_sparse_initializer(indices):
    model = parse("(float[2,2] x) => (float[2,2] y) { y = Add(x, w) }")
    values, at = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [2, 2]))
    check(model, {"x": np.ones((2, 2))}, want=[[[[6, 1], [1, 8]]]])


def test_metadata_and_other_domains_survive():
    text = """(float[N] x) => (float[N] y) <float[N] g> {
        g = org.example.F<level=3, name="a", weights=float[1] {2}>(x)  y = Neg(g) }"""
    model = parse(text, imports=', "org.example": 4')
    model.doc_string, model.producer_name, model.model_version = "doc", "exporter", 3
    model.graph.doc_string = model.graph.node[1].doc_string = model.graph.input[0].doc_string = (
        "more"
    )
    helper.set_model_props(model, {"labels": "cat,dog"})
    output = onnxc.compile(model, 9).model
    assert {(each.domain, each.version) for each in output.opset_import} == {
        ("", 9),
        ("org.example", 4),
    }
    assert output.graph.node[0].attribute[:2] == model.graph.node[0].attribute[:2]
    assert numpy_helper.to_array(output.graph.node[0].attribute[2].t) == 2
    assert (output.doc_string, output.producer_name, output.model_version) == ("doc", "exporter", 3)
    assert output.metadata_props == model.metadata_props
    assert (output.graph.doc_string, output.graph.node[1].doc_string) == ("more", "more")
    assert output.graph.input == model.graph.input


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"\n# é: a comment (with a bracket\n\t{text}\n\n".encode(),
    ],
)
def test_text_files_as_people_save_them(tmp_path, save):
    (path := tmp_path / "m.txt").write_bytes(
        save(f'<ir_version: 10,\nopset_import: ["": 21]>\ng {CHAIN}')
    )
    assert onnxc.compile(path, 9).model == onnxc.compile(parse(CHAIN), 9).model


def test_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(weighty(), snapshot / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    for number, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(blobs / str(number))
        path.symlink_to(f"../../blobs/{number}")
    result = onnxc.compile(snapshot / "m.onnx", 13)
    feed = {"x": noise(2, 64).astype(np.float32)}
    assert_same(run(result.model, feed), run(weighty(), feed), atol=1e-5)
    assert onnxc.check(snapshot / "m.onnx", result).passed


def test_a_long_chain_hits_no_recursion_limit():
    count = 100_000
    model = parse(f"(float[N] v0) => (float[N] v{count}) {{ }}")
    for n in reversed(range(count)):
        model.graph.node.add(op_type="Neg", input=[f"v{n}"], output=[f"v{n + 1}"])
    assert operators(onnxc.compile(model, 9).model) == ["Neg"] * count
