"""The ports of a padded model, its refusals, and how it works with the other options."""

import numpy as np
import onnx
import pytest

import onnxc
from harness import codes, needs_current_kernels, noise, operators, parse, refusal, run
from onnxc.ir.padding import Padding
from padded_harness import check_padded, with_weights

pytestmark = needs_current_kernels

MEAN = "(float[2,T] x) => (float[2,1] y) <int64[1] a = {1}> { y = ReduceMean(x, a) }"
ATTENTION = """(float[T,16] x) => (float[T,16] y) {
    q = MatMul(x, w)  k = Transpose(x)  s = MatMul(q, k)  p = Softmax(s)
    m = MatMul(p, x)  b = Add(m, c)  y = MatMul(b, w) }"""
CACHE = """(float[T,4] past, float[1,4] x) => (float[1,4] y, float[?,4] now) {
    now = Concat<axis = 0>(past, x)  k = Transpose(now)  s = MatMul(x, k)
    p = Softmax(s)  y = MatMul(p, now) }"""


def attention():
    source = with_weights(ATTENTION, w=[16, 16], c=[16])
    weights = onnx.numpy_helper.from_array(np.float32(noise(16, 16) / 8), "w")
    source.graph.initializer[0].CopyFrom(weights)
    return source


def ports(side):
    return {n.name: [dim.dim_value for dim in n.type.tensor_type.shape.dim] for n in side}


def test_the_length_is_a_new_input_and_a_cache_has_room_for_one_more():
    graph = check_padded(CACHE, T=6).model.graph
    assert ports(graph.input) == {"past": [6, 4], "x": [1, 4], "T": [1]}
    assert ports(graph.output) == {"y": [1, 4], "now": [7, 4]}


def test_an_axis_without_a_name_goes_by_its_place():
    result = onnxc.compile(parse(MEAN.replace("2,T", "2,?")), padded_dims={"x_axis1": 3})
    given = {"x": np.float32([[1, 3, np.nan]] * 2), "x_axis1": np.array([2])}
    assert run(result.model, given)[0].tolist() == [[2], [2]]


def test_outputs_give_their_lengths_on_request():
    text = (
        "(float[1,1,T] x) => (float[1,1,?] y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }"
    )
    model = check_padded(text, options={"pad_outputs": True}, T=9).model
    assert run(model, {"x": np.ones([1, 1, 9], np.float32), "T": np.array([7])})[1].tolist() == [3]


def test_a_model_with_fixed_inputs_is_told_how_to_get_fixed_outputs():
    text = "(float[5] x) => (int64[1,?] y) { y = NonZero(x) }"
    assert "--pad-outputs" in refusal(text, None, runtime="qnn")
    result = onnxc.compile(parse(text), runtime="qnn", pad_outputs=True)
    y, length = run(result.model, {"x": np.float32([0, 2, 0, 0, -1])})
    assert (y[:, :2].tolist(), length.tolist()) == ([[1, 4]], [2])


def test_a_symbolic_axis_is_offered_a_capacity():
    message = refusal("(float[B,T] x) => (float[B,T] y) { y = Relu(x) }", None, runtime="qnn")
    assert "--dim B=1,T=128" in message and "--pad-dim T=128" in message


def test_every_axis_must_be_fixed_or_padded():
    message = refusal(MEAN.replace("[2,", "[B,"), None, padded_dims={"T": 4})
    assert message.endswith("--dim B=1") and "--pad-dim B=8" in message


@pytest.mark.parametrize(
    ("text", "capacities", "message"),
    [
        (MEAN, {"t": 4}, "did you mean 'T'"),
        (MEAN, {"T": 0}, "must be from 1"),
        (MEAN, {"T": 2**40}, "must be from 1"),
        (MEAN.replace("x)", "x, int64 T)", 1), {"T": 4}, "which an input or an output has"),
    ],
)
def test_wrong_options(text, capacities, message):
    with pytest.raises(onnxc.OptionError, match=message):
        onnxc.compile(parse(text), padded_dims=capacities)


def test_each_blocker_is_named_but_not_what_follows_from_it():
    text = """(float[T] x, int64[1] n) => (float[?] y, float[?] z)
        { t = Tile(x, n)  y = Relu(t)  z = com.example.Own(x) }"""
    message = refusal(parse(text, imports=', "com.example": 1'), None, padded_dims={"T": 4})
    assert "Tile-13 't'" in message and "--input-range n:0,128" in message
    assert "com.example.Own" in message and "Relu" not in message


def test_a_promised_range_bounds_a_length_that_comes_at_run_time():
    text = "(float[T] x, int64[1] n) => (float[?] y) { y = Tile(x, n) }"
    options = {"input_ranges": {"n": (0, 3)}}
    model = check_padded(text, given={"n": lambda _: [2]}, options=options, T=4).model
    assert ports(model.graph.output) == {"y": [12], "y_length": [1]}


def test_a_length_that_the_exporter_wrote_in_is_reported():
    text = "(float[2,T] x) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }"
    result = onnxc.compile(parse(text), padded_dims={"T": 8})
    assert "admit 'T' only at 3" in "".join(map(str, result.diagnostics))
    assert "at no length" in refusal(text, None, padded_dims={"T": 2})


def test_no_mask_is_applied_twice():
    """The scores need one, and the values another. The weights are zero there already."""
    assert operators(check_padded(attention(), T=4).model).count("Where") == 2
    for_a_toolchain = check_padded(CACHE, options={"runtime": "openvino"}, T=4).model
    assert operators(for_a_toolchain).count("Where") == 3  # The input, the new step, the scores.


def test_a_promise_does_not_cover_the_rubbish():
    text = "(float[T] x) => (float[1] y) { l = Log(x)  y = ReduceSum(l) }"
    given = {"x": lambda size: np.arange(1, size + 1)}
    check_padded(text, given=given, options={"target_opset": 8, "assume_finite": True}, T=4)


@pytest.mark.parametrize("options", [{"without_types": "int64"}, {"runtime": "qnn"}])
def test_lengths_fit_narrower_integers(options):
    text = (
        "(int64[2,T] x) => (int64[1] y) <int64[1] s = {-1}> { f = Reshape(x, s)  y = ReduceMax(f) }"
    )
    result = onnxc.compile(source := parse(text), padded_dims={"T": 5}, **options)
    assert onnxc.check(source, result, inputs={"x": [[-4, -9], [-3, -7]]})


def test_a_quantized_tensor_stays_on_its_grid():
    text = """(float[1,2,T] x) => (float[1,2,T] y) <float s = {0.05}, uint8 z = {100}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        y = Conv<pads = [1, 1]>(d, w) }"""
    assert operators(check_padded(with_weights(text, w=[2, 2, 3]), T=4).model)[-4:] == [
        *("Where", "QuantizeLinear", "DequantizeLinear", "Conv")
    ]


@pytest.mark.parametrize("inputs", [None, {"x": noise(2, 3)}])
def test_the_check_tries_several_lengths_with_rubbish_behind(inputs):
    result, seen = onnxc.compile(source := parse(MEAN), padded_dims={"T": 8}), []

    def runner(path, feed):
        seen.append(feed)
        return run(path, feed)

    assert onnxc.check(source, result, inputs=inputs, check_with=runner)
    assert len({feed["T"].item() for feed in seen}) >= 3
    assert any(np.isnan(feed["x"]).any() for feed in seen)


def test_the_check_finds_a_model_that_reads_its_padding():
    model = onnxc.compile(source := parse(MEAN), padded_dims={"T": 8}).model
    assert onnxc.check(source, model)
    mask = next(node for node in model.graph.node if node.op_type == "Where")
    mask.input[1] = mask.input[2]
    assert onnxc.check(source, model).status == "mismatch"


def test_the_check_finds_a_wrong_count():
    source = parse("(float[T] x) => (int64[1,?] y) { r = Relu(x)  y = NonZero(r) }")
    result = onnxc.compile(source, padded_dims={"T": 8})
    assert onnxc.check(source, result)

    def one_more(path, feed):
        y, length = run(path, feed)
        return [y, length + 1]

    assert onnxc.check(source, result, check_with=one_more).status == "mismatch"


def test_a_sample_must_fit_the_capacity():
    result = onnxc.compile(source := parse(MEAN), padded_dims={"T": 2})
    with pytest.raises(onnxc.OptionError, match=r"has room for \[2, 2\]"):
        onnxc.check(source, result, inputs={"x": noise(2, 3)})


def test_a_fit_works_round_what_the_padding_needs():
    def without_greater(path, feed):
        if "Greater" in operators(onnx.load(path)):
            raise RuntimeError("no Greater here")
        return run(path, feed)

    fitted = onnxc.fit(parse(MEAN), without_greater, padded_dims={"T": 8})
    assert fitted.check and Padding.of(fitted.result.model).lengths == ["T"]


def test_quantization_sees_only_the_real_elements():
    """Behind them the zeros would give the bias, which is far from all that is real."""
    samples = [{"x": np.float32(noise(3 + n % 4, 16, n + 1)[..., 0] + 3)} for n in range(16)]
    options = {"quantize": "int8", "inputs": samples, "min_snr": "none", "runtime": "openvino"}

    def measured(capacity):
        result = onnxc.compile(attention(), padded_dims={"T": capacity}, **options)
        assert "quantized" in codes(result)
        weights = map(onnx.numpy_helper.to_array, result.model.graph.initializer)
        scales = sorted(each.item() for each in weights if each.dtype.kind == "f" and not each.ndim)
        return [*scales, result.quantization.outputs[0].snr]

    assert measured(60) == pytest.approx(measured(6), rel=1e-3)


def test_the_check_reads_a_padded_table_of_scores():
    text = """(float[N,2] x) => (seq(map(int64, float)) y)
        { p = Softmax(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 5]>(p) }"""
    result = onnxc.compile(source := parse(text), padded_dims={"N": 4}, without="ZipMap")
    assert onnxc.check(source, result)


@pytest.mark.parametrize(
    "node",
    ["SkipSimplifiedLayerNormalization(x, s, g)", 'FusedConv<activation = "Relu">(x, w, c, s)'],
)
def test_a_fused_operator_is_not_kept_if_an_operand_fits_only_one_length(node):
    text = f"""(float[T,1,2] x) => (float[T,1,2] y) <float[1,1,2] s = {{1, -3}},
        float[2] g = {{2, 1}}, float[1,1,1] w = {{3}}, float[1] c = {{1}}>
        {{ y = com.microsoft.{node} }}"""
    source = parse(text, 17, ', "com.microsoft": 1')
    result = onnxc.compile(source, padded_dims={"T": 3})
    assert not {"FusedConv", "SkipSimplifiedLayerNormalization"} & set(operators(result.model))
    assert onnxc.check(source, result, inputs={"x": [[[0.5, 2]]]})
