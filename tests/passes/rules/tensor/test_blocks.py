import numpy as np
import pytest

from harness import check, noise

IMAGE = np.arange(192).reshape(1, 8, 4, 6)


def move(kind, mode):
    return f"""(float[N,C,H,W] x) => (float[A,B,D,E] y) {{ y = {kind}<blocksize=2{mode}>(x) }}"""


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize(("kind", "opset"), [("DepthToSpace", 13), ("SpaceToDepth", 28)])
def test_both_orders(kind, opset, mode):
    check(move(kind, f', mode="{mode}"'), {"x": IMAGE}, opset=opset, targets=[11, 7])


@pytest.mark.parametrize("kind", ["DepthToSpace", "SpaceToDepth"])
def test_by_transposing(kind):
    check(move(kind, ""), {"x": IMAGE}, {"x": IMAGE[:0]}, targets=[13, 7], without=[kind])


def test_overlapping_blocks_add_up_and_infinity_stays_put():
    text = """(float[N,C,L] x, int64[2] image, int64[2] block) => (float[A,B,H,W] y) {
        y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,2]>(x, image, block) }"""
    x = (noise(2, 12, 12) * 8).round() + 0.5
    x[0, 3, 5] = np.inf
    check(text, {"x": x, "image": [5, 6], "block": [2, 3]}, targets=[17, 9, 7])
