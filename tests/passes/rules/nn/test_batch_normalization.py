import numpy as np
import onnx
import pytest

import onnxc
from harness import check, noise, operators, parse, refusal

PARAMETERS = {"s": [2, -1, 0.5], "b": [1, 0, 3], "m": [0.5, -2, 0], "v": [1, 4, 0.25]}
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def model(attrs="", shape="N,3,H", each="3", outputs="y", kind="float", scale="float"):
    results = ", ".join(f"float[{each}] {name}" for name in outputs.split(", ")[1:] if name != "_")
    return f"""({kind}[{shape}] x, {scale}[{each}] s, {scale}[{each}] b, float[{each}] m,
        float[{each}] v) => ({kind}[{shape}] y {results and ","} {results}) {{
        {outputs} = BatchNormalization{attrs}(x, s, b, m, v) }}"""


def normalized(x, s, b, m, v):
    s, b, m, v = (np.reshape(each, (3, -1)) for each in (s, b, m, v))
    return (x - m) / np.sqrt(v + 1e-5) * s + b


def test_inference_stays_one_operator():
    result = check(model(), {"x": noise(2, 3, 4), **PARAMETERS})
    assert operators(result.model) == ["BatchNormalization"]


@pytest.mark.parametrize("scale", ["float", "float16"])
def test_parameters_of_other_types(scale):
    x = noise(2, 3, 4).astype(np.float16)
    text, want = model(kind="float16", scale=scale), [[normalized(x, **PARAMETERS)]]
    check(text, {"x": x, **PARAMETERS}, want=want, targets=[14, 13, 7], rtol=1e-3)


def test_a_list_has_one_channel():
    feed = {"x": [1, 3], "s": [2], "b": [1], "m": [1], "v": [4]}
    check(model(shape="N", each="1"), feed, want=[[[1, 3]]], targets=[9, 7], **CLOSE)


@pytest.mark.parametrize(
    ("opset", "attrs", "outputs", "targets"),
    [
        (15, "<training_mode=1, momentum=0.75>", "y, rm, rv", [13, 7]),
        (9, "<momentum=0.75>", "y, rm, rv, sm, _", [14, 21]),
    ],
)
def test_training_far_from_zero(opset, attrs, outputs, targets):
    x = np.round(noise(2, 3, 4) * 8) + 2**14
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = normalized(x, PARAMETERS["s"], PARAMETERS["b"], mean, variance)
    running = np.array([PARAMETERS["m"], PARAMETERS["v"]]) * 0.75 + np.array([mean, variance]) / 4
    text, feed = model(attrs, outputs=outputs), {"x": x, **PARAMETERS}
    check(text, feed, opset=opset, targets=targets, want=[[y, *running, mean]], **CLOSE)


@pytest.mark.parametrize("opset", [9, 15])
def test_training_may_leave_its_last_outputs_blank(opset):
    attrs, blanks = ("<training_mode=1>", 1) if opset == 15 else ("", 3)
    source, x = parse(model(attrs, outputs="y, rm"), opset), noise(2, 3, 4)
    source.graph.node[0].output.extend([""] * blanks)
    onnx.checker.check_model(onnxc.compile(source, opset).model, full_check=True)
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = normalized(x, PARAMETERS["s"], PARAMETERS["b"], mean, variance)
    want = [[y, np.multiply(PARAMETERS["m"], 0.9) + mean / 10]]
    check(source, {"x": x, **PARAMETERS}, want=want, targets=[14 if opset == 9 else 7], **CLOSE)


def test_saved_variance_is_not_guessed():
    assert "saved_var" in refusal(model(outputs="y, rm, rv, sm, sv"), 14, opset=9)


def test_parameters_for_each_position():
    feed = {"x": noise(2, 3, 4), **{name: abs(noise(3, 4)) + ord(name) / 99 for name in PARAMETERS}}
    check(model("<spatial=0>", each="3,4"), feed, opset=7, targets=[9, 21], **CLOSE)


@pytest.mark.parametrize("attrs", ["<is_test=1>", "<is_test=1, spatial=0>", ""])
def test_old_flags(attrs):
    feed = {"x": noise(2, 3, 4), **PARAMETERS}
    want = [[normalized(**feed)]]
    result = check(model(attrs), feed, opset=6, targets=[7, 21], want=want, **CLOSE)
    assert operators(result.model) == ["BatchNormalization"]
