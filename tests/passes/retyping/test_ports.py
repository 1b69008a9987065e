"""--input-value, --input-range, --input-type, --output-type, and removing the small types."""

import numpy as np
import pytest

import onnxc
from harness import MAX, codes, operators, parse, refusal, run

RATE = """(float[N] x, int64 sr) => (float[N] y) <int64 wide = {16000}> {
    c = Equal(sr, wide)  f = Cast<to=1>(sr)  s = Div(x, f)
    y = If(c) <then_branch = t () => (float[N] p) { p = Relu(s) },
        else_branch = e () => (float[N] q) { q = Abs(s) }> }"""


def edited(text, target=None, **options):
    """Compiles, and holds the result against the source."""
    source = parse(text, 13)
    result = onnxc.compile(source, target, **options)
    outcome = onnxc.check(source, result)
    assert outcome.passed, outcome
    return result


@pytest.mark.parametrize(("value", "kept"), [(16000, "Relu"), (" 8000 ", "Abs"), ("16e3", "Relu")])
def test_a_value_folds_what_it_decides(value, kept):
    result = edited(RATE, input_values={"sr": value})
    assert operators(result.model) == ["Div", kept]
    assert [each.name for each in result.model.graph.input] == ["x"]


def test_a_value_from_a_file(tmp_path):
    np.save(path := tmp_path / "sr.npy", 16000)
    assert "Relu" in operators(edited(RATE, input_values={"sr": str(path)}).model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_values": {"sr": "fast"}}, "is not like 16000"),
        ({"input_values": {"sr": 0.5}}, "do not fit"),
        ({"input_values": {"sr": "[1, 2]"}}, r"is int64, and was given int64\[2\]"),
        ({"input_values": {"sr": "missing.npy"}}, "cannot read missing.npy"),
        ({"input_values": {"rs": 1}}, "no input 'rs'"),
        ({"input_ranges": {"sr": (5, 1)}}, "no int64 lies from 5 to 1"),
        ({"input_types": {"x": "string"}}, "cannot become string"),
        ({"output_types": {"z": "double"}}, "no output 'z'"),
        ({"without_types": "int32,int64"}, "unless int64 stays"),
    ],
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises(onnxc.OptionError, match=message):
        onnxc.compile(parse(RATE, 13), **options)


def test_a_range_spares_the_handling_of_negative_indices():
    text = "(float[9] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"
    assert len(operators(edited(text, 9).model)) > 1
    result = edited(text, 9, input_ranges={"i": (0, 8)})
    assert operators(result.model) == ["Gather"] and "input-range" in codes(result, "rewrite")
    with pytest.raises(onnxc.OptionError, match="leaves its promised range"):
        onnxc.check(parse(text, 13), result, inputs={"x": np.ones(9), "i": [-1]})


@pytest.mark.parametrize(
    ("nodes", "type", "want"),
    [
        ("u = Transpose(m)  f = Cast<to=1>(u)  y = Mul(x, f)", "float", "Transpose Mul"),
        ("y = Gather(x, m)", "int32", "Gather"),
        ("e = Equal(m, a)  y = Where(e, x, x)", "int32", "Equal Where"),
        ("d = Div(m, n)  y = Cast<to=1>(d)", "float", "Cast Div Cast"),
    ],
)  # fmt: skip
def test_an_input_type_leaves_a_cast_only_where_it_must(nodes, type, want):
    text = f"""(float[4] x, int64[4] m) => (float[4] y) <int64[1] a = {{0}}, int64 n = {{2}}>
        {{ {nodes} }}"""
    result = edited(text, input_types={"m": type})
    assert operators(result.model) == want.split() and codes(result) == ["interface-changed"]


def test_an_output_type_replaces_the_last_cast():
    text = "(float[N] x) => (double[N] y) { a = Sin(x)  y = Cast<to=11>(a) }"
    assert operators(edited(text, output_types={"y": "float"}).model) == ["Sin"]
    assert operators(edited(text, output_types={"y": "float16"}).model) == ["Sin", "Cast"]


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "uint16", "int32", "uint32"])
def test_a_removed_integer_type_still_wraps_around(name):
    text = f"({name}[N] x) => ({name}[N] y) <{name} c = {{100}}> {{ a = Mul(x, c)  y = Add(a, x) }}"
    result = onnxc.compile(parse(text, 14), without_types=name)
    x = np.array([0, 3, np.iinfo(name).max, np.iinfo(name).min], name)
    (y,) = run(result.model, {"x": x.astype("int64" if "32" in name else "int32")})
    assert y.tolist() == (x * np.array(101, name)).tolist()
    assert name not in str(result.compilation.module).replace(f"u{name}", "")


MEAN = """(float[{0}] x, float[{1}] m) => (float[?,1] y) <int64[1] a = {{1}}> {{
    c = Mul(x, m)  s = ReduceSum(c, a)  n = ReduceSum(m, a)  y = Div(s, n) }}"""


@pytest.mark.parametrize("options", [{}, {"dims": {"B": 1}}, {"input_shapes": {"x": [1, 3]}}])
def test_one_number_fills_a_mask_as_long_as_another_input(options):
    result = edited(MEAN.format("B,T", "B,T"), input_values={"m": 1}, **options)
    assert run(result.model, {"x": np.float32([[1, 2, 6]])})[0] == 3


@pytest.mark.parametrize(("x", "m"), [("B,T", "B,U"), ("?,?", "?,?"), ("Any,Any", "Any,Any")])
def test_one_number_fills_no_axis_of_unknown_length(x, m):
    with pytest.raises(onnxc.OptionError, match=r"one number cannot fill 'm'.*--input-shape"):
        onnxc.compile(parse(MEAN.format(x, m), 13), input_values={"m": 1})


def test_a_default_that_means_the_end_keeps_that_meaning():
    text = f"""(float[3] x, int64[1] k) => (float[?] y) <int64[1] k = {{{MAX}}}, int64[1] a = {{1}}>
        {{ y = Slice(x, a, k) }}"""
    model = onnxc.compile(parse(text, 13), input_types={"k": "int32"}).model
    assert run(model, {"x": np.float32([1, 2, 3])})[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("old", "default", "new"),
    [("int64", MAX, "int32"), ("int64", 2**24 + 1, "float"), ("float", 0.5, "int32"),
     ("float", 1e6, "float16"), ("float", 1e-9, "float16")],
)  # fmt: skip
def test_any_other_default_must_fit_its_new_type(old, default, new):
    text = f"({old} k) => ({old} y) <{old} k = {{{default}}}> {{ y = Neg(k) }}"
    assert f"which {new} does not" in refusal(text, 13, opset=13, input_types={"k": new})


def test_a_range_outlives_the_change_to_bool_stage_by_stage():
    module = onnxc.lift(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    for name in ("port-types", "opset-downgrade"):
        onnxc.run_pass(module, name, input_types={"x": "bool"}, input_ranges={"x": (0, 1)})
    assert "bool" in str(module)
