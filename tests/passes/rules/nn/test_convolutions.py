import numpy as np
import pytest

from harness import check, noise, operators, run_reference

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
FEED = {"x": noise(2, 4, 5, 6), "w": noise(4, 2, 3, 2), "b": noise(4)}


def conv(kind, attributes, shape="N,4,H,W", kernel="3,2", dtype="float"):
    inputs = f"{dtype}[{shape}] x, {dtype}[4,2,{kernel}] w, {dtype}[4] b"
    return f"({inputs}) => ({dtype}[A,B,C,D] y) {{ y = {kind}<group=2, {attributes}>(x, w, b) }}"


def attribute_names(result):
    (node,) = result.model.graph.node
    return {each.name for each in node.attribute}


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("kind", "shape"), [("Conv", "2,4,5,6"), ("ConvTranspose", "N,4,H,W")])
def test_same_padding_is_spelled_out(kind, shape, padding):
    text = conv(kind, f'auto_pad="{padding}", strides=[2,1]', shape)
    assert "auto_pad" not in attribute_names(check(text, FEED, targets=[10, 7], **CLOSE))


def test_strides_that_skip_elements_keep_their_alignment():
    check(
        conv("Conv", 'auto_pad="SAME_UPPER", strides=[5,6]', "2,4,5,6"), FEED, targets=[7], **CLOSE
    )


@pytest.mark.parametrize("without", [[], ["ConvTranspose"]])
def test_same_padding_does_not_grow_past_a_short_kernel(without):
    text = """(float[1,1,3] x, float[1,1,1] w) => (float[1,1,5] y, int64[3] s) {
        y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2]>(x, w) s = Shape<start=0>(y) }"""
    feed, want = {"x": [[[1, 2, 3]]], "w": [[[1]]]}, [[[[[1, 0, 2, 0, 3]]], [1, 1, 5]]]
    check(text, feed, want=want, opset=22, targets=[17, 7], without=without)


@pytest.mark.parametrize("wanted", ["10,11", "12,13"])
@pytest.mark.parametrize(("shape", "kernel"), [("2,4,5,6", "3,2"), ("N,4,H,W", "K,L")])
def test_output_shape_crops_or_grows(wanted, shape, kernel):
    text = conv("ConvTranspose", f"strides=[2,2], output_shape=[{wanted}]", shape, kernel)
    check(text, FEED, opset=22, targets=[17, 7], **CLOSE)


def test_output_shape_is_spelled_out_on_the_way_up():
    text = conv("ConvTranspose", "strides=[2,2], output_shape=[10,11]", "2,4,5,6")
    assert "output_shape" not in attribute_names(check(text, FEED, opset=7, targets=[22], **CLOSE))


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_as_a_matrix_product(kind):
    text = conv(kind, "strides=[2,3], dilations=[1,2], pads=[1,0,2,1]")
    empty = FEED | {"x": np.zeros((0, 4, 5, 6))}
    result = check(text, FEED, empty, targets=[13, 7], without=[kind], **CLOSE)
    assert "MatMul" in operators(result.model)


def test_doubles_keep_their_digits():
    text = conv("Conv", "pads=[1,1,1,1]", dtype="double")
    check(text, FEED, targets=[13], oracle=run_reference, without=["Conv"], atol=1e-13)


def test_symbolic_sizes_survive():
    text = """(float[N,4,H,W] x, float[4,4,3,3] w) => (float[A,B,C,D] y) {
        c = Conv<pads=[1,1,1,1]>(x, w) s = Shape(x) y = Reshape<allowzero=1>(c, s) }"""
    result = check(text, {"x": FEED["x"], "w": noise(4, 4, 3, 3)}, targets=[13], **CLOSE)
    assert "Tile" not in operators(result.model)
