import numpy as np
import onnx
import pytest

from harness import check, parse, refusal, run_reference

SIZES = {  # The bytes of 256 elements.
    "q1_0": 36, "q2_0": 72, "q4_0": 144, "q4_1": 160, "q5_0": 176, "q5_1": 192, "q8_0": 272,
    "q8_1": 288, "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292,
    "iq4_nl": 144, "iq4_xs": 136, "tq1_0": 54, "tq2_0": 66, "mxfp4": 136, "nvfp4": 144,
}  # fmt: skip


def payload(size):
    return np.random.default_rng(size).integers(0, 256, 40 * size, np.uint8)


def dequantize(name, inputs="uint8[N] x"):
    return f"""({inputs}) => (float[20,512] y) {{
        y = DequantizePacked<format="gguf:{name}", shape=[20,512]>(x) }}"""


@pytest.mark.parametrize("name", SIZES)
def test_random_bytes(name):
    feed = {"x": payload(SIZES[name])}
    check(dequantize(name), feed, opset=29, targets=[21, 7], oracle=run_reference)


def test_codebook_formats_need_constant_data():
    source = parse(dequantize("iq2_xs", inputs=""), 29)
    source.graph.initializer.append(onnx.numpy_helper.from_array(payload(74), "x"))
    check(source, {}, targets=[13], oracle=run_reference)
    assert "only from constant data" in refusal(dequantize("iq2_xs"), 13, opset=29)
