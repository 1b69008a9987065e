import pytest

import onnxc
from harness import check, noise, parse

SUM = "(float[{}] x) => (float[?] y) <int64 a = {{0}}> {{ y = CumSum(x, a) }}"


def costs(result):
    return [each for each in result.diagnostics if each.kind == "cost"]


def test_memory_that_grows_with_the_square_is_a_warning_that_strict_lets_pass():
    (cost,) = costs(onnxc.compile(parse(SUM.format("N")), 10, without="Loop", strict=True))
    assert (cost.severity, cost.code) == ("warning", "more-memory")
    assert "about 1,000 times the memory" in cost.headline
    assert cost.help == "keeping Loop avoids it; opset 11 avoids it"


@pytest.mark.parametrize(("length", "without"), [("N", ""), (50, "Loop")])
def test_a_cheap_or_small_rewrite_is_none(length, without):
    assert costs(onnxc.compile(parse(SUM.format(length)), 10, without=without)) == []


def test_a_layer_that_no_longer_looks_quantized():
    text = """(float[1,1,3] x) => (float[1,2,3] y)
        <int8[2,1,1] q = {3,-4}, float[2] s = {0.5,0.25}> {
        w = DequantizeLinear<axis=0>(q, s)  y = Conv(x, w) }"""
    (cost,) = costs(check(text, {"x": noise(1, 1, 3)}, targets=[11]))
    assert "3 times as long" in cost.headline and cost.help == "opset 13 avoids it"
    assert costs(onnxc.compile(parse(text), 13)) == []
