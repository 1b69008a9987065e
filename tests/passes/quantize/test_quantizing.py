"""`--quantize`, from a float model and samples to a model that keeps its budget."""

import json
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import onnxc
from harness import assert_legal, needs_current_kernels, nodes, operators, refusal, run
from networks import Network, decibels, info, results, samples, snr
from onnxc.cli import main

pytestmark = needs_current_kernels
IMAGES, TOKENS = samples(1, 8, 6, 6), samples(1, 8, 64)
EVERYWHERE = {"forms": ["pairs"], "placement": "everywhere", "activations": ["uint8", "uint16"]}


def convolutions():
    net = Network()
    x = net.Relu(net.conv("x", 8, 16, name="first"))
    x = net.Relu(net.Add(net.conv(x, 16, 16, name="second"), x))
    return net.model({"x": [1, 8, 6, 6]}, net.Sigmoid(net.conv(x, 16, 4, name="last")))


def perceptron(length=8):
    net = Network()
    x = net.Gelu(net.dense("x", 64, 256, name="up"))
    return net.model({"x": [1, length, 64]}, net.dense(x, 256, 256, name="down"))


def cancelling():
    """Its middle layer takes the difference of two nearly equal numbers."""
    net = Network()
    w = net.random.normal(size=(64, 32)) / 8
    x = net.Tanh(net.dense("x", 64, 64, name="calm"))
    pairs = net.MatMul(x, np.hstack([w, w + net.random.normal(size=w.shape) / 800]), name="touchy")
    return net.model(
        {"x": [1, 8, 64]},
        net.Sub(net.Slice(pairs, [0], [32], [2]), net.Slice(pairs, [32], [64], [2])),
    )


def quantized(source, feeds, scheme="int8", convention=None, **options):
    target = {"target_file": {"quantization": convention}} if convention else {}
    result = onnxc.compile(source, quantize=scheme, inputs=feeds, **target, **options)
    assert_legal(result.model, result.opset)
    return result


def fates(result):
    return {each.name: each.precision for each in result.quantization.layers}


def stored(model, type):
    return [numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == type]


@pytest.mark.parametrize(
    "scheme, least, size",
    [("int8", 30, 0.3), ("int16", 36, 0.3), ("int8-weights", 36, 0.3), ("int4-weights", 16, 0.2)],
)
def test_each_scheme_is_small_and_right_on_other_inputs(scheme, least, size):
    result = quantized(source := perceptron(), TOKENS, scheme, min_snr=None)
    assert set(fates(result).values()) == {scheme}
    assert snr(source, result.model, samples(1, 8, 64, seed=1)) > least
    assert result.model.ByteSize() < size * source.ByteSize()


def test_the_same_command_gives_the_same_bytes():
    first, second = (quantized(convolutions(), IMAGES, min_snr=None).model for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()


def test_the_most_sensitive_layer_is_spared():
    result = quantized(source := cancelling(), TOKENS, "int8-weights")
    assert fates(result) == {"calm": "int8-weights", "touchy": "float"}
    assert snr(source, result.model, samples(1, 8, 64, seed=1)) > 20
    calm, touchy = result.quantization.layers
    assert touchy.snr < 20 < calm.snr and "sensitive" in touchy.reason


def test_on_an_accelerator_it_is_raised_to_16_bits_first():
    net = Network()
    w = np.eye(64) * np.where(np.arange(64), 1, 1000)
    x = net.MatMul(net.Tanh(net.MatMul("x", net.weight(64, 64), name="calm")), w, name="loud")
    source = net.model({"x": [1, 8, 64]}, net.Slice(x, [1], [64], [2]))
    assert fates(quantized(source, TOKENS, convention=EVERYWHERE)) == {
        "calm": "int8",
        "loud": "int16",
    }


def test_on_onnxruntime_it_keeps_small_weights_if_only_its_activations_are_to_blame():
    net = Network()
    x = net.Exp(net.Mul(net.dense("x", 64, 256, name="calm"), 0.1))
    y = net.Tanh(net.MatMul(net.Mul(x, "size"), net.weight(256, 256), name="rows"))
    source = net.model({"x": [1, 8, 64], "size": [8, 1]}, y)
    size = np.float32([1e4, 1, 1, 1, 1, 1, 1, 1])[:, None]
    result = quantized(source, [each | {"size": size} for each in TOKENS], min_snr=12)
    assert fates(result) == {"calm": "int8", "rows": "int8-weights"}


def test_a_budget_that_nothing_keeps_is_refused_with_one_that_can_be():
    message = refusal(perceptron(), None, quantize="int8-weights", inputs=TOKENS, min_snr=90)
    assert "cannot keep 90 dB" in message
    offered = int(re.search(r"--min-snr (\d+)", message)[1])
    assert (
        "float"
        not in fates(quantized(perceptron(), TOKENS, "int8-weights", min_snr=offered)).values()
    )


def test_what_is_slower_in_integers_keeps_only_small_weights():
    result = quantized(convolutions(), IMAGES)
    assert {each.reason for each in result.quantization.layers} == {"slower in integers"}
    assert "QuantizeLinear" not in operators(result.model) and stored(
        result.model, TensorProto.INT8
    )
    assert fates(quantized(convolutions(), IMAGES, convention={"speedup": 4}))["second"] == "int8"


@pytest.mark.parametrize("convention", [{"speedup": 9}, {"forms": ["pairs"], "saturates": True}])
def test_signed_weights_cannot_saturate(convention):
    model = quantized(convolutions(), IMAGES, convention=convention).model
    read = {n.input[0] for n in model.graph.node if n.op_type == "DequantizeLinear"}
    weights = (t for t in model.graph.initializer if t.name in read and len(t.dims) == 4)
    assert max(abs(numpy_helper.to_array(each).astype(int)).max() for each in weights) == 64


def test_the_convention_decides_the_form():
    def model(**convention):
        return quantized(convolutions(), IMAGES, convention=convention).model

    assert "QLinearConv" in operators(model(forms=["operators"]))
    symmetric = model(forms=["pairs"], symmetric=["activations"], bias="float", placement="inputs")
    zeros = {n.input[2] for n in symmetric.graph.node if n.op_type == "QuantizeLinear"}
    assert zeros and not any(
        numpy_helper.to_array(t) for t in symmetric.graph.initializer if t.name in zeros
    )
    assert not stored(symmetric, TensorProto.INT32)
    whole = model(**EVERYWHERE, fixed={"Sigmoid": {"uint8": [1 / 256, 0]}})
    makers = {name: node.op_type for node in whole.graph.node for name in node.output}
    floats = (n for n in whole.graph.node if n.op_type in ("Conv", "Add", "Sigmoid"))
    assert {makers[name] for node in floats for name in node.input} == {"DequantizeLinear"}
    assert not (run(whole, IMAGES[0])[0] * 256 % 1).any()


def test_boxes_and_scores_are_measured_and_rounded_apart():
    net = Network()
    boxes, scores = net.Mul(net.conv("x", 8, 4), 600.0), net.Sigmoid(net.conv("x", 8, 2))
    source = net.model({"x": [1, 8, 6, 6]}, net.Concat(boxes, scores, axis=1, name="y"))
    result = quantized(source, IMAGES, convention=EVERYWHERE)
    assert [each.name for each in result.quantization.outputs] == ["y, part 1", "y, part 2"]
    (want,), (got,) = results(source, IMAGES), results(result.model, IMAGES)
    assert decibels(want[:, 4:], got[:, 4:]) > 25

    def without_scores(path, feed):
        return [run(path, feed)[0] * np.float32([1, 1, 1, 1, 0, 0])[:, None, None]]

    assert onnxc.check(source, result) and onnxc.check(source, result, check_with=run)
    assert "which is below" in str(onnxc.check(source, result, check_with=without_scores))


def test_a_label_is_measured_in_its_scores():
    net = Network()
    source = net.model({"x": [1, 8, 64]}, net.ArgMax(net.dense("x", 64, 256), axis=2, name="label"))
    result = quantized(source, TOKENS)
    assert [each.name for each in result.quantization.outputs] == ["what decides label"]
    assert onnxc.check(source, result)


@pytest.mark.parametrize("scheme", ["int8", "int4-weights"])
def test_a_language_model_keeps_one_table_and_reports_its_divergence(scheme):
    net = Network()
    table = net.constant(net.random.normal(size=(5000, 64)) / 8)
    x = net.dense(net.Gather(table, "ids"), 64, 64)
    source = net.model(
        {"ids": info("ids", [1, "N"], TensorProto.INT64)}, net.MatMul(x, net.Transpose(table))
    )
    feeds = [{"ids": net.random.integers(5000, size=(1, 20 + n))} for n in range(8)]
    result = quantized(source, feeds, scheme, min_snr=None)
    assert 0 < result.quantization.divergence < 1e-3
    assert result.model.ByteSize() < 0.31 * source.ByteSize()
    assert snr(source, result.model, feeds[:1]) > 20


def test_layers_in_subgraphs_are_calibrated():
    net, flag = Network(), lambda name: info(name, [], TensorProto.BOOL)

    def body():
        def branch(name):
            return net.region(lambda: [info(net.conv(net.Relu("s"), 8, 8, name=name))])

        chosen = net.If("on", then_branch=branch("taken"), else_branch=branch("idle"), name="if")
        return [flag(net.Identity("on", name="again")), info(net.conv(chosen, 8, 8, name="looped"))]

    inputs = [info("i", [], TensorProto.INT64), flag("on"), info("s", [1, 8, 6, 6])]
    y = net.Loop(3, "go", "x", body=net.region(body, inputs))
    source = net.model({"x": [1, 8, 6, 6], "go": flag("go")}, net.Add(y, "x"))
    source.graph.output[0].CopyFrom(info(source.graph.output[0].name, [1, 8, 6, 6]))
    feeds = [each | {"go": np.array(True)} for each in IMAGES]
    result = quantized(source, feeds, min_snr=None)
    assert fates(result) == {"taken": "int8", "idle": "float", "looped": "int8"}
    assert snr(source, result.model, feeds) > 25


def test_layers_in_a_scan_are_calibrated():
    net = Network()

    def body():
        state = net.Tanh(net.Add(net.dense("row", 64, 64, name="read"), "state"))
        return [info(state), info(net.dense(state, 64, 64, name="written"))]

    inputs = [info("state", [1, 64]), info("row", [1, 64])]
    axes = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
    net.Scan(np.zeros((1, 64)), "x", body=net.region(body, inputs), **axes)
    net.nodes[-1].output.append("y")
    result = quantized(source := net.model({"x": [1, 8, 64]}, "y"), TOKENS, min_snr=None)
    assert fates(result) == {"read": "int8", "written": "int8"}
    assert snr(source, result.model, samples(1, 8, 64, seed=1)) > 25


def test_a_quantized_source_is_quantized_anew():
    first = quantized(convolutions(), IMAGES, convention=EVERYWHERE).model
    result = quantized(first, IMAGES, runtime="tensorrt")
    assert not stored(result.model, TensorProto.UINT8) and snr(first, result.model, IMAGES) > 20


def test_named_layers_stay_in_floats():
    result = quantized(convolutions(), IMAGES, min_snr=None, keep_float="second")
    assert fates(result) == {"first": "int8", "second": "float", "last": "int8"}


def test_a_layer_keeps_its_name_when_a_scale_is_folded_into_it():
    net = Network()
    x = net.Relu(net.Mul(net.conv("x", 8, 8, name="scaled"), 0.3))
    source = net.model({"x": [1, 8, 6, 6]}, net.conv(x, 8, 8, name="last"))
    result = quantized(source, IMAGES, min_snr=None, keep_float="scaled")
    assert fates(result) == {"scaled": "float", "last": "int8"}


@pytest.mark.parametrize("convention", [EVERYWHERE, None])
def test_padding_changes_no_range(convention):
    source, feeds = perceptron("N"), [samples(1, 3 + n, 64, count=1, seed=n)[0] for n in range(8)]
    padded = (
        quantized(source, feeds, convention=convention, padded_dims={"N": n}) for n in (12, 64)
    )
    tight, roomy = (each.quantization.outputs[0].snr for each in padded)
    assert tight > 25 and abs(tight - roomy) < 0.5


def test_the_opset_is_raised_unless_one_is_named():
    old = onnxc.compile(convolutions(), 9).model
    assert quantized(old, IMAGES, min_snr=None).opset == 21
    assert quantized(old, IMAGES, min_snr=None, target_opset=11).opset == 11
    assert "--target-opset 10" in refusal(old, 9, quantize="int8", inputs=IMAGES)
    assert "--target-opset 21" in refusal(old, 17, quantize="int4-weights", inputs=IMAGES)


@pytest.mark.parametrize(
    "runtime, own", [("ncnn", "ncnn2int8"), ("mnn", "mnnquant"), ("nncase", "PTQ")]
)
def test_a_toolchain_without_a_form_names_its_own_quantizer(runtime, own):
    assert own in refusal(convolutions(), None, quantize="int8", inputs=IMAGES, runtime=runtime)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"inputs": None}, "needs samples: give --inputs a folder"),
        ({"inputs": TOKENS[:3]}, "at least 4 samples, and got 3: give --inputs"),
        ({"inputs": IMAGES}, r"'x' is float\[1,8,64\], and was given float32\[1, 8, 6, 6\]"),
        ({"inputs": [{"x": each["x"] * np.nan} for each in TOKENS]}, "NaN"),
        ({"quantize": "int88"}, "did you mean 'int8'"),
        ({"min_snr": "high"}, "number of decibels"),
        ({"float16": True}, "one of --quantize and --float16"),
        ({"quantize": None, "min_snr": 30}, "--min-snr needs --quantize"),
    ],
)
def test_bad_requests_say_what_to_give(options, message):
    with pytest.raises(onnxc.OptionError, match=message):
        onnxc.compile(perceptron(), **{"quantize": "int8", "inputs": TOKENS} | options)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    net, peaks = Network(), []
    source = net.model({"x": [1, 256, 64]}, net.dense("x", 64, 64))
    for count in (8, 8, 80):
        (folder := tmp_path / str(len(peaks))).mkdir()
        for n, feed in enumerate(samples(1, 256, 64, count=count)):
            np.save(folder / f"{n}.npy", feed["x"])
        tracemalloc.start()
        onnxc.compile(source, quantize="int8-weights", inputs=folder)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 10 * feed["x"].nbytes


def test_the_command_tells_what_happened(tmp_path, capsys):
    onnx.save(cancelling(), tmp_path / "m.onnx")
    (folder := tmp_path / "samples").mkdir()
    for n, feed in enumerate(TOKENS):
        np.savez(folder / f"{n:02}.npz", **feed)
    words = [
        f"{tmp_path}/m.onnx",
        "--quantize",
        "int8-weights",
        "--inputs",
        str(folder),
        "--report",
    ]
    assert main([*words, f"{tmp_path}/r.json", "--check"]) == 0
    told = capsys.readouterr().err
    assert "1 float, too sensitive for the budget: 'touchy'" in told and "check passed" in told
    found = json.loads((tmp_path / "r.json").read_text())["quantization"]
    assert (found["calibrated_on"], found["measured_on"], found["min_snr"]) == (12, 4, 20)
    assert main([*words, f"{tmp_path}/r.html"]) == 0
    assert (tmp_path / "r.html").read_text().count("<rect") == 2


def test_a_fit_works_round_a_fault_in_a_quantized_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def without_sigmoid(path, feed):
        if any(node.op_type == "Sigmoid" for node in nodes(onnx.load(path).graph)):
            raise RuntimeError("Sigmoid is not supported")
        return run(path, feed)

    fit = onnxc.fit(
        convolutions(), without_sigmoid, quantize="int8", min_snr=None, inputs=IMAGES[:4]
    )
    assert fit.check and "QuantizeLinear" in operators(fit.result.model)


def uneven_channels():
    """Its channels differ a thousandfold in size, and no layer's weights can hide that."""
    net, x = Network(), "x"
    sizes = np.logspace(-3, 0, 64)
    for name in ("first", "second", "third"):
        x = net.Tanh(net.MatMul(x, net.random.normal(size=(64, 64)) / 8 * sizes, name=f"{name} in"))
        x = net.MatMul(x, net.random.normal(size=(64, 64)) / 8 / sizes[:, None], name=f"{name} out")
    return net.model({"x": [1, 8, 64]}, x)


@pytest.mark.parametrize("placement", ["everywhere", "groups", "inputs"])
def test_the_operators_between_layers_leave_the_integers_before_the_layers_do(placement):
    convention = {"forms": ["pairs"], "placement": placement, "activations": ["uint8"]}
    result = quantized(source := uneven_channels(), TOKENS, convention=convention, min_snr=14)
    assert "floats between layers" in result.quantization.methods
    assert set(fates(result).values()) == {"int8"}
    assert snr(source, result.model, samples(1, 8, 64, seed=1)) > 14


def test_they_stay_where_the_budget_is_in_reach():
    convention = EVERYWHERE | {"activations": ["uint8"]}
    result = quantized(convolutions(), IMAGES, convention=convention)
    assert "floats between layers" not in result.quantization.methods


def test_activations_around_zero_are_signed():
    convention = {"symmetric": ["activations"], "activations": ["uint8", "int8"]}
    result = quantized(source := perceptron(), TOKENS, convention=convention, min_snr=None)
    assert snr(source, result.model, TOKENS) > 25
    with pytest.raises(onnxc.CompileError, match="no signed activations of 8 bits"):
        quantized(source, TOKENS, convention=convention | {"activations": ["uint8"]})
