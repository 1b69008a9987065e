import numpy as np
import pytest

from harness import FLOATS, check, noise, operators, parse, refusal, run_reference

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
IMAGE = {"x": noise(2, 2, 5, 7)}
SPECIAL = {"x": np.reshape(FLOATS, (1, 2, 2, 3))}
DOUBLING = "float[4] s = {1,1,2,2}"
UNEVEN = "float[4] s = {1,1,1.7,0.6}"
TRANSFORMATIONS = [
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
]


def resize(attributes, constants, operands=", s", shape="N,2,H,W", dtype="float", kind="Resize"):
    return f"""({dtype}[{shape}] x) => ({dtype}[A,B,C,D] y) <{constants}> {{
        y = {kind}<{attributes}>(x, {operands}) }}"""


@pytest.mark.parametrize(("target", "kind"), [(10, "Resize"), (9, "Upsample"), (7, "Upsample")])
@pytest.mark.parametrize(
    "attributes",
    ['mode="nearest"', 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'],
)
def test_nearest_doubling_stays_one_operator(attributes, target, kind):
    result = check(resize(attributes, DOUBLING), SPECIAL, targets=[target])
    assert operators(result.model) == [kind]


def test_sizes_that_are_a_multiple_of_symbolic_ones():
    text = """(float[N,2,H,W] x) => (float[A,B,C,D] y) <int64[4] k = {1,1,2,3}> {
        s = Shape(x) z = Mul(s, k) y = Resize(x, , , z) }"""
    assert operators(check(text, IMAGE, targets=[9]).model) == ["Upsample"]


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_on_ties(rounding):
    text = resize(f'nearest_mode="{rounding}"', "float[4] s = {1,1,0.5,1.5}")
    check(text, SPECIAL, {"x": noise(1, 2, 6, 8)}, targets=[10, 7])


@pytest.mark.parametrize(
    ("rounding", "count", "bias"), [("round_prefer_floor", 19, 1), ("round_prefer_ceil", 39, 0)]
)
def test_a_tie_survives_the_rounding_of_the_scale(rounding, count, bias):
    text = f"""(float[N] x) => (float[M] y) <int64[1] z = {{{count}}}> {{
        y = Resize<nearest_mode="{rounding}">(x, , , z) }}"""
    want = ((2 * np.arange(count) + 1) * 14 - bias) // (2 * count)
    check(text, {"x": np.arange(14)}, want=[[want]], targets=[10, 7])


def test_nearest_moves_any_type():
    text = resize('mode="nearest"', "float[4] s = {1,1,1,1.5}", shape="1,1,1,2", dtype="string")
    check(text, {"x": [[[["a", "b"]]]]}, want=[[[[[["a", "a", "b"]]]]]], targets=[7])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_filters(mode, transformation):
    text = resize(f'mode="{mode}", coordinate_transformation_mode="{transformation}"', UNEVEN)
    check(text, IMAGE, {"x": noise(1, 2, 1, 3)}, targets=[13, 9], **CLOSE)


def test_bilinear_doubling_by_pooling_does_not_overflow():
    huge = {"x": np.full((1, 2, 2, 2), 3e38)}
    result = check(resize('mode="linear"', DOUBLING), IMAGE, huge, targets=[10, 7], **CLOSE)
    assert "Gather" not in operators(result.model)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("excludes", [0, 1])
def test_antialiasing_with_sizes_at_run_time(mode, excludes):
    text = f"""(float[N,2,H,W] x, int64[2] z) => (float[A,B,C,D] y) {{
        y = Resize<mode="{mode}", antialias=1, exclude_outside={excludes},
            axes=[3,2]>(x, , , z) }}"""
    check(text, IMAGE | {"z": [2, 3]}, IMAGE | {"z": [9, 1]}, targets=[17, 7], **CLOSE)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("shape", ["N,2,H,W", "2,2,5,7"])
def test_aspect_ratio(policy, shape):
    attributes = f'mode="linear", axes=[-2,-1], keep_aspect_ratio_policy="{policy}"'
    text = resize(attributes, "int64[2] z = {8,8}", ", , z", shape)
    check(text, IMAGE, targets=[17, 9], oracle=run_reference, **CLOSE)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_cropping_extrapolates(mode):
    text = f"""(float[N,2,H,W] x, float[4] r, int64[2] z) => (float[A,B,C,D] y) {{
        y = Resize<mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=9.0, axes=[2,3]>(x, r, , z) }}"""
    feeds = [IMAGE | {"r": [-0.2, 0.3, 0.8, 1.4], "z": sizes} for sizes in ([4, 6], [1, 3])]
    check(text, *feeds, targets=[13, 7], **CLOSE)


def test_nan_stays_in_its_image_when_all_scales_arrive_at_run_time():
    text = """(float[N,2,H,W] x, float[4] s) => (float[A,B,C,D] y) {
        y = Resize<mode="cubic">(x, , s) }"""
    x = np.stack([noise(2, 4, 4), np.full((2, 4, 4), np.nan)])
    check(text, {"x": x, "s": [1, 1, 2, 1.5]}, targets=[10], **CLOSE)


def test_infinity_survives_axes_that_keep_their_size_at_run_time():
    text = """(float[N,W] x, int64[2] z) => (float[A,B] y) {
        y = Resize<mode="linear">(x, , , z) }"""
    feed = {"x": [[1, 3, 5, -np.inf]], "z": [1, 2]}
    check(text, feed, want=[[[[2, -np.inf]]]], targets=[10, 7])


def test_interpolated_integers_are_refused():
    assert "rounded" in refusal(resize('mode="linear"', DOUBLING, dtype="uint8"), 10)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [DOUBLING, UNEVEN, "float[4] s = {1,1,0.7,0.6}"])
def test_version_10_in_both_directions(mode, scales):
    check(resize(f'mode="{mode}"', scales, "s"), IMAGE, opset=10, targets=[19, 11, 7], **CLOSE)


def test_the_transformation_that_version_13_drops():
    attributes = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil"'
    text = resize(attributes, f"float[0] r = {{}}, {UNEVEN}", "r, s")
    check(text, IMAGE, opset=11, targets=[13, 9])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample_with_scales_at_run_time(mode):
    text = f"""(float[N,2,H,W] x, float[4] s) => (float[A,B,C,D] y) {{
        y = Upsample<mode="{mode}">(x, s) }}"""
    feed = IMAGE | {"s": [1, 1, 1.5, 3]}
    result = check(text, feed, opset=9, targets=[7, 21, 10], **CLOSE)
    assert operators(result.model) == ["Resize"]


def test_the_first_upsample():
    text = """(float[1,1,1,2] x) => (float[1,1,1,4] y) {
        y = Upsample<mode="bilinear", height_scale=1.0, width_scale=2.0>(x) }"""
    check(parse(text, 6), {"x": [[[[0, 2]]]]}, want=[[[[[[0, 1, 2, 2]]]]]], targets=[7, 9, 21])
