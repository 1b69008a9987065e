import pytest

import onnxc
from harness import after, check, codes, noise, parse, refusal


def types(text, opset=21):
    """The inferred type of each named result."""
    lines = after("type-inference", text, opset)
    results = (line.strip().partition(" = ")[0] for line in lines if " = " in line)
    return dict(each.split(": ") for line in results for each in line[1:].split(", %"))


def test_computed_shape_keeps_its_dimensions():
    found = types("""(float[B,S,8] x) => (float[?,?,?,?] y)
        <int64[2] lead = {0,1}, int64[2] tail = {2,-1}> {
        s = Shape(x)  g = Gather(s, lead)  c = Concat<axis=0>(g, tail)  y = Reshape(x, c) }""")
    assert found["y"] == "float[B,S,2,4]"


def test_arithmetic_on_symbols():
    found = types("""(float[N,3] x) => (float[?] y) <int64[4] p = {1,0,2,0}, int64[1] all = {-1}> {
        c = Concat<axis=0>(x, x)  q = Pad(c, p)  y = Reshape(q, all) }""")
    assert (found["c"], found["q"], found["y"]) == (
        "float[2*N,3]",
        "float[2*N+3,3]",
        "float[6*N+9]",
    )


def test_rank_is_known_where_sizes_are_not():
    found = types("(float[2,3] x, int64[2] a) => (float[?,?,?,?] y) { y = Unsqueeze(x, a) }")
    assert found["y"] == "float[?,?,?,?]"


@pytest.mark.parametrize(
    ("opset", "node", "type"),
    [
        (12, "GreaterOrEqual(x, x)", "bool[N,2,5]"),
        (18, "GroupNormalization<num_groups=1>(x, s, s)", "float[N,2,5]"),
        (9, "Compress<axis=1>(x, m)", "float[N,?,5]"),
        (12, "MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)", "float[N,2,3]"),
    ],
)
def test_operators_that_onnx_infers_wrongly_or_not_at_all(opset, node, type):
    text = f"(float[N,2,5] x, float[1] s, bool[2] m) => ({type} y) {{ y = {node} }}"
    assert types(text, opset)["y"] == type


def test_ill_typed_results_stay_open_but_comparisons_are_bool():
    found = types(
        "(int32[N] a, float[N] b) => (float[N] s, bool[N] c) { s = Add(a, b)  c = Less(a, b) }"
    )
    assert found == {"s": "undefined[...]", "c": "bool[N]"}


def test_loop_keeps_only_what_its_body_preserves():
    found = types("""(int64 n, float[2,3] x) => (float[?,?] y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w) {
            d = Identity(c)  w = Concat<axis=0>(v, x) }> }""")
    assert found["y"] == "float[?,3]"


def test_a_shared_name_does_not_make_sizes_equal():
    text = """(float[N] a, float[N] b) => (bool[1] y) {
        s = Shape(a)  t = Shape(b)  y = GreaterOrEqual(s, t) }"""
    check(text, {"a": [1], "b": [1, 2]}, {"a": [1], "b": [1]}, want=[[[False]], [[True]]])


def test_powers_of_a_size_are_not_bounded_like_a_size():
    text = """(float[N] x) => (bool[1] y) <int64 k = {1125899906842624}> {
        n = Shape(x)  s = Mul(n, n)  m = Mul(s, s)  y = GreaterOrEqual(m, k) }"""
    check(text, {"x": noise(10_000)}, want=[[[True]]])


def test_half_floats_are_folded_in_float():
    text = """(float16[2] x) => (float16[2] y) <int64[2] s = {1000,1}, float16 k = {16896}> {
        c = Expand(k, s)  t = ReduceSum<keepdims=0>(c)  y = Add(x, t) }"""
    check(text, {"x": [0, 0]}, want=[[[3000, 3000]]], targets=[11])


def test_stale_notes_are_not_believed():
    text = "(float[N,3] x) => (int64[2] y) <float[1,7] h> { h = Relu(x)  y = Shape(h) }"
    result = check(text, {"x": noise(2, 3)}, want=[[[2, 3]]])
    assert not result.model.graph.value_info


def test_notes_type_the_results_of_other_domains():
    text = (
        """(float[2] x) => (float[2] y) <float[2] g> { g = org.example.F(x)  y = HardSwish(g) }"""
    )
    assert codes(onnxc.compile(parse(text, imports=', "org.example": 1'), 9)) == []


def test_a_wrong_output_shape_is_repaired():
    result = onnxc.compile(parse("(float[2,3] x) => (float[2,4] y) { y = Neg(x) }"), 13)
    assert codes(result) == ["output-shape"]
    assert result.model.graph.output[0].type == result.model.graph.input[0].type


def test_malformed_operator_is_named():
    message = refusal("(float[2] a, float[3] b) => (float[3] y) { [sum] y = Add(a, b) }", 13)
    assert "Add-14 'sum' is malformed" in message and "do not broadcast" in message


def test_a_branch_that_is_never_taken_may_be_malformed():
    text = """(float[3] x) => (float[3] y) <int64[1] a = {0}, bool no = {0}> {
        y = If(no) <then_branch = t () => (float p) { p = Squeeze(x, a) },
                    else_branch = e () => (float[3] q) { q = Neg(x) }> }"""
    check(text, {"x": [1, 2, 3]}, want=[[[-1, -2, -3]]])


def test_prelu_whose_slope_is_the_larger_operand():
    text = """(float[2,3] s) => (int64[2] shape, float[?,?] y) <float[1,1] x = {3}> {
        y = PRelu(x, s)  shape = Shape(y) }"""
    check(text, {"s": noise(2, 3)}, want=[[[2, 3], [[3] * 3] * 2]], targets=[17], without="PRelu")
