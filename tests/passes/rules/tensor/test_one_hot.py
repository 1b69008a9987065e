import numpy as np
import pytest

from harness import check

INDICES = [[0, 2, 3], [-1, -3, -4]]


@pytest.mark.parametrize("axis", [-1, -2, 0])
@pytest.mark.parametrize(("kind", "depth"), [("float", "int64"), ("int32", "float")])
def test_negative_and_outside_indices(axis, kind, depth):
    text = f"""(int64[N,M] i, {depth} d, {kind}[2] v) => ({kind}[A,B,C] y) {{
        y = OneHot<axis={axis}>(i, d, v) }}"""
    values = [-np.inf, np.nan] if kind == "float" else [7, -1]
    check(text, {"i": INDICES, "d": 3, "v": values}, targets=[10, 7])


def test_float_indices_and_depth_truncate():
    text = """(float[N] i) => (float[N,3] y) <float[1] d = {3.7}, float[2] v = {0,1}> {
        y = OneHot(i, d, v) }"""
    check(text, {"i": [1.9, -0.5, -1.5]}, want=[[np.eye(3)[[1, 0, 2]]]], targets=[9, 8])


def test_negative_indices_count_from_the_back_as_in_onnxruntime():
    text = """(int64[N] i) => (float[N,2] y) <int64 d = {2}, float[2] v = {0,1}> {
        y = OneHot(i, d, v) }"""
    check(text, {"i": [1, -1]}, opset=9, want=[[[[0, 1], [0, 1]]]], targets=[7, 11, 21])


def test_a_huge_unsigned_index_does_not_count_from_the_back():
    text = """(uint64[N] i) => (float[N,2] y) <int64 d = {2}, float[2] v = {0,1}> {
        y = OneHot(i, d, v) }"""
    check(text, {"i": [1, 2**64 - 1]}, want=[[[[0, 1], [0, 0]]]], targets=[8, 7])
