"""What the tables of OpenCV, OpenVINO and tract make of quantized units."""

import numpy as np
import onnx
import pytest

import onnxc
from harness import check, codes, noise, operators, parse

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = """<float s = {0.0517}, int8 z = {-3}, float t = {0.0831}, int32[2] c = {300, -200},
    float[2] ks = {0.0113, 0.0171}, int8[2] kz = {0, 0}, int8[2,2,1,1] k = {127, 120, -90, 25},
    int8[2,2,1,1] low = {64, 64, -64, 5}, int8[2,1,1,1] own = {127, -127},
    int8[2,2] m = {127, 120, -90, 25}, float[2] row = {0.5, -1}, float[2,1] column = {0.5, -1},
    float[2] huge = {1e9, 0}>"""


def pair(name, source, scale="s"):
    return f"{name}_q = {Q}({source}, {scale}, z)  {name} = {DQ}({name}_q, {scale}, z) "


def unit(body, runtime, shape=(2, 2), rule=None):
    """The body reads `a` and gives `h`, which lie between pairs."""
    port = f"float[{','.join(map(str, shape))}]"
    text = (
        f"({port} x) => ({port} y) {CONSTANTS} {{ {pair('a', 'x')} {body} {pair('y', 'h', 't')} }}"
    )
    options = {"opset": 17, "targets": [17], "atol": 1e-5, "rule": rule}
    return check(text, {"x": noise(*shape)}, runtime=runtime, **options)


def stored_types(model):
    """Those of the weights that are quantized."""
    known = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    read = (known.get(node.input[0]) for node in model.graph.node if node.op_type == DQ)
    return [each.dtype for each in read if each is not None]


@pytest.mark.parametrize(
    ("weight", "group", "dtype"), [("k", 1, np.uint8), ("low", 1, np.int8), ("own", 2, np.int8)]
)
def test_only_weights_whose_sums_may_saturate_become_unsigned(weight, group, dtype):
    body = f"w = {DQ}<axis = 0>({weight}, ks, kz)  h = Conv<group = {group}>(a, w)"
    result = unit(body, "openvino", (1, 2, 3, 3))
    assert stored_types(result.model) == [dtype]
    assert ("unsigned-weights" in codes(result, "advice")) == (dtype is np.uint8)


@pytest.mark.parametrize(
    ("layer", "summed"), [("MatMul(a, w)", 0), ("MatMul(w, a)", 1), ("Gemm<transB = 1>(a, w)", 1)]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_scales_along_the_summed_axis_become_part_of_float_weights(layer, summed, axis):
    result = unit(f"w = {DQ}<axis = {axis}>(m, ks, kz)  h = {layer}", "openvino")
    assert len(stored_types(result.model)) == (axis != summed)


WEIGHT = f"w = {DQ}<axis = 1>(m, ks, kz) "


@pytest.mark.parametrize(
    ("body", "is_usual"),
    [
        (pair("b", "x", "t") + "h = Mul(a, b)", True),
        (pair("b", "x", "t") + "d = Sub(a, b)  h = Relu(d)", False),
        (WEIGHT + "h = Add(a, w)", False),
        ("h = Sigmoid(a)", False),
        (WEIGHT + f"b = {DQ}(c, s)  h = Gemm(a, w, b)", True),
        (WEIGHT + "h = Gemm(a, w, column)", False),
        (WEIGHT + "h = Gemm(a, w, huge)", False),
        (WEIGHT + "p = MatMul(a, w)  h = Add(p, row)", True),
        (WEIGHT + "p = MatMul(a, w)  h = Div(row, p)", False),
    ],
)
def test_only_units_that_opencv_fuses_wrongly_are_parted(body, is_usual):
    result = unit(body, "opencv-5.1", rule=None if is_usual else "units.apart_from_its_levels")
    assert ("Identity" not in operators(result.model)) == is_usual
    assert np.int32 not in stored_types(result.model)


@pytest.mark.parametrize(("between", "count"), [("Identity", 0), ("Tanh", 1)])
def test_a_pool_on_opencv_is_between_pairs_or_behind_a_constant(between, count):
    text = f"""(float[1,2,4,4] x) => (float[1,2,3,3] y) {CONSTANTS} {{ {pair("a", "x")}
        h = {between}(a)  y = MaxPool<kernel_shape = [2, 2]>(h) }}"""
    result = check(text, {"x": noise(1, 2, 4, 4)}, opset=17, targets=[17], runtime="opencv-5.1")
    assert operators(result.model).count("Mul") == count


EARLY = """(float[1,2,3,3] x) => (float[1,2,3,3] y) <uint8[2,2,1,1] k = {218, 88, 153, 198},
    uint8 kz = {120}, float ks = {0.75}, float[2] b = {0.3, -2}, int64[4] along = {1, -1, 1, 1}> {
    q, s, z = DynamicQuantizeLinear(x)  one = Mul(s, ks)  d = Div(b, one)  f = Floor(d)
    i = Cast<to = 6>(f)  r = Reshape(i, along)  c = ConvInteger(q, k, z, kz)  t = Add(c, r)
    h = Cast<to = 1>(t)  other = Mul(s, ks)  y = Mul(h, other) }"""


@pytest.mark.parametrize("runtime", ["ncnn", "opencv-4.10"])
def test_a_bias_that_is_floored_in_each_run_needs_no_integers(runtime):
    options = {"opset": 13, "targets": [17], "atol": 2e-4, "runtime": runtime}
    assert "Conv" in operators(check(EARLY, {"x": noise(1, 2, 3, 3)}, **options).model)


def test_such_a_bias_is_a_constant_once_dequantized():
    assert operators(onnxc.compile(parse(EARLY, 13), dequantize=True).model) == ["Conv", "Add"]


@pytest.mark.parametrize(("weight", "stored"), [("k", []), ("low", [np.int8])])
def test_a_transposed_layer_on_openvino_has_no_zero_point(weight, stored):
    body = f"w = {DQ}<axis = 1>({weight}, ks, kz)  h = ConvTranspose(a, w)"
    assert stored_types(unit(body, "openvino", (1, 2, 3, 3)).model) == stored


@pytest.mark.parametrize(("axis", "is_packed"), [(0, True), (1, False)])
def test_a_table_on_openvino_has_scales_only_for_its_rows(axis, is_packed):
    body = f"w = {DQ}<axis = {axis}>(m, ks, kz)  y = Gather(w, i)"
    text = f"(int64[3] i) => (float[3,2] y) {CONSTANTS} {{ {body} }}"
    model = check(text, {"i": [1, 0, 1]}, targets=[21], runtime="openvino", atol=1e-6).model
    assert (DQ in operators(model)) == is_packed


@pytest.mark.parametrize(
    ("body", "shape", "result", "is_apart"),
    [
        ("y = GlobalAveragePool(a)", "2,2,3", "2,2,1", True),
        ("n = Mul(t, a)  y = ReduceMean<axes = [1]>(n)", "2,2,3", "2,1,3", True),
        ("y = GlobalAveragePool(a)", "2,2,3,3", "2,2,1,1", False),
        ("n = Tanh(a)  y = GlobalAveragePool(n)", "2,2,3", "2,2,1", False),
        ("p = Constant<value_ints = [1, 0, 0, 0]>()  y = Pad(a, p)", "1,3", "2,3", True),
        ("p = Constant<value_ints = [1, 0, 0, 0]>()  y = Pad(a, p, t)", "2,3", "3,3", True),
        ("p = Constant<value_ints = [1, 0, 0, 0]>()  y = Pad(a, p)", "2,3", "3,3", False),
    ],
    ids=range(7),
)
def test_openvino_sums_and_pads_only_those_levels_that_it_can(body, shape, result, is_apart):
    text = f"(float[{shape}] x) => (float[{result}] y) {CONSTANTS} {{ {pair('a', 'x')} {body} }}"
    feed = {"x": noise(*map(int, shape.split(",")))}
    model = check(text, feed, opset=17, targets=[17], runtime="openvino", atol=1e-6).model
    assert ("Max" in operators(model)) == is_apart


def test_tract_learns_the_type_of_levels_from_a_zero_point():
    body = f"q = {Q}<output_dtype = 3>(x, s)  y = {DQ}(q, s)"
    text = f"(float[4] x) => (float[4] y) {CONSTANTS} {{ {body} }}"
    model = check(text, {"x": noise(4)}, targets=[21], runtime="tract").model
    assert [len(node.input) for node in model.graph.node if node.op_type == Q] == [3]


@pytest.mark.parametrize(("zero", "stored"), [(0, []), (1, [np.uint8])])
def test_unsigned_filters_on_openvino_need_a_zero_point(zero, stored):
    levels = "u = Constant<value = uint8[2,2,1,1] {9, 3, 0, 7}>() "
    body = f"{levels} uz = Constant<value = uint8 {{{zero}}}>()  w = {DQ}(u, s, uz)  h = Conv(a, w)"
    assert stored_types(unit(body, "openvino", (1, 2, 3, 3)).model) == stored


def test_tract_does_not_go_straight_from_unsigned_levels_to_signed_ones():
    body = f"u = Constant<value = uint8[3] {{0, 7, 255}}>()  g = Gather(u, i)  d = {DQ}(g, s) "
    text = f"(int64[2] i) => (float[2] y) {CONSTANTS} {{ {body} {pair('y', 'd', 't')} }}"
    model = check(text, {"i": [2, 1]}, targets=[21], runtime="tract").model
    assert f"{DQ} Max {Q}" in " ".join(operators(model))


@pytest.mark.parametrize("body", ["h = Relu(a)", 'r = Relu(a)  h = Clip(r, "", t)'])
def test_clamps_between_roundings_in_floats_are_kept_apart_on_litert(body):
    assert "Max Div" in " ".join(operators(unit(body, "litert").model))


def test_a_norm_with_as_many_channels_as_columns_is_spelled_out_on_litert():
    body = "h = BatchNormalization(a, row, row, row, ks)"
    for width, is_kept in ((2, False), (3, True)):
        model = unit(body, "litert", (1, 2, 3, width)).model
        assert ("BatchNormalization" in operators(model)) == is_kept


def test_ncnn_gets_no_gemm_with_a_factor():
    model = unit(f"w = {DQ}(m, s)  h = Gemm<alpha = 0.5>(a, w)", "ncnn").model
    assert {
        each.f for node in model.graph.node for each in node.attribute if each.name == "alpha"
    } <= {1}
