import numpy as np
import pytest

from harness import MAX, MIN, check, operators, parse


def encoder(source, result, attrs, version=4):
    text = f"({source}[N,M] x) => ({result}[N,M] y) {{ y = ai.onnx.ml.LabelEncoder<{attrs}>(x) }}"
    return parse(text, imports=f', "ai.onnx.ml": {version}')


def test_the_last_of_equal_keys_counts():
    model = encoder("string", "int64", 'keys_strings=["b","a","b"], values_int64s=[1,2,3]')
    result = check(model, {"x": [["a", "b", ""]]}, want=[[[[2, 3, -1]]]], targets=[9, 17])
    assert operators(result.model) == ["LabelEncoder"]


def test_before_version_4_the_first_of_equal_keys_counts():
    model = encoder("int64", "int64", "keys_int64s=[1,2,1], values_int64s=[5,6,7]", version=2)
    check(model, {"x": [[1, 2, 3]]}, targets=[9, 7])


@pytest.mark.parametrize("kind", ["float", "double"])
def test_nan_is_a_key(kind):
    attrs = f'keys_tensor={kind}[3] {{nan, 0.1, -inf}}, values_strings=["n","t","i"]'
    x = [[0.1, np.nan, -np.inf, np.inf, 0.0]]
    check(encoder(kind, "string", attrs), {"x": x}, want=[[[["t", "n", "i", *["_Unused"] * 2]]]])


def test_huge_keys_and_narrow_values():
    attrs = f"""keys_int64s=[{MAX}, 0, {MIN + 1}], values_tensor=int16[3] {{1,2,3}},
        default_tensor=int16[1] {{9}}"""
    x = [[MAX, MAX - 1, 0, MIN, MIN + 1]]
    check(encoder("int64", "int16", attrs), {"x": x}, want=[[[[1, 9, 2, 9, 3]]]])


@pytest.mark.parametrize(
    ("source", "result", "x"), [("string", "int64", ["b", "c"]), ("int64", "string", [1, 2])]
)
def test_the_first_version_numbers_its_classes(source, result, x):
    model = encoder(source, result, 'classes_strings=["b","a","b"]', version=1)
    compiled = check(model, {"x": [x]}, targets=[13], without=["ai.onnx.ml.LabelEncoder"])
    assert "LabelEncoder" not in operators(compiled.model)


def test_the_first_version_under_a_newer_stamp():
    model = encoder("string", "int64", 'classes_strings=["a","b"]')
    x, want = {"x": [["b", "c"]]}, [[[[1, -1]]]]
    check(model, x, want=want, targets=[21], rule="label_encoding.classes_to_pairs")
