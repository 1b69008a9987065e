import numpy as np
import pytest

import onnxc
from harness import assert_legal, needs_current_kernels, operators, parse, refusal, run

TEXT = """(float[N,3] x, float[N,3] z) => (float[N,3] y) {
    [first] a = Neg(x)  b = Relu(a)  c = Abs(b)  y = Add(c, z) }"""
WAVES = "Sin,Cos,Tan"
X = np.float32([[1, -2, 3]])


def cut(text=TEXT, **options):
    source = parse(text, 13, ', "my": 1')
    return source, onnxc.compile(source, **options)


def ports(result):
    graph = result.model.graph
    return [each.name for each in graph.input], [each.name for each in graph.output]


def test_stopping_drops_the_tail_and_its_inputs():
    source, result = cut(stop_at="b, a")
    assert ports(result) == (["x"], ["b", "a"])
    assert [each.tolist() for each in run(result.model, {"x": X})] == [[[0, 2, 0]], [[-1, 2, -3]]]
    assert onnxc.check(source, result, inputs={"x": X, "z": X})


def test_a_new_input_has_the_inferred_type_but_none_of_the_old_bounds():
    source, result = cut(start_at="b", simplify=True)
    assert ports(result) == (["z", "b"], ["y"])
    sizes = result.model.graph.input[1].type.tensor_type.shape.dim
    assert [each.dim_param or each.dim_value for each in sizes] == ["N", 3]
    assert run(result.model, {"b": X, "z": 0 * X})[0].tolist() == [[1, 2, 3]]
    assert onnxc.check(source, result)


def test_both_ends_with_a_shape_for_the_new_input():
    source, result = cut(start_at="a", stop_at="c", input_shapes={"a": [5, 3]})
    assert operators(result.model) == ["Relu", "Abs"]
    assert onnxc.check(source, result).runs[0] == {"a": [5, 3]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_at": "B"}, "did you mean 'b'"),
        ({"stop_at": "first"}, "is a node; name a value, such as its result 'a'"),
        ({"start_at": "c", "stop_at": "a"}, "no output that is left depends on 'c'"),
    ],
)
def test_wrong_names(options, message):
    with pytest.raises(onnxc.OptionError, match=message):
        cut(**options)


def test_the_type_after_an_unknown_operator_must_be_given():
    text = "(float[N] x) => (float[N] y) { a = my.Decode(x)  y = Relu(a) }"
    with pytest.raises(onnxc.OptionError, match="--input-type a:TYPE"):
        cut(text, start_at="a")
    _, result = cut(text, start_at="a", input_types={"a": "float"}, input_shapes={"a": [None]})
    assert run(result.model, {"a": X[0]})[0].tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    ("nodes", "flags"),
    [
        ("a = Neg(x)  b = Relu(a)  c = Tanh(b)  d = Sin(c)  y = Abs(d)", {"stop_at": "c"}),
        ("a = Sin(x)  b = Relu(a)  c = Tanh(b)  y = Abs(c)", {"start_at": "a"}),
        (
            "a = Sin(x)  b = Relu(a)  c = Tanh(b)  d = Neg(c)  y = Sin(d)",
            {"start_at": "a", "stop_at": "d"},
        ),
    ],
)
def test_a_refusal_gives_the_cut_that_works(nodes, flags):
    text = f"(float[N] x) => (float[N] y) {{ {nodes} }}"
    said = " ".join(f"--{flag.replace('_', '-')} {name}" for flag, name in flags.items())
    assert f"{said} cuts off every blocker" in refusal(text, 9, 13, without=WAVES)
    assert "Sin" not in operators(onnxc.compile(parse(text, 13), 9, without=WAVES, **flags).model)


def test_a_fault_that_is_cut_away_does_not_block():
    text = "(float[2,3] x) => (float[2,3] y) { a = Neg(x)  y = MatMul(a, a) }"
    assert "malformed" in refusal(text, 13, 13)
    assert operators(cut(text, stop_at="a")[1].model) == ["Neg"]


@needs_current_kernels
def test_a_new_output_has_no_sizes_that_the_checker_disputes():
    text = """(float[1,1,3] x) => (float[1,1,?] y) {
        p = MaxPool<ceil_mode=1, kernel_shape=[2], pads=[0,1], strides=[3]>(x)  y = Neg(p) }"""
    _, result = cut(text, stop_at="p")
    assert_legal(result.model, 13)
    assert run(result.model, {"x": X[None]})[0].tolist() == [[[1]]]
