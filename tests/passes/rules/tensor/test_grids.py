import numpy as np
import pytest

from harness import check, noise, operators

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
# Eighths fall on pixels and between them, near the image and several reflections away.
GRID = (noise(2, 3, 5, 2) * 16).round() / 8


def sample(attributes, image="N,C,H,W", grid="N,P,Q,2", result="N,C,P,Q"):
    return f"""(float[{image}] x, float[{grid}] g) => (float[{result}] y) {{
        y = GridSample<{attributes}>(x, g) }}"""


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("aligned", "target"), [(0, 13), (1, 7)])
def test_every_mode_and_padding(mode, padding, aligned, target):
    text = sample(f'mode="{mode}", padding_mode="{padding}", align_corners={aligned}')
    feeds = [{"x": noise(2, 3, height, 4), "g": GRID} for height in (5, 1)]
    check(text, *feeds, targets=[target], **CLOSE)


@pytest.mark.parametrize(("mode", "opset", "target"), [("cubic", 20, 16), ("bicubic", 16, 20)])
def test_modes_are_renamed(mode, opset, target):
    feed = {"x": noise(2, 3, 5, 4), "g": GRID}
    result = check(sample(f'mode="{mode}"'), feed, opset=opset, targets=[target], **CLOSE)
    assert operators(result.model) == ["GridSample"]


def test_volumes():
    text = sample('mode="linear"', "2,2,3,4,5", "2,2,3,2,3", "2,2,2,3,2")
    check(text, {"x": noise(2, 2, 3, 4, 5), "g": noise(2, 2, 3, 2, 3)}, targets=[17, 7], **CLOSE)


def test_outside_is_zero_beside_infinity_and_nan_reads_within_bounds():
    feed = {"x": np.full((1, 1, 2, 2), np.inf), "g": [[[[5, 0], [-1e30, 0], [np.nan, 0]]]]}
    check(sample('mode="linear"'), feed, want=[[[[[[0, 0, np.nan]]]]]], targets=[13, 7])


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("size", [[2, 1, 3, 4], [2, 1, 3, 1, 2]])
def test_affine_grids(aligned, size):
    rank, result = len(size) - 2, ",".join("ABCDE"[: len(size)])
    text = f"""(float[N,{rank},{rank + 1}] t, int64[{len(size)}] s) => (float[{result}] y) {{
        y = AffineGrid<align_corners={aligned}>(t, s) }}"""
    check(text, {"t": noise(2, rank, rank + 1), "s": size}, targets=[17, 7], **CLOSE)


def test_deformable_convolution_with_groups_and_a_mask():
    text = """(float[N,4,H,W] x, float[6,2,2,3] w, float[N,24,P,Q] o, float[6] b,
        float[N,12,P,Q] m) => (float[N,6,P,Q] y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,0,2]>(
            x, w, o, b, m) }"""
    shapes = [(2, 4, 5, 6), (6, 2, 2, 3), (2, 24, 3, 4), (6,), (2, 12, 3, 4)]
    feed = {name: noise(*shape) for name, shape in zip("xwobm", shapes)}
    check(text, feed, opset=22, targets=[19, 17, 7], **CLOSE)
