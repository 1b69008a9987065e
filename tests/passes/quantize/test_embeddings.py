"""Quantized embedding tables, in each of their forms."""

import ml_dtypes
import numpy as np
import pytest

from harness import check, needs_current_kernels, operators, parse
from single_nodes import Fed, single, spread

DQ = "DequantizeLinear"
CONSTANTS = """<int8[3,4] k = {127, 120, -90, 25, 0, 1, 2, 3, -128, 7, 70, -7}, float s = {0.5},
    int8 z = {3}, float[3] rs = {1, 2, 3}, int8[3] rz = {1, 0, -1}, float[4] cs = {1, 2, 3, 4},
    float[3,2] bs = {1, 2, 3, 4, 5, 6}>"""
FLOATS = {"target_file": {"quantization": {"forms": []}}}


@pytest.mark.parametrize("indices", [[[2, -1, 0], [1, 1, -3]], [0], 1], ids=str)
@pytest.mark.parametrize(
    ("table", "axis"),
    [
        ("(k, s, z)", 0),
        ("<axis = 0>(k, rs, rz)", 0),
        ("<axis = 0>(k, rs, rz)", 1),
        ("<axis = -1>(k, cs)", 0),
        ("<axis = 1>(k, cs)", 1),
        ("<axis = 1, block_size = 2>(k, bs)", 0),
    ],
)
def test_levels_are_gathered_before_they_are_dequantized(table, axis, indices):
    rank = np.ndim(indices)
    ports = f"(int64{['', '[N]', '[N,M]'][rank]} i) => (float[{','.join('?' * (rank + 1))}] y)"
    text = f"{ports} {CONSTANTS} {{ w = {DQ}{table}  y = Gather<axis = {axis}>(w, i) }}"
    model = check(text, {"i": indices}, targets=[21], simplify=True).model
    is_one_row_of_blocks = "block" in table and not rank
    assert (operators(model)[0] == DQ) == is_one_row_of_blocks
    assert operators(check(text, {"i": indices}, targets=[21]).model) == [DQ, "Gather"]


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"runtime": "tract"}, ["Gather", DQ]),
        ({"runtime": "openvino"}, [DQ, "Gather"]),
        ({"runtime": "mnn"}, ["Gather"]),
        ({"dequantize": True}, ["Gather"]),
    ],
)
def test_a_table_of_levels_takes_the_form_that_the_target_has(options, kinds):
    text = f"(int64[2] i) => (float[2,4] y) {CONSTANTS} {{ q = Gather(k, i)  y = {DQ}(q, s, z) }}"
    result = check(parse(text, 17), {"i": [2, 0]}, targets=[17], **options)
    assert operators(result.model) == kinds


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
@needs_current_kernels
def test_a_table_of_blocks_becomes_floats_once(is_packed, has_zeros):
    data, zeros = spread(ml_dtypes.int4, 4, 40, bits=4), spread(ml_dtypes.int4, 4, 3, bits=4)
    if is_packed:
        data, zeros = spread("uint8", 4, 20), spread("uint8", 4, 2)
    scales = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    operands = data, Fed(np.array([[3, -1, 4]]), 1), scales, zeros if has_zeros else None
    source, feed = single("GatherBlockQuantized", *operands, block_size=16)
    options = {"targets": [21], "without": "com.microsoft", "rule": "absorbing.table_of_blocks"}
    assert DQ not in operators(check(source, feed, **options, **FLOATS).model)


def test_indices_may_have_the_type_of_the_levels():
    text = f"""(int32[2] i) => (float[2] y) <int32[3] k = {{7, -9, 300}}, float s = {{0.5}}>
        {{ q = Gather(k, i)  y = {DQ}(q, s) }}"""
    assert operators(check(text, {"i": [2, 0]}, targets=[21], dequantize=True).model) == ["Gather"]
