import numpy as np
import pytest

from harness import check, noise

OWN = {"without": "com.microsoft", "targets": (21, 11, 7)}
BOXES = [[0, 0, 1, 1], [0.9, 0.1, 0.2, 0.7], [-0.2, 0.5, 0.6, 1.3], [0.25, 0.125, 0.25, 0.625]]


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_crops_extrapolate_outside_the_image(mode):
    text = f"""(float[N,2,H,W] x, float[R,4] r, int32[R] i, int32[2] s) => (float[R,2,A,B] y) {{
        y = com.microsoft.CropAndResize<mode="{mode}", extrapolation_value=7.0>(x, r, i, s) }}"""
    feed = {"x": noise(2, 2, 3, 5), "r": BOXES, "i": [1, 0, 1, 0]}
    feeds = [feed | {"s": size} for size in ([5, 9], [1, 3], [7, 1])]
    check(text, *feeds, rule="images.sampled_boxes", atol=1e-6, **OWN)


@pytest.mark.parametrize(
    ("attributes", "shape", "channels"),
    [
        ("kernel_shape=[3], pads=[1,2]", (2, 2, 7), (2, 2)),
        ("kernel_shape=[3], strides=[2]", (1, 2, 2), (1, 1)),
        ("kernel_shape=[2,3], strides=[2,1], pads=[1,1,0,1]", (2, 3, 4, 5), (1, 1)),
        ('kernel_shape=[3,2], strides=[1,2], auto_pad="SAME_LOWER"', (2, 3, 4, 5), (2, 3)),
        ("kernel_shape=[2,2,2]", (1, 2, 3, 3, 4), (1, 2)),
    ],
)
def test_a_row_of_a_window_ends_at_the_mask(attributes, shape, channels):
    sizes = ",".join("HWD"[: len(shape) - 2])
    text = f"""(float[N,C,{sizes}] x, int32[A,B,{sizes}] m) => (float[N,C,{sizes.lower()}] y) {{
        y = com.microsoft.MaxpoolWithMask<{attributes}>(x, m) }}"""
    x, mask = noise(*shape), 2 * (noise(*channels, *shape[2:], 1)[..., 0] > -0.5)
    x.flat[[1, 3]], mask.flat[0] = (np.nan, -np.inf), 0
    feeds = {"x": x, "m": mask}, {"x": x, "m": np.ones_like(mask)}
    check(text, *feeds, rule="images.largest_before_the_mask", **OWN)
