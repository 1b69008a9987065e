import numpy as np
import pytest

from harness import check, noise, operators

BODY = """body = step (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] o) {
    p = Mul(s, a) t = Add(p, b) o = Neg(t) }"""


@pytest.mark.parametrize("length", ["N", "3"])
def test_axes_from_the_back_and_both_directions(length):
    text = f"""(float[2] s0, float[{length},2] x, float[2,{length}] z)
        => (float[2] last, float[2,{length}] all) {{
        last, all = Scan<num_scan_inputs=2, scan_input_axes=[0,-1], scan_input_directions=[1,0],
            scan_output_axes=[-1], scan_output_directions=[1], {BODY}>(s0, x, z) }}"""
    feed = {"s0": noise(2), "x": noise(3, 2), "z": noise(2, 3)}
    assert "Scan" in operators(check(text, feed, targets=[11, 9, 7, 8]).model)


def test_no_state():
    text = """(float[N,2] x) => (float[N,2] y) {
        y = Scan<num_scan_inputs=1, body = g (float[2] a) => (float[2] o) { o = Neg(a) }>(x) }"""
    check(text, {"x": noise(3, 2)}, targets=[8, 7])


@pytest.mark.parametrize("lengths", ["n", '""'])
def test_the_batch_axis_goes(lengths):
    text = f"""(int64[B] n, float[B,2] s0, float[B,N,2] x, float[B,N,2] z)
        => (float[B,2] last, float[B,N,2] all) {{
        last, all = Scan<num_scan_inputs=2, directions=[1,0], {BODY}>({lengths}, s0, x, z) }}"""
    feed = {"n": [3, 1], "s0": noise(2, 2), "x": noise(2, 3, 2), "z": np.ones((2, 3, 2))}
    check(text, feed, opset=8, targets=[7, 9, 21])
