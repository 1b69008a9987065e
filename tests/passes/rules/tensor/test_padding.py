import numpy as np
import pytest

import onnxc
from harness import check, operators, parse, refusal, run_reference

GRID = np.arange(24).reshape(2, 3, 4) - 5


def pad(constants, mode="constant", kind="float", shape="N,M,K"):
    value = "value" if "value" in constants else ""
    return f"""({kind}[{shape}] x) => ({kind}[A,B,C] y) <{constants}> {{
        y = Pad<mode="{mode}">(x, pads, {value}, axes) }}"""


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("kind", ["float", "int64", "uint8"])
def test_every_mode_with_unordered_negative_axes(mode, kind):
    text = pad("int64[4] pads = {1,2,2,0}, int64[2] axes = {-1,1}", mode, kind)
    padded = np.pad(GRID + 5, [(0, 0), (2, 0), (1, 2)], mode)
    check(text, {"x": GRID + 5}, want=[[padded]])


def test_constant_pads_stay_one_operator():
    result = check(pad("int64[2] pads = {1,2}, int64[1] axes = {-1}"), {"x": GRID})
    assert operators(result.model) == ["Pad"]


def test_fill_value_that_no_float_holds():
    constants = "int64[2] pads = {1,0}, double value = {0.1}, int64[1] axes = {0}"
    check(pad(constants, kind="double"), {"x": GRID})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_amounts_and_axes_at_run_time_may_crop(mode):
    text = f"""(float[N,3,4] x, int64[4] pads, int64[2] axes) => (float[A,B,C] y) {{
        y = Pad<mode="{mode}">(x, pads, , axes) }}"""
    check(
        text,
        {"x": GRID, "pads": [2, -1, -1, 1], "axes": [-1, 1]},
        {"x": GRID, "pads": [0, 0, 1, 0], "axes": [0, 2]},
    )


def test_strings_are_padded_with_the_empty_string():
    text = """(string[N] x) => (string[M] y) <int64[2] pads = {1,0}> { y = Pad(x, pads) }"""
    check(text, {"x": ["a"]}, want=[[["", "a"]]], targets=[11, 7])


def test_centre_crop_pad_puts_the_odd_element_last():
    text = """(float[N,M] x, int64[2] s) => (float[A,B] y) { y = CenterCropPad(x, s) }"""
    check(text, {"x": GRID[0], "s": [6, 1]}, {"x": GRID[0], "s": [2, 5]})


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ("int64[2] pads = {1,1}, int64[1] axes = {3}", "axis 3 is out of range"),
        ("int64[4] pads = {1,1,1,1}, int64[2] axes = {0,-3}", "name an axis twice"),
        ("int64[3] pads = {1,1,1}, int64[1] axes = {0}", "3 pads for 1 axes"),
        ("int64[2] pads = {1,1}, int64[1,1] axes = {0}", "axes have rank 2"),
    ],
)
def test_bad_axes_are_named(constants, cause):
    assert cause in refusal(pad(constants), 13)


def test_listed_axes_of_an_unknown_rank():
    text = """(float[N] flat, int64[R] s) => (float[A,B,C] y)
        <int64[2] pads = {1,2}, int64[1] axes = {-1}> {
        x = Reshape(flat, s) y = Pad(x, pads, , axes) }"""
    check(text, {"flat": GRID.ravel(), "s": GRID.shape}, targets=[17, 11])


@pytest.mark.parametrize("fill", ["nan", "-0.0", "-inf"])
def test_special_fill_values(fill):
    constants = f"int64[2] pads = {{1,0}}, float value = {{{fill}}}, int64[1] axes = {{0}}"
    check(pad(constants), {"x": GRID}, {"x": GRID[:0]}, targets=[7])


def test_complex_numbers_are_padded_by_concatenating():
    text = "(complex64[2] x) => (complex64[3] y) <int64[2] pads = {1,0}> { y = Pad(x, pads) }"
    model = onnxc.compile(parse(text), 9).model
    assert run_reference(model, {"x": np.array([1j, 2], np.complex64)})[0].tolist() == [0, 1j, 2]


def test_constant_int32_axes_pass_the_checker():
    text = pad("int64[2] pads = {1,2}, int32[1] axes = {-1}")
    check(text, {"x": GRID}, want=[[np.pad(GRID, [(0, 0), (0, 0), (1, 2)])]], targets=[19, 21, 22])
