"""Uses of quantized values that the usual exporters seldom write."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxc
from harness import check, needs_current_kernels, nodes, noise, operators, parse, run_reference

# ruff: noqa: E501

CONSTANTS = """<float s = {0.0517}, uint8 z = {128}, int8 o = {0}, uint8 low = {0}, float t = {0.0831},
    uint8[4,2] m = {218, 88, 153, 198, 3, 250, 77, 128}, uint8[2,2,1] k = {218, 88, 153, 198},
    float[2] ks = {0.0113, 0.0171}, uint8[2] kz = {128, 120}, uint16 wide = {300},
    uint8[2] same = {128, 128}, int8 bottom = {-128}, float twice = {0.1034}, int64[6] pads = {0, 0, 1, 0, 0, 1}>"""
X = {"x": noise(1, 2, 4)}


def model(body, ports="(float[1,2,4] x) => (float[A,B,C] y)"):
    return f"{ports} {CONSTANTS} {{ {body} }}"


def pair(name, source, grid="s, z"):
    return (
        f"{name}_q = QuantizeLinear({source}, {grid})  {name} = DequantizeLinear({name}_q, {grid}) "
    )


def wanting(**section):
    return {"target_file": {"quantization": section}, "targets": [21], "atol": 1e-5}


@pytest.mark.parametrize("between", ["Transpose<perm = [0,1,2]>", "Identity"])
def test_a_relu_that_was_dropped_after_a_move_comes_back(between):
    text = model(f"{pair('a', 'x')} b = {between}(a) {pair('y', 'b', 't, low')}")
    check(text, X, want=[[X["x"].clip(0)]], targets=[21], atol=1e-6, dequantize=True)


@pytest.mark.parametrize(
    "body",
    [
        f"{pair('a', 'x')} w = DequantizeLinear(m, s, z)  b = MatMul(a, w) {pair('y', 'b', 't, o')}",
        f"{pair('a', 'x', 's, o')} w = DequantizeLinear(m, s, z)  b = MatMul(a, w) {pair('y', 'b', 't, o')}",
        f"{pair('a', 'x')} w = DequantizeLinear<axis = 0>(k, ks, kz)  b = Conv(a, w) {pair('y', 'b')}",
    ],
)
def test_no_operator_is_written_that_has_no_kernel(body):
    result = check(model(body), X, **wanting(forms=["operators", "pairs"]))
    assert not {"QLinearConv", "QLinearMatMul"} & set(operators(result.model))


def test_a_relu_that_was_dropped_between_two_pairs_comes_back():
    text = model(pair("a", "x") + pair("y", "a", "t, low"))
    check(text, X, want=[[X["x"].clip(0)]], targets=[21], atol=1e-6, dequantize=True)


def test_levels_at_the_ports_keep_a_type_that_the_target_lacks():
    body = "a = DequantizeLinear(x, s, z)  w = DequantizeLinear(m, s, z)  b = MatMul(a, w)  y = QuantizeLinear(b, t, z)"
    text, x = model(body, "(uint8[8,4] x) => (uint8[8,2] y)"), 128 + 9 * noise(8, 4)
    written = check(text, {"x": x}, **wanting(activations=["int8"])).model
    types = {each.name: each.data_type for each in written.graph.initializer}
    zeros = [types[n.input[2]] for n in written.graph.node if n.op_type == "QuantizeLinear"]
    assert zeros == [onnx.TensorProto.INT8] * 2


def test_a_layer_after_pairs_that_the_opset_lacks_gets_float_weights():
    body = f"{pair('a', 'x', 's, wide')} w = DequantizeLinear(m, s, z)  y = MatMul(a, w)"
    result = check(model(body), X, **wanting(forms=["pairs"]) | {"targets": [13]})
    assert operators(result.model) == ["Div", "Clip", "Round", "Mul", "MatMul"]


def test_what_cannot_be_fitted_exactly_may_run_in_floats():
    text = model(pair("a", "x") + pair("y", "a", "t, wide"))
    result = check(text, X, **wanting(symmetric=["activations"], otherwise="floats"))
    assert operators(result.model).count("QuantizeLinear") == 1
    assert "no exact change fits it" in str(result.diagnostics)


def test_readers_stay_apart_in_halves():
    text = model(f"{pair('a', 'x')} b = Sigmoid(a)  y = Add(a, b)")
    result = check(text, X, **wanting(forms=["pairs"]) | {"atol": 1e-2}, float16=True)
    dequantizers = [n for n in result.model.graph.node if n.op_type == "DequantizeLinear"]
    reads = [name for node in result.model.graph.node for name in node.input]
    assert all(reads.count(each.output[0]) == 1 for each in dequantizers)


def test_a_barrier_on_levels_of_16_bits_runs():
    text = model("y = QuantizeLinear(x, s, wide)", "(float[1,2,4] x) => (uint16[1,2,4] y)")
    check(text, X, targets=[21], target_file={"output_barriers": True})


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        ("QLinearAveragePool<kernel_shape = [1]>(q, s, z, s, bottom)", lambda x: x),
        ("QLinearAveragePool<kernel_shape = [4]>(q, s, z, s, bottom)", lambda x: x.mean(2, keepdims=True)),
        ("QLinearAdd(q, s, z, q, s, z, twice, bottom)", lambda x: 2 * x),
    ],
)  # fmt: skip
def test_operators_that_keep_their_ties_lose_their_rounding_but_not_their_relu(fused, plain):
    scale = "twice" if "Add" in fused else "s"
    body = f"q = QuantizeLinear(x, s, z)  p = com.microsoft.{fused}  y = DequantizeLinear(p, {scale}, bottom)"
    text = model(body.replace(" z", " o"))
    check(text, X, want=[[plain(X["x"]).clip(0)]], targets=[21], atol=1e-6, dequantize=True)


def test_padding_by_the_edge_ignores_its_value():
    body = 'q = QuantizeLinear(x, s, z)  p = Pad<mode = "edge">(q, pads, z)  y = DequantizeLinear(p, s, z)'
    assert "QuantizeLinear" not in operators(check(model(body), X, **wanting(forms=[])).model)


@needs_current_kernels
def test_a_table_of_4_bits_is_not_widened_to_bytes_that_would_count_as_packed():
    source = parse("""(int64[2] i) => (float[2,16] y) <float[3,1] s = {0.5, 2, 3}>
    { y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, i, s) }""")
    levels = (np.arange(48).reshape(3, 16) % 15).astype(ml_dtypes.uint4)
    source.graph.initializer.append(onnx.numpy_helper.from_array(levels, "table"))
    check(source, {"i": [2, 0]}, targets=[19], runtime="onnxruntime-1.24.4")


PRODUCT = f"{pair('a', 'x', 's, o')} m2 = Transpose<perm = [0,1,2]>(a)  w = DequantizeLinear(m, s, z)  b = MatMul(m2, w) {pair('y', 'b', 't, o')}"


@pytest.mark.parametrize("limit", [{"required": ["axis"]}, {"absent": ["y_zero_point"]}])
def test_a_quantizer_may_have_to_be_spelled_otherwise(limit):
    table = {"operators": {"QuantizeLinear": limit}, "quantization": {"forms": ["pairs"]}}
    check(model(PRODUCT), X, **wanting() | {"target_file": table})


def test_layers_in_integers_are_not_halved():
    result = check(model(PRODUCT), X, **wanting(forms=["pairs"]), float16=True)
    assert "Cast" not in operators(result.model)


@needs_current_kernels
def test_weights_of_2_bits_follow_the_convention():
    text = """(float[2,16] x) => (float[2,1] y) <uint8[1,1,4] w = {27, 228, 99, 180}, float[1,1] s = {0.5}>
    { y = com.microsoft.MatMulNBits<K = 16, N = 1, bits = 2, block_size = 16>(x, w, s) }"""
    result = check(text, {"x": noise(2, 16)}, **wanting(forms=["pairs"]), without="com.microsoft")
    assert operators(result.model) == ["MatMul"]


def test_stages_take_the_shape_of_a_scale_that_has_got_an_axis():
    text = "(float[2] x, float s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    module = onnxc.lift(parse(text))
    options = {"target_file": {"no_scalar_inputs": True}, "input_shapes": {"s": ()}}
    onnxc.run_pass(module, "scalar-inputs", **options)
    onnxc.run_pass(module, "opset-downgrade", **options)
    assert module.graph.inputs[1].shape == (1,)


def test_a_list_of_equal_zero_points_becomes_one_for_conv_integer():
    body = "q = QuantizeLinear(x, s, z)  p = QLinearConv(q, s, z, k, ks, same, t, z)  y = DequantizeLinear(p, t, z)"
    result = check(model(body), X, targets=[21], without="QLinearConv")
    assert "ConvInteger" in operators(result.model)


def test_a_tie_goes_to_the_even_level_on_a_target_in_halves_without_round():
    text = model(pair("y", "x", "half, z"), "(float[600] x) => (float[600] y)")
    text = text.replace("<float s", "<float half = {0.5}, float s")
    x = np.arange(-300, 300, dtype=np.float32) / 4
    target = {"precision": "float16", "without": ["Round"], "quantization": {"forms": []}}
    result = check(text, {"x": x}, targets=[21], target_file=target)
    assert "Floor" in operators(result.model)


def test_a_slice_at_opset_10_does_not_pass_for_as_long_as_its_operand():
    body = f"""{pair("a", "x")} b = Tanh(a)  {pair("c", "b")} one = Constant<value_ints = [1]>()
        end = Constant<value_ints = [9]>()  d = Slice(c, one, end, one)  e = Sqrt(d)  {pair("f", "e")}
        y = Neg(f)  v = Identity(c)"""
    ports = "(float[1,N,4] x) => (float[?,?,?] y, float[?,?,?] v)"
    result = check(model(body, ports), {"x": abs(noise(1, 3, 4))}, targets=[10], atol=1e-6)
    inferred = onnx.shape_inference.infer_shapes(result.model).graph.value_info
    axes = {
        each.name: each.type.tensor_type.shape.dim[1].dim_param
        for each in inferred
        if each.name in "cde"
    }
    assert axes["c"] == "N" != axes["e"]


@needs_current_kernels
def test_a_formula_writes_no_blocks_where_the_target_has_none():
    text = """(float[21] x) => (float[1] y)
        <uint8[1,1,8] w = {108,172,233,155,0,19,103,34}, float[1,1] s = {0.875}, uint8[1,1] z = {22}>
        { y = com.microsoft.MatMulNBits<K = 21, N = 1, bits = 2, block_size = 32>(x, w, s, z) }"""
    source = parse(text, imports=', "com.microsoft": 1')
    result = check(source, {"x": noise(21)}, without=["com.microsoft"], **wanting(blocks=False))
    assert not any(each.attribute for each in result.model.graph.node)


def test_a_table_of_one_block_is_gathered_as_one_of_one_scale():
    text = """(int64[2,3] i) => (float[2,3,4] y) <uint8[1,4] w = {1, 2, 3, 4}, float[1,1] s = {0.5}>
        { t = DequantizeLinear<block_size = 4>(w, s)  y = Gather(t, i) }"""
    result = check(text, {"i": np.zeros((2, 3), np.int64)}, targets=[21], simplify=True)
    assert operators(result.model)[0] == "Gather"


def test_folding_does_not_saturate_where_this_processor_would():
    text = """(int32[1,1] x) => (int32[1,1] y) <uint8[1,2] a = {255, 255}, int8[2,1] b = {-128, -128}>
        { p = MatMulInteger(a, b)  y = Add(p, x) }"""
    model = onnxc.compile(parse(text), simplify=True).model
    assert run_reference(model, {"x": np.zeros((1, 1), np.int32)})[0] == 2 * 255 * -128


def test_no_pair_follows_a_table_where_the_target_has_none():
    text = model(
        "g = Gather(m, i)  d = DequantizeLinear(g, s, z)  y = Identity(d)",
        "(uint8[1] j) => (float[1,2] y)",
    )
    text = text.replace("{ g =", "{ i = Cast<to = 7>(j)  g =")
    result = check(text, {"j": [2]}, **wanting(forms=[]))
    assert "QuantizeLinear" not in operators(result.model)


def test_a_node_that_an_edit_removes_may_be_kept_in_floats_stage_by_stage():
    module = onnxc.lift(parse(model(pair("a", "x") + "d = Dropout(a) " + pair("y", "d"))))
    for name in ("training-mode", "type-inference"):
        onnxc.run_pass(module, name, inference=True, keep_float="d")
    assert "Dropout" not in str(module)


STATIC_PRODUCT = model(
    "q = QuantizeLinear(x, s, z)  p = MatMulInteger(q, m, z, z)  f = Cast<to = 1>(p)  y = Mul(f, t)"
)


def test_a_product_on_a_fixed_grid_is_no_dynamic_form():
    result = check(STATIC_PRODUCT, X, **wanting(forms=["dynamic"]) | {"atol": 1e-3})
    assert not {"QuantizeLinear", "MatMulInteger"} & set(operators(result.model))


def test_a_product_of_pinned_inputs_is_dequantized_too():
    source = parse(
        STATIC_PRODUCT.replace("(q, m, z, z)", "(q, n, z)").replace(
            "<float s", "<int8[4,1] n = {127, 127, -3, 9}, float s"
        )
    )
    result = onnxc.compile(source, dequantize=True, input_values=X).model
    assert "MatMulInteger" not in operators(result)
    np.testing.assert_allclose(run_reference(result, {})[0], run_reference(source, X)[0], 1e-5)


def test_levels_that_are_moved_before_an_integer_product_are_dequantized():
    body = """q = QuantizeLinear(x, s, z)  r = Transpose<perm = [1,0,2]>(q)
        p = MatMulInteger(r, m, z, z)  f = Cast<to = 1>(p)  y = Mul(f, t)"""
    result = onnxc.compile(parse(model(body)), dequantize=True)
    assert operators(result.model) == ["Transpose", "MatMul"]


def test_the_dynamic_form_is_absorbed_where_onnxruntime_has_no_pairs():
    text = model(
        "q, a, b = DynamicQuantizeLinear(x)  y = com.microsoft.MatMulIntegerToFloat(q, m, a, t, b, z)"
    )
    source = parse(text, 28, ', "com.microsoft": 1')
    result = onnxc.compile(source, target_file={"quantization": {"forms": ["pairs"]}})
    assert "DynamicQuantizeLinear" not in operators(result.model)


def test_a_norm_whose_wide_scale_is_off_centre_leaves_the_integers_on_qnn():
    grid = "s, wide"
    body = f"""{pair("a", "x", grid)} g = DequantizeLinear(h, s)  n = LayerNormalization(a, g)
        {pair("y", "n", grid)}"""
    text = model(body).replace("<float s", "<uint16[4] h = {20, 30, 9, 14}, float s")
    kinds = operators(check(text, X, targets=[21], runtime="qnn", atol=1e-5).model)
    assert kinds[kinds.index("LayerNormalization") - 1] == "Max"


def test_a_product_of_levels_that_arrive_as_wider_integers():
    text = """(int8[N,3,M] x) => (float[N,3,2] y) <float s = {0.0256}, int8 z = {-4},
        int8[3,2] w = {29,-29,37,60,-39,17}, float[2] t = {0.003, 0.007}, int8[2] o = {0,0}> {
        p = QLinearMatMul(x, s, z, w, t, o, s, z)  y = DequantizeLinear(p, s, z) }"""
    options = {"without": "DequantizeLinear", "without_types": ["int8", "uint8"]}
    result = onnxc.compile(source := parse(text), 10, runtime="mnn", **options)
    assert onnxc.check(source, result, inputs={"x": np.int8(noise(2, 3, 3) * 30)})


def test_a_body_that_gives_a_dequantized_value_has_a_dequantizer_of_its_own():
    body = f"""{pair("a", "x")} y = Neg(a)  r = If(c) <
        then_branch = g () => (float[1,2,4] p) {{ {pair("p", "a")} }},
        else_branch = h () => (float[1,2,4] e) {{ e = Abs(x) }}>"""
    text = model(body, "(float[1,2,4] x, bool c) => (float[1,2,4] y, float[1,2,4] r)")
    graph = check(text, X | {"c": True}, **wanting(forms=["pairs"])).model.graph
    read = [name for node in nodes(graph) for name in node.input]
    assert all(read.count(n.output[0]) == 1 for n in graph.node if n.op_type == "DequantizeLinear")


def pooled_and_multiplied(grid):
    body = f"""q = QuantizeLinear(x, s, z)  w = DequantizeLinear(k, s, z)
        p = com.microsoft.QLinearAveragePool<kernel_shape = [2]>(q, s, z, {grid})
        a = DequantizeLinear(p, {grid})  y = Conv(a, w)"""
    return parse(model(body), 21, ', "com.microsoft": 1')


@needs_current_kernels
@pytest.mark.parametrize("grid", ["t, z", "s, z"])
def test_the_layer_after_a_mean_of_levels_stays_in_integers(grid):
    options = wanting(forms=["pairs"]) | {"atol": 1e-4}
    result = check(pooled_and_multiplied(grid), X, without="com.microsoft", **options)
    assert result._session.report().output.integer_share == 1
    assert ("Div" in operators(result.model)) is (grid == "s, z")  # Only then are ties common.


@needs_current_kernels
def test_a_block_with_one_scale_is_restated_at_the_targets_version():
    text = """(float[3,2] x) => (float[3,1] y) <int8[2,1] k = {5, -9}, float[1,1] s = {0.5}> {
        w = DequantizeLinear<axis = 0, block_size = 2>(k, s)  y = MatMul(x, w) }"""
    module = onnxc.lift(parse(text))
    options = {"target_opset": 25, "target_file": {"quantization": {"forms": ["weights"]}}}
    for name in ("type-inference", "opset-downgrade", "quantized-placement"):
        onnxc.run_pass(module, name, **options)
    assert [op.version for op in module.graph.ops if op.kind == "DequantizeLinear"] == [25]


@pytest.mark.parametrize(("saturates", "share"), [(False, 1), (True, 0)])
def test_a_layer_whose_weights_became_unsigned_does_not_count_as_integers(saturates, share):
    text = model(f"{pair('a', 'x')} w = DequantizeLinear(n, s)  y = MatMul(a, w)").replace(
        "<float s", "<int8[4,1] n = {127, 127, -3, 9}, float s"
    )
    result = check(text, X, **wanting(saturates=saturates))
    assert result._session.report().output.integer_share == share


@needs_current_kernels
def test_advice_on_growth_survives_an_input_that_changed_its_type():
    text = """(int8[N,3,H,W] x) => (float[A,B,C,D] y) <float s = {0.025}, int8 z = {-29}> {
        p = com.microsoft.NhwcMaxPool<kernel_shape = [1, 2]>(x)  y = DequantizeLinear(p, s, z) }"""
    source = parse(text, 17, ', "com.microsoft": 1')
    result = onnxc.compile(source, 15, runtime="mnn", without="com.microsoft")
    assert onnxc.check(source, result, inputs={"x": np.int8(noise(2, 3, 3, 2) * 30)})


def test_a_body_inside_a_body_has_a_dequantizer_of_its_own_too():
    inner = f"""{pair("a", "x")} n = Neg(a)  r = If(c) <
        then_branch = g () => (float[1,2,4] p) {{ {pair("p", "a")} }},
        else_branch = h () => (float[1,2,4] e) {{ e = Abs(x) }}>  total = Add(n, r)"""
    body = f"""y = If(c) <then_branch = i () => (float[1,2,4] total) {{ {inner} }},
        else_branch = j () => (float[1,2,4] wave) {{ wave = Sin(x) }}>"""
    text = model(body, "(float[1,2,4] x, bool c) => (float[1,2,4] y)")
    found = list(nodes(check(text, X | {"c": True}, **wanting(forms=["pairs"])).model.graph))
    read = [name for node in found for name in node.input]
    assert all(read.count(n.output[0]) <= 1 for n in found if n.op_type == "DequantizeLinear")
