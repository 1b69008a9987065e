import numpy as np
import pytest

from harness import check, noise, operators

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
# Ordinary, smaller than a pixel, a point, partly outside, and wholly outside.
REGIONS = np.array(
    [[1, 2, 13, 11], [3, 3, 3.4, 3.7], [5, 5, 5, 5], [-6, 4, 7, 25], [40, 40, 50, 50]]
)
FEED = {"x": noise(2, 3, 7, 8), "r": REGIONS, "i": [0, 1, 1, 0, 1]}
NO_REGIONS = FEED | {"r": REGIONS[:0], "i": []}


def align(attributes):
    return f"""(float[N,C,H,W] x, float[R,4] r, int64[R] i) => (float[R,C,2,3] y) {{
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5,
            {attributes}>(x, r, i) }}"""


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
def test_half_pixel_regions_are_not_widened(mode, ratio):
    text = align(f'mode="{mode}", sampling_ratio={ratio}')
    check(text, FEED, NO_REGIONS, targets=[13, 7], **CLOSE)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_outside_is_zero_beside_infinity(mode):
    feed = {"x": [[[[1, 2], [3, np.inf]]]], "r": [[40, 40, 50, 50]], "i": [0]}
    check(align(f'mode="{mode}"'), feed, want=[[np.zeros((1, 1, 2, 3))]], targets=[13, 7])


def test_a_fixed_ratio_needs_no_loop():
    check(align("sampling_ratio=2"), FEED, NO_REGIONS, targets=[13], without=["Loop"], **CLOSE)


def test_unshifted_regions_stay_one_operator():
    text = align('coordinate_transformation_mode="output_half_pixel"')
    assert operators(check(text, FEED, targets=[9, 10], **CLOSE).model) == ["RoiAlign"]


def test_the_old_default_survives_the_way_up():
    check(align("sampling_ratio=0"), FEED, opset=10, targets=[16])


def test_max_roi_pool():
    text = """(float[N,C,H,W] x, float[R,5] r) => (float[R,C,2,3] y) {
        y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r) }"""
    feed = {"x": FEED["x"], "r": np.column_stack([FEED["i"], REGIONS])}
    check(text, feed, targets=[13, 7], without=["MaxRoiPool"])
