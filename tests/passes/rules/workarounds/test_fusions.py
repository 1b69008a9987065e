"""Ways round what the optimizers of real toolchains get wrong."""

import pytest

import onnxc
from harness import check, noise, operators, parse

CONSTANTS = """float root = {1.4142135}, float inverse = {0.70710678}, float one = {1},
    float half = {0.5}, float minus = {-2}, int64[3] heads = {2,3,4}, int64[1] flat = {24},
    float[4,2] w = {1,2,3,4,5,6,7,8}, int64[2,1,2] places = {-1,0,5,5},
    int64[4] split = {2,2,2,3}, int64[3] merged = {2,2,6}, int64[4] wide = {4,2,2,3},
    int64[3] back = {1,1,48}, int64[6] ends = {0,1,0,0,2,1}"""


def graph(nodes):
    return f"(float[2,3,4] x) => (float[?,?,?] y) <{CONSTANTS}> {{ {nodes} }}"


@pytest.mark.parametrize(
    ("feature", "rule", "nodes"),
    [
        ("unusual-temperatures", "factor_as_a_list_of_one", "s = Mul(minus, x)  y = Softmax(s)"),
        (
            "unusual-temperatures",
            "factor_as_a_list_of_one",
            "s = Mul(x, half)  y = Softmax<axis=1>(s)",
        ),
        (
            "reshaped-batches",
            "batch_as_rows",
            "t = Transpose(x)  r = Reshape(t, heads)  y = MatMul(r, w)",
        ),
        (
            "false-squeezes",
            "gathered_in_between",
            "r = Reshape(x, split)  t = Transpose<perm=[0,2,1,3]>(r)  y = Reshape(t, merged)",
        ),
        (
            "false-squeezes",
            "gathered_in_between",
            "m = Reshape(x, merged)  c = Concat<axis=0>(m, m)  r = Reshape(c, wide)"
            "  t = Transpose(r)  y = Reshape(t, back)",
        ),
        (
            "expanded-factors",
            "repeats_written_out",
            "m = GlobalMaxPool(x)  e = Expand(m, heads)  y = MatMul(e, w)",
        ),
        ("padded-corners", "last_axis_by_itself", "y = Pad(x, ends, minus)"),
        ("shaped-indices", "reshaped_afterwards", "r = Reshape(x, flat)  y = Gather(r, places)"),
    ],
)
def test_the_same_results_in_other_shapes(feature, rule, nodes):
    options = {"target_file": {"avoid": [feature]}, "rule": f"fusions.{rule}"}
    check(graph(nodes), {"x": noise(2, 3, 4)}, targets=[17], rtol=1e-5, atol=1e-6, **options)


GATE = "a = Div(x, root)  e = Erf(a)  p = Add(e, one)"


@pytest.mark.parametrize(
    ("nodes", "is_kept"),
    [
        (f"{GATE}  q = Mul(x, p)  y = Mul(q, half)", True),
        (f"{GATE}  q = Mul(x, half)  y = Mul(q, p)", True),
        (f"{GATE}  q = Mul(half, p)  y = Mul(x, q)", True),
        (
            f"{GATE}  q = Mul(x, p)  y = Mul(q, half)".replace("Div(x, root)", "Mul(x, inverse)"),
            True,
        ),
        (f"{GATE}  q = Mul(x, p)  y = Mul(q, half)".replace("root", "inverse"), False),
        (f"{GATE}  q = Mul(x, p)  y = Mul(q, minus)", False),
        (f"{GATE}  q = Mul(x, p)  g = Mul(q, half)  y = Add(g, e)", False),
        (f"{GATE}  y = Mul(p, half)", False),
    ],
)
def test_an_erf_is_kept_only_in_a_gelu(nodes, is_kept):
    model = onnxc.compile(parse(graph(nodes), 17), target_file={"avoid": ["lone-erf"]}).model
    assert ("Erf" in operators(model)) == is_kept


def test_each_sequence_of_a_batch_gets_its_own_layer():
    text = """(float[4,3,2] x, float[2,6,2] w, float[2,6,2] r, int32[3] n, float[2,3,2] h)
        => (float[4,2,3,2] y, float[2,3,2] z) {
        y, z = GRU<hidden_size=2, direction="bidirectional">(x, w, r, "", n, h) }"""
    feed = {"x": noise(4, 3, 2), "w": noise(2, 6, 2), "r": noise(2, 6, 2), "h": noise(2, 3, 2)}
    options = {"target_file": {"avoid": ["several-sequences"]}, "rtol": 1e-4, "atol": 1e-6}
    rule = "recurrence.one_sequence_at_a_time"
    result = check(text, feed | {"n": [4, 1, 3]}, targets=[17], rule=rule, **options)
    assert operators(result.model).count("GRU") == 3


MORE = """float root = {1.4142135}, float one = {1}, float half = {0.5}, float two = {2},
    float[3] row = {1,2,3}, float[3,1] column = {1,2,3}, float[3,3] w = {1,2,3,4,5,6,7,8,9},
    float[1,1,1] kernel = {3}, float[1] scale = {2}"""
NORMED = """m = ReduceMean<axes=[2]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[2]>(p)
    a = Add(v, half)  s = Sqrt(a)  n = Div(d, s)"""


def copies(feature, nodes, outputs="float[?,?,?] y"):
    text = f"(float[1,3,3] x, float[1,3,3] z, float[1,1,3] u) => ({outputs}) <{MORE}> {{{nodes}}}"
    feed = {"x": noise(1, 3, 3), "z": noise(1, 3, 3) + 1, "u": noise(1, 1, 3)}
    options = {"target_file": {"avoid": [feature]}, "rtol": 1e-5, "atol": 1e-6}
    return operators(check(text, feed, opset=17, targets=[17], **options).model).count("Identity")


@pytest.mark.parametrize(
    ("start", "block", "near_miss"),
    [
        (GATE, "q = Mul(x, p)  y = Mul(q, half)", "q = Mul(z, p)  y = Mul(q, half)"),
        (GATE, "q = Mul(x, half)  y = Mul(q, p)", "q = Mul(x, p)  y = Mul(q, z)"),
        (GATE, "y = Mul(x, p)", "q = Mul(half, p)  y = Mul(x, q)"),
        ("g = HardSigmoid(x)", "y = Mul(g, x)", "y = Mul(z, g)"),
        ("m = MatMul(x, w)", "y = Add(row, m)", "y = Add(m, column)"),
        ("m = MatMul(x, w)", "y = Add(m, z)", "y = Add(m, one)"),
        (NORMED, "g = Mul(n, row)  y = Add(g, row)", "g = Mul(n, z)  y = Add(g, row)"),
        ("e = Exp(x)", "y = Add(e, two)", "a = Add(two, e)  y = Log(a)"),
    ],
)
def test_only_a_near_miss_is_kept_apart(start, block, near_miss):
    assert copies("near-misses", f"{start}  {block}") == 0
    assert copies("near-misses", f"{start}  {near_miss}") == 1


def test_a_block_is_not_fused_if_a_part_of_it_is_an_output():
    nodes = "m = MatMul(x, w)  y = Add(m, row)"
    assert copies("near-misses", nodes, "float[?,?,?] y, float[?,?,?] m") == 1


@pytest.mark.parametrize(
    ("feature", "nodes", "count"),
    [
        ("broadcast-residuals", "n = Neg(u)  y = Add(c, n)", 0),
        ("broadcast-residuals", "y = Add(c, column)", 0),
        ("broadcast-residuals", "n = Neg(x)  s = Mul(half, c)  y = Add(n, s)", 1),
        ("norms-after-layers", "r = Relu(c)  y = InstanceNormalization(r, scale, scale)", 1),
        ("norms-after-layers", "y = InstanceNormalization(u, scale, scale)", 0),
    ],
)
def test_a_copy_follows_a_convolution_only_where_it_is_needed(feature, nodes, count):
    assert copies(feature, f"c = Conv(u, kernel)  {nodes}") == count


@pytest.mark.parametrize(
    ("tokens", "last", "count"), [(2, "MatMul(n, n)", 1), (3, "MatMul(w, n)", 0), (2, "Abs(n)", 0)]
)
def test_as_many_heads_as_tokens_are_swapped_with_a_fifth_axis(tokens, last, count):
    text = f"""(float[1,{tokens},2,2] x, float[1,3] w) => (float[?,?,?,?] y) {{
        t = Transpose<perm=[0,2,1,3]>(x)  n = Exp(t)  y = {last} }}"""
    options = {"target_file": {"avoid": ["square-heads"]}, "simplify": True, "rtol": 1e-5}
    result = check(text, {"x": noise(1, tokens, 2, 2), "w": noise(1, 3)}, targets=[17], **options)
    orders = [each.ints for node in result.model.graph.node for each in node.attribute]
    assert orders.count([0, 1, 3, 2, 4]) == count


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_a_recurrent_layer_that_only_runs_forwards_and_has_one_output(direction):
    n = 1 + (direction == "bidirectional")
    text = f"""(float[4,3,2] x, float[{n},6,2] w, float[{n},6,2] r, float[{n},3,2] h)
        => (float[4,{n},3,2] y, float[{n},3,2] z) {{
        y, z = GRU<hidden_size=2, direction="{direction}">(x, w, r, "", "", h) }}"""
    feed = {"x": noise(4, 3, 2), "w": noise(n, 6, 2), "r": noise(n, 6, 2), "h": noise(n, 3, 2)}
    table = {"operators": {"GRU": {"absent": ["Y_h"], "attributes": {"direction": "forward"}}}}
    options = {"target_file": table, "rtol": 1e-4, "atol": 1e-6}
    result = check(text, feed, targets=[17], rule="recurrence.only_forwards", **options)
    assert operators(result.model).count("GRU") == n


def test_an_unused_input_is_copied_where_there_is_no_shape():
    table = {"no_unused_inputs": True, "without": ["Shape"]}
    source = parse("(float[2] x, float[2] z) => (float[2] y) { y = Neg(x) }", 17)
    assert operators(onnxc.compile(source, target_file=table).model) == ["Identity", "Neg"]


def test_a_size_does_not_wrap():
    text = "(float[N,2] x) => (int32[2] y) { s = Shape(x)  y = Cast<to=6>(s) }"
    check(text, {"x": noise(3, 2)}, targets=[17], target_file={"avoid": ["wrapping"]})


def test_no_scalar_is_made_where_a_reshape_cannot_give_one():
    text = """(float[1] x, float[2,2] z) => (float[2,2] y) {
        s = Squeeze(x)  e = Exp(s)  y = Mul(e, z) }"""
    sections = {"Reshape": {"ranks": {"reshaped": {"min": 1}}}, "Mul": {"avoid": ["low-rank"]}}
    table = {"without": ["Squeeze", "Unsqueeze"], "avoid": ["scalars"], "operators": sections}
    options = {"target_file": table, "rule": "ranks.from_before_the_scalar", "rtol": 1e-6}
    check(text, {"x": [2], "z": noise(2, 2)}, targets=[17], **options)


@pytest.mark.parametrize(("rows", "is_kept"), [(5, True), (1, False)])
def test_pytorch_has_plain_half_pixels_unless_only_one_is_left(rows, is_kept):
    text = f"""(float[1,1,3,4] x) => (float[1,1,{rows},7] y) <int64[4] n = {{1,1,{rows},7}}> {{
        y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">
        (x, "", "", n) }}"""
    limit = {"attributes": {"coordinate_transformation_mode": "half_pixel"}}
    options = {"target_file": {"operators": {"Resize": limit}}, "rtol": 1e-5, "atol": 1e-6}
    result = check(text, {"x": noise(1, 1, 3, 4)}, targets=[17], **options)
    assert ("Resize" in operators(result.model)) == is_kept


def test_an_exponent_is_raised_only_to_where_its_result_is_zero():
    text, table = "(float[5] x) => (float[5] y) { y = Exp(x) }", {"avoid": ["underflows"]}
    feed = {"x": [1, -80, -1000, float("-inf"), float("nan")]}
    check(text, feed, targets=[17], rule="values.raised_to_where_it_vanishes", target_file=table)


@pytest.mark.parametrize(("queries", "copies"), [("q", 1), ("x", 0)])
def test_attention_is_parted_only_if_a_factor_is_constant(queries, copies):
    text = f"""(float[1,2,2,2] x) => (float[1,2,2,2] y) <float[1,2,2,2] q = {{1,2,3,5,-1,0,2,4}}>
        {{ m = MatMul({queries}, x)  s = Softmax(m)  y = MatMul(s, x) }}"""
    target = {"avoid": ["constant-attention"]}
    result = check(text, {"x": noise(1, 2, 2, 2)}, targets=[17], target_file=target)
    assert operators(result.model).count("Max") == copies


def test_only_an_output_of_int64_gets_a_copy():
    text = "(int64[2,2] x) => (int64[2,2] y) { t = Transpose(x)  a = Abs(t)  y = Transpose(a) }"
    target = {"operators": {"Transpose": {"avoid": ["int64-outputs"]}}}
    result = check(text, {"x": [[2**62 + 1, -3], [0, 1]]}, targets=[17], target_file=target)
    assert operators(result.model) == ["Transpose", "Abs", "Transpose", "Max"]
