"""What the tables of QNN and RKNN make of quantized units. Both compute all else in halves."""

import onnx
import pytest

from harness import check, noise, operators

import onnxruntime

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = """<float s = {0.0517}, uint8 z = {110}, float t = {0.0831}, uint8 floor = {0},
    float fine = {0.00071}, uint16 wide = {30000}, float huge = {51700}, float large = {83100},
    int8[2,2,1,1] k = {60, 20, -50, 25}, int8[2,2,1,1] full = {-128, 20, -50, 25},
    int8[2,1,1,1] own = {60, -50}, float[2] ks = {0.0113, 0.0171}, int8[2] kz = {0, 0},
    int8[2] off = {3, -9}, int32[2] c = {300, -200}, float[2,2,1,1] f = {0.5, -1, 0.3, 0.9},
    uint8 top = {255}, float six = {6}, float nought = {0}, int64[6] many = {2, 2, 2, 2, 2, 1},
    int64[4] few = {1, 2, 4, 4}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}>"""
WEIGHT = f"w = {DQ}<axis = 0>(k, ks, kz) "
SWAP = "Transpose<perm = [0, 1, 3, 2]>"
LAYER = WEIGHT + f"b = {DQ}(c, fine)  l = Conv(a, w, b) "


def pair(name, source, grid="s, z"):
    return f"{name}_q = {Q}({source}, {grid})  {name} = {DQ}({name}_q, {grid}) "


def compiled(body, runtime, shape=(1, 2, 4, 4), result=None, gain=1, **options):
    """The body reads `a`, which is `x` after a pair, or `x` itself."""
    x, y = (f"float[{','.join(map(str, each))}]" for each in (shape, result or shape))
    text = f"({x} x) => ({y} y) {CONSTANTS} {{ {'' if '(x' in body else pair('a', 'x')} {body} }}"
    opset = 21 if runtime == "qnn" else 19
    options = {"targets": [opset], "atol": 1e-5 * gain, **options}
    return check(text, {"x": noise(*shape) * gain}, runtime=runtime, **options).model


def outline(model):
    """The operators, with `q` and `d` for the halves of a pair, and without quantized weights."""
    stored = {each.name for each in model.graph.initializer}
    kinds = (n.op_type for n in model.graph.node if n.op_type != DQ or n.input[0] not in stored)
    return " ".join({Q: "q", DQ: "d"}.get(kind, kind) for kind in kinds)


def weights(model):
    """The levels, scales and zero points of those that are quantized."""
    known = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = (node for node in model.graph.node if node.op_type == DQ and node.input[0] in known)
    return [[known[name] for name in node.input] for node in nodes]


@pytest.mark.parametrize(
    ("clamp", "grid", "want"),
    [
        ("Relu(l)", "t, floor", "q d Conv Relu q d"),
        ("Relu(l)", "t, z", "q d Conv q d Relu q d"),
        ("Clip(l, nought, six)", "fine, floor", "q d Conv Clip q d"),
        ("Clip(l, nought, six)", "t, floor", "q d Conv q d Max Clip q d"),
    ],
)
def test_a_layer_is_rounded_before_a_clamp_that_its_grid_does_not_imply(clamp, grid, want):
    model = compiled(f"{LAYER} h = {clamp} {pair('y', 'h', grid)}", "qnn")
    assert outline(model) == want and len(weights(model)) == 2


def test_a_layer_whose_result_is_not_rounded_gets_float_weights():
    model = compiled(LAYER + "y = Tanh(l)", "qnn", rule="units.unpacked")
    assert operators(model) == [Q, DQ, "Conv", "Tanh"]


@pytest.mark.parametrize(
    "layer",
    [
        "h = Conv(a, f)",
        "l = Conv(a, f)  h = Transpose<perm = [0, 1, 3, 2]>(l)",
        f"w = {DQ}<axis = 0>(k, ks, off)  h = Conv(a, w)",
        f"w = {DQ}<axis = 0>(own, ks, kz)  h = ConvTranspose<group = 2>(a, w)",
    ],
)
def test_float_weights_are_kept_out_of_a_unit(layer):
    model = compiled(f"{layer} {pair('y', 'h', 't, z')}", "qnn", rule="units.on_floats")
    assert outline(model).startswith("q d Max Conv") and not weights(model)


@pytest.mark.parametrize(
    ("read", "given", "want"),
    [("s, z", "fine, wide", "q d q d Conv q d"), ("fine, wide", "t, z", "q d Conv q d q d")],
)
def test_a_layer_has_levels_of_one_width(read, given, want):
    body = pair("a", "x", read) + LAYER + pair("y", "l", given)
    model = compiled(body, "qnn", rule="units.between_wider_pairs")
    assert outline(model) == want and len(weights(model)) == 2


def test_equal_levels_on_two_grids_are_stored_twice():
    body = f"m = {DQ}(top, fine, floor)  n = {DQ}(top, s, floor)  g = Add(a, m) "
    model = compiled(body + pair("p", "g") + "h = Mul(p, n) " + pair("y", "h", "t, z"), "qnn")
    assert [each.data_type for each in model.graph.initializer].count(onnx.TensorProto.UINT8) == 4
    read = [node.input[0] for node in model.graph.node if node.op_type == DQ]
    assert len(set(read)) == len(read)


def test_levels_are_read_on_the_grid_that_made_them():
    body = f"q = {Q}(x, s, z)  y = {DQ}(q, t, floor)"
    model = compiled(body, "qnn", rule="absorbing.levels_on_another_grid")
    assert model.graph.node[0].input[1:] == model.graph.node[1].input[1:]


def test_a_pair_on_too_many_axes_is_on_fewer():
    body = f"r = Reshape(x, many)  g = Tanh(r) {pair('p', 'g')}  y = Reshape(p, few)"
    assert "q d" in outline(compiled(body, "qnn"))


@pytest.mark.parametrize("runtime", ["qnn", "rknn"])
def test_a_table_that_feeds_a_layer_stays_quantized(runtime):
    text = f"""(int64[3] i) => (float[3,2] y) <float s = {{0.0117}}, uint8 z = {{110}},
        uint8[4,2] e = {{218, 88, 153, 198, 3, 250, 77, 128}},
        int8[2,2] m = {{60, 20, -50, 25}}, int8 mz = {{1}}> {{
        d = {DQ}(e, s, z)  g = Gather(d, i) {pair("a", "g")}
        w = {DQ}(m, s, mz)  h = MatMul(a, w) {pair("y", "h")} }}"""
    model = check(text, {"i": [3, 0, 1]}, opset=19, targets=[19], runtime=runtime).model
    assert outline(model).endswith("Gather q d MatMul q d") and len(weights(model)) == 2


@pytest.mark.parametrize("runtime", ["qnn", "rknn"])
def test_values_beyond_a_half_need_no_scaling_between_pairs(runtime):
    body = f"e = Sin(x) {pair('p', 'e')} g = {DQ}(top, huge, floor)  u = Mul(p, g) "
    body += pair("v", "u", "large, floor") + "h = Tanh(v) " + pair("y", "h")
    model = compiled(body, runtime, inputs={"x": noise(1, 2, 4, 4).astype("f")})
    assert outline(model) == "Sin q d Mul q d Tanh q d"


@pytest.mark.parametrize(("levels", "zeros"), [("k", [-1, -1]), ("full", [0, -1])])
def test_weights_on_rknn_have_a_zero_point_where_there_is_room(levels, zeros):
    body = f"w = {DQ}<axis = 0>({levels}, ks, kz)  h = Conv(a, w) {pair('y', 'h', 't, z')}"
    ((_, _, found),) = weights(compiled(body, "rknn", rule="units.one_level_lower"))
    assert found.tolist() == zeros


def test_a_missing_zero_point_is_spelled_out():
    body = f"w = {DQ}<axis = 0>(k, ks)  h = Conv(a, w) {pair('y', 'h', 't, z')}"
    model = compiled(body, "rknn")
    assert outline(model) == "q d Conv q d" and [len(each) for each in weights(model)] == [3]


@pytest.mark.parametrize(
    ("body", "want"),
    [
        (f"h = Clip(a, nought, six) {pair('y', 'h')}", "q d Max Clip q d"),
        (f"h = Clip(a, nought, six) {pair('y', 'h', 'fine, floor')}", "q d Clip q d"),
        (f"h = Relu(a) {pair('y', 'h', 's, floor')}", "q d Max Relu q d"),
        (f"h = {SWAP}(a) {pair('y', 'h', 's, floor')}", "q d Max Transpose q d"),
        (f"h = {SWAP}(a) {pair('y', 'h', 't, floor')}", "q d Transpose q d"),
        (f"h = Softmax(a) {pair('y', 'h', 's, top')}", "q d Max Softmax q d"),
        (f"h = Softmax(a) {pair('y', 'h', 's, z')}", "q d Softmax q d"),
    ],
    ids=range(7),
)
def test_what_qnn_would_skip_on_levels_runs_in_floats(body, want):
    assert outline(compiled(body, "qnn")) == want


@pytest.mark.parametrize(("grid", "is_apart"), [("s, z", False), ("t, z", True)])
def test_a_pad_on_qnn_changes_no_grid(grid, is_apart):
    body = f'h = Pad<mode = "reflect">(a, pads) {pair("y", "h", grid)}'
    assert ("Max Pad" in outline(compiled(body, "qnn", result=(1, 2, 6, 6)))) == is_apart


@pytest.mark.parametrize(("grid", "is_apart"), [("s, z", False), ("s, wide", True)])
def test_a_second_factor_on_qnn_keeps_its_16_bits(grid, is_apart):
    factors = pair("a", "x", "s, wide") + "g = Sin(x) " + pair("p", "g", grid)
    model = compiled(f"{factors} h = MatMul(a, p) {pair('y', 'h', 't, wide')}", "qnn")
    assert ("Max" in operators(model)) == is_apart


def test_qnn_gets_no_pad_that_repeats_the_edge():
    model = compiled('y = Pad<mode = "edge">(x, pads)', "qnn", result=(1, 2, 6, 6))
    assert "Pad" not in operators(model)


def test_a_lookup_of_levels_on_qnn_counts_from_the_front():
    text = f"""(int64[3] i) => (float[3,2,1,1] y) {CONSTANTS} {{
        w = {DQ}(k, s)  h = Gather(w, i) {pair("y", "h", "t, z")} }}"""
    rule = "parameters.indices_from_the_front"
    check(text, {"i": [-1, 0, -2]}, targets=[21], runtime="qnn", rule=rule, atol=1e-6)


@pytest.mark.parametrize(("rows", "want"), [("3", "Gemm q d"), ("1,3", "MatMul Max Add q d")])
def test_a_float_layer_before_a_pair_on_qnn_is_no_gemm_between_reshapes(rows, want):
    text = f"""(float[{rows},2] x) => (float[{rows},2] y)
        <float s = {{0.0517}}, uint8 z = {{110}}, float[2,2] w = {{1, -2, 0.5, 3}},
        float[2] b = {{1, 2}}> {{ p = MatMul(x, w)  h = Add(p, b) {pair("y", "h")} }}"""
    feed = {"x": noise(*map(int, rows.split(",")), 2)}
    assert outline(check(text, feed, targets=[21], runtime="qnn", atol=1e-6).model) == want


def test_a_small_depthwise_layer_on_qnn_has_no_strides():
    body = f"w = {DQ}(own, fine)  h = Conv<group = 2, strides = [2, 2]>(a, w) "
    body += pair("y", "h", "fine, z")
    model = compiled(body, "qnn", result=(1, 2, 2, 2), rule="layers.every_window_and_then_some")
    assert outline(model).startswith("q d Conv q d Slice")


@pytest.mark.parametrize(
    ("size", "group", "pad", "kernel"),
    [((16, 18), 1, 0, (8, 9)), ((19, 9), 2, 0, (9, 2)), ((14, 14), 1, 1, (8, 8))],
)
def test_patches_on_rknn_become_channels_and_stay_in_integers(size, group, pad, kernel):
    shape = (4, 2 // group, *kernel)
    levels = ",".join(str(int(each)) for each in (noise(*shape).ravel() * 30).clip(-99, 99))
    counts = ",".join(str((n + 2 * pad) // k) for n, k in zip(size, kernel))
    text = f"""(float[2,2,{size[0]},{size[1]}] x) => (float[2,4,{counts}] y)
        <float s = {{0.0517}}, uint8 z = {{110}}, int8{list(shape)} k = {{{levels}}},
        float[4] ks = {{0.0011, 0.0017, 0.0013, 0.0019}}, float[4] b = {{1, -1, 0.5, 0}}> {{
        {pair("a", "x")} w = {DQ}<axis = 0>(k, ks)
        h = Conv<strides = {list(kernel)}, group = {group}, pads = {[pad] * 4}>(a, w, b)
        {pair("y", "h")} }}"""
    options = {"runtime": "rknn", "rule": "layers.on_whole_patches", "atol": 1e-6}
    model = check(text, {"x": noise(2, 2, *size)}, targets=[19], **options).model
    assert outline(model).endswith("q d Conv q d")
    assert weights(model)[0][0].shape == (4, shape[1] * kernel[0] * kernel[1], 1, 1)


def test_rknn_sees_an_input_through_a_cast():
    text = (
        f"(float16[2,4] x) => (float[2,4] y) {CONSTANTS} {{ h = Cast<to = 1>(x) {pair('y', 'h')} }}"
    )
    model = check(text, {"x": noise(2, 4)}, targets=[19], runtime="rknn", atol=1e-6).model
    assert outline(model) == "Cast Identity q d"


POOL = "h = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>"


@pytest.mark.parametrize(
    ("body", "size", "want"),
    [
        (f"{POOL}(a) {pair('y', 'h')}", 1, "q d AveragePool q d"),
        (f"{POOL}(a) {pair('y', 'h', 'fine, z')}", 1, "q d Max AveragePool Max q d"),
        (f"{POOL}(x) {pair('y', 'h')}", 1, "AveragePool Max q d"),
        (f"h = GlobalAveragePool(a) {pair('y', 'h', 'fine, z')}", 1, "q d ReduceMean q d"),
        ("y = Pad(a, pads, six)", 6, "q d Max Pad"),
        ("y = Pad(a, pads)", 6, "q d Pad q d"),
        (f"h = Sigmoid(a) {pair('y', 'h', 'fine, floor')}", 4, "q d Max Sigmoid q d"),
    ],
    ids=range(7),
)
def test_rknn_cannot_put_a_result_on_a_grid_that_does_not_fit(body, size, want):
    assert outline(compiled(body, "rknn", result=(1, 2, size, size))) == want


@pytest.mark.parametrize("factor", ["Softmax(a)", "Mul(a, n)"])
def test_a_product_of_activations_on_rknn_is_apart_and_in_integers(factor):
    body = f"n = {DQ}(top, fine, floor)  g = {factor} {pair('p', 'g')}  h = MatMul(p, a) "
    model = compiled(body + pair("y", "h", "t, z"), "rknn", rule="units.apart_from_its_factors")
    assert outline(model).startswith("Identity q") and outline(model).endswith("Max q d MatMul q d")


def test_a_guard_against_nan_that_is_decided_does_not_hide_attention_from_rknn():
    body = f"""g = Softmax(a) {pair("p", "g")} n = IsNaN(p)  e = Where(n, nought, p)
        {pair("v", "e")} h = MatMul(v, a) {pair("y", "h", "t, z")}"""
    model = compiled(body, "rknn", (1, 2, 64, 64), atol=0.084, rule="units.apart_from_its_factors")
    assert "Where" not in operators(model)


def test_more_steps_than_a_half_counts_are_only_clipped():
    model = compiled(pair("y", "x", "fine, wide"), "rknn", gain=20, atol=0.00036)
    assert operators(model) == ["Clip"]


DYNAMIC = f"""(float[4,8] x) => (float[4,8] y) {{
    q, s, z = DynamicQuantizeLinear(x)  y = {DQ}(q, s, z) }}"""


@pytest.mark.parametrize("runtime", ["qnn", "rknn"])
@pytest.mark.parametrize("gain", [1, 1e-3, 1e-6, 0])
def test_dynamic_ranges_are_exact_for_whatever_a_half_holds(runtime, gain):
    check(DYNAMIC, {"x": noise(4, 8) * gain + 0.0}, opset=19, targets=[19], runtime=runtime)


def test_what_dynamic_ranges_round_is_proved_to_stay_finite():
    steps = " ".join(
        f"q{n}, s{n}, z{n} = DynamicQuantizeLinear(v{n})  v{n + 1} = {DQ}(q{n}, s{n}, z{n})"
        for n in range(5)
    )
    text = f"(float[4] v0) => (bool[4] y) {{ {steps}  y = IsNaN(v5) }}"
    check(text, {"v0": noise(4)}, targets=[21], runtime="qnn", input_ranges={"v0": (-9, 9)})


def test_a_bias_is_not_floored_to_steps_that_a_half_cannot_count():
    text = """(float[1,1,3,3] x) => (float[1,1,3,3] y) <uint8[1,1,1,1] k = {218}, uint8 kz = {120},
        float ks = {0.001}, float[1,1,1,1] b = {3}> {
        q, s, z = DynamicQuantizeLinear(x)  one = Mul(s, ks)  d = Div(b, one)  f = Floor(d)
        i = Cast<to = 6>(f)  c = ConvInteger(q, k, z, kz)  t = Add(c, i)
        h = Cast<to = 1>(t)  y = Mul(h, one) }"""
    feed = {"x": noise(1, 1, 3, 3).astype("f")}
    result = check(text, feed, opset=13, targets=[13], runtime="qnn", inputs=feed, atol=1e-4)
    assert "Floor" not in operators(result.model)


def test_a_new_product_loads_in_a_model_that_onnxruntime_has_optimized_before():
    text = """(float[1,3,2] x) => (float[3,2] y) <uint8[2,2] m = {218, 88, 153, 198},
        uint8 mz = {120}, float ms = {0.01}, float[2] b = {1, 2},
        int64[2] gemm_input_shape = {3, 2}> {
        q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, m, z, mz)  f = Cast<to = 1>(i)
        one = Mul(s, ms)  p = Mul(f, one)  h = Add(p, b)  y = Reshape(h, gemm_input_shape) }"""
    model = check(text, {"x": noise(1, 3, 2)}, targets=[21], runtime="qnn", atol=1e-5).model
    assert "gemm_input_shape" not in {each.name for each in model.graph.initializer}
    onnxruntime.InferenceSession(model.SerializeToString())
