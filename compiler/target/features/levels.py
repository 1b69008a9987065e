"""Faults of kernels that read levels, where the same operator is right on floats."""

from __future__ import annotations

import math
from collections.abc import Collection

from onnxc.dialects.onnx.quantized import (
    CLAMPS,
    DQ,
    LAYERS,
    Grids,
    Q,
    carried,
    is_implied,
    is_weight,
)
from onnxc.dialects.onnx.traits import MOVES
from onnxc.ir.dtypes import UINT8
from onnxc.ir.graph import Op, Value
from onnxc.target.features.feature import counted_last, feature
from onnxc.target.features.kernels import negative_indices
from onnxc.target.features.units import grids_ahead, level_widths, weight_for

_SUMS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")
_PASSED = MOVES | set("""
    Add AveragePool Clip Div GlobalAveragePool GlobalMaxPool LeakyRelu MaxPool Mul Neg PRelu
    ReduceMax ReduceMean ReduceMin ReduceSum Relu Resize Sub
""".split())  # fmt: skip
"""An optimizer may move a DequantizeLinear from before these to behind them."""


def _may_be_levels(value: Value, passed: Collection[str]) -> bool:
    """Whether the first operands that are computed lead back to a quantized activation."""
    while (op := value.op) and op.kind in passed:
        computed = [each for each in op.operands if not (each.const or is_weight(each))]
        if not computed:
            return False
        value = computed[0]
    return op is not None and op.kind == DQ


@counted_last
@feature(
    """(float[4,1,4] x) => (float[4,1,1] y) <float s = {0.125}, uint8 z = {100}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = GlobalAveragePool(d) }"""
)
def summed_levels(op: Op) -> bool:
    """It is a sum or a mean of a quantized value that has three axes."""
    if op.kind not in _SUMS:
        return False
    x = op.operands[0]
    return len(x.shape or ()) == 3 and _may_be_levels(x, _PASSED)


@counted_last
@feature(
    """(float[1,4] x) => (float[3,4] y)
    <float s = {0.125}, uint8 z = {100}, int64[4] p = {1,0,1,0}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Pad(d, p) }"""
)
def padded_levels(op: Op) -> bool:
    """It pads a quantized value with another number than 0, or on an axis that may be 1 long."""
    is_filling = op.kind == "Pad" and op.attr("mode") == "constant"
    if not (is_filling and _may_be_levels(op.operands[0], _PASSED | LAYERS)):
        return False
    before, after = op.operands[0].shape, op.results[0].shape
    if before is None or after is None or not carried(op):
        return True
    changed = (old for old, new in zip(before, after) if old != new)
    return not all(isinstance(each, int) and each > 1 for each in changed)


@feature(
    """(int64[2] i) => (float[2,2] y)
    <uint8[2,2] k = {9,200,70,31}, float[2] s = {0.5, 0.125}, uint8[2] z = {128,128}> {
    w = DequantizeLinear<axis=1>(k, s, z)  y = Gather(w, i) }""",
    i=[1, 0],
)
def column_scales(op: Op) -> bool:
    """A Gather reads a weight that has a list of scales along another axis than its first."""
    weight = weight_for(["Gather"], op)
    return weight is not None and bool(weight.grid.axis) and not weight.grid.block


@feature(
    """(float[1,2,1,2] x) => (float[1,1,1,2] y)
    <float s = {0.125}, uint8 z = {0}, uint8[2,1,1,1] k = {100,150}, uint8 u = {128}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    w = DequantizeLinear(k, s, u)  y = ConvTranspose(d, w) }"""
)
def transposed_zero_points(op: Op) -> bool:
    """A ConvTranspose reads a weight whose zero point is not 0."""
    weight = weight_for(["ConvTranspose"], op)
    return weight is not None and not weight.grid.is_symmetric


@feature(
    """(float[1,2,2,4] x) => (float[1,1,2,4] y)
    <float s = {0.125}, uint8 z = {99}, uint8[1,2,1,1] k = {10,6}, uint8 u = {0}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    w = DequantizeLinear(k, s, u)  c = Conv(d, w)
    r = QuantizeLinear(c, s, z)  y = DequantizeLinear(r, s, z) }"""
)
def positive_filters(op: Op) -> bool:
    """A Conv reads a weight of uint8 whose zero point is 0."""
    weight = weight_for(["Conv"], op)
    return weight is not None and weight.grid.dtype is UINT8 and weight.grid.is_symmetric


@feature(
    """(int64[2] i) => (float[2] y) <uint8[3] k = {9,200,70}, float s = {0.5}, uint8 z = {128}> {
    w = DequantizeLinear(k, s, z)  g = Gather(w, i)
    q = QuantizeLinear(g, s, z)  y = DequantizeLinear(q, s, z) }""",
    i=[-1, 0],
)
def negative_lookups(op: Op) -> bool:
    """A Gather from a quantized value has an index that may be negative."""
    return op.kind == "Gather" and negative_indices(op) and Grids().is_quantized(op.operands[0])


@counted_last
@feature(
    """(float[1,2,1,2] x) => (float[1,2,1,2] y) <float s = {0.0625}, uint8 z = {128},
    int8[2,2,1,1] k = {16,0,16,16}, float a = {0}, float b = {12}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(k, s)
    c = Conv(d, w)  r = QuantizeLinear(c, s, z)  e = DequantizeLinear(r, s, z)
    l = Clip(e, a, b)  t = QuantizeLinear(l, s, z)  y = DequantizeLinear(t, s, z) }""",
    x=[[[[-2, 1]], [[-1, 3]]]],
)
def clipped_levels(op: Op) -> bool:
    """A Clip is between pairs, and the second has levels past its limits."""
    if op.kind != "Clip" or Grids().of(op.operands[0]) is None:
        return False
    return not all(is_implied(op, each) for each in grids_ahead(op))


@counted_last
@feature(
    """(float[1,2,2,3] x) => (float[1,2,2,5] y) <float s = {0.0625}, uint8 z = {0},
    float t = {0.125}, uint8 u = {120}, int64[8] p = {0,0,0,1,0,0,0,1}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  f = Pad<mode="reflect">(d, p)
    r = QuantizeLinear(f, t, u)  y = DequantizeLinear(r, t, u) }""",
    x=[[[[-3, 1, 2]] * 2] * 2],
)
def regridded_moves(op: Op) -> bool:
    """A move or a clamp leads to another grid of the same scale, or a Pad to any other grid."""
    own = Grids().of(op.operands[0]) if op.kind in CLAMPS or carried(op) else None
    if own is None:
        return False
    others = (each for each in grids_ahead(op) if not own.same(each))
    return any(
        op.kind == "Pad" or math.isclose(each.scale, own.scale, rel_tol=1e-6) for each in others
    )


@counted_last
@feature(
    """(float[1,4] x) => (float[1,4] y)
    <float s = {0.0625}, uint8 z = {128}, float t = {0.006}, uint8 u = {142}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  p = Softmax(d)
    r = QuantizeLinear(p, t, u)  y = DequantizeLinear(r, t, u) }"""
)
def shifted_probabilities(op: Op) -> bool:
    """A Softmax between pairs has a zero point above the middle level."""
    is_quantized = op.kind == "Softmax" and Grids().of(op.operands[0]) is not None
    return is_quantized and any(sum(each.steps) < -1 for each in grids_ahead(op))


@counted_last
@feature(
    """(float[2,2] x, float[2,2] v) => (float[2,2] y) <float s = {0.0078125}, uint16 z = {32768}> {
    p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)
    q = QuantizeLinear(v, s, z)  b = DequantizeLinear(q, s, z)
    m = MatMul(a, b)  r = QuantizeLinear(m, s, z)  y = DequantizeLinear(r, s, z) }""",
    opset=21,
    v=[[0.5, -0.75], [0.25, 0.875]],
)
def wide_products(op: Op) -> bool:
    """A MatMul between pairs has a second factor that is computed, and has 16 bits."""
    is_computed = op.kind == "MatMul" and not is_weight(op.operands[1])
    return is_computed and level_widths(op)[2:] == [16]


@counted_last
@feature(
    """(float[1,2,2] x) => (float[1,2,2] y)
    <float s = {0.0625}, uint8 z = {128}, float[2,2] w = {1,-1,0.5,0.25}, float[2] b = {1,-2}> {
    p = MatMul(x, w)  a = Add(p, b)  q = QuantizeLinear(a, s, z)  y = DequantizeLinear(q, s, z) }"""
)
def rounded_biases(op: Op) -> bool:
    """A pair follows the Add of a bias to a product by float weights, other than a matrix."""
    if op.kind != "Add" or len(op.results[0].shape or ()) == 2:
        return False
    makers = [each.op for each in op.operands if each.const is None]
    layer = makers[0] if len(makers) == 1 else None
    return bool(layer and layer.kind == "MatMul" and layer.operands[1].const and grids_ahead(op))


@counted_last
@feature(
    """(float[1,1,1,3] x) => (float[1,1,1,3] c, float[1,1,1,3] y)
    <float s = {0.0078125}, uint8 z = {128}, float a = {-9}, float b = {9}> {
    t = Neg(x)  c = Clip(t, a, b)  q = QuantizeLinear(c, s, z)  y = DequantizeLinear(q, s, z) }"""
)
def rounded_outputs(op: Op) -> bool:
    """A QuantizeLinear reads the result of a clamp, which is an output too."""
    x = op.operands[0] if op.kind == Q else None
    return bool(x and x.op and x.op.kind in CLAMPS and any(u.kind == "return" for u in x.uses))


@feature(
    """(float[1,1,8,8] x) => (float[1,1,1,1] y) <float s = {0.5}, uint8 z = {100},
    int8[1,1,1,1] k = {40}, int8 u = {-1}, int32[1] n = {3}, float t = {0.25}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(k, s, u)
    b = DequantizeLinear(n, t)  c = Conv<strides=[8,8]>(d, w, b)
    r = QuantizeLinear(c, s, z)  y = DequantizeLinear(r, s, z) }"""
)
def quantized_patches(op: Op) -> bool:
    """A Conv has a stride of 8 or more, and a pair on either side."""
    is_long = op.kind == "Conv" and max(op.attr("strides") or [1]) >= 8
    return is_long and (Grids().is_quantized(op.operands[0]) or bool(grids_ahead(op)))


@feature(
    """(float[1,2,2,2] x) => (float[1,2,1,1] y)
    <float s = {0.125}, uint8 z = {100}, int8[2,1,1,1] k = {8,-4}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(k, s)
    c = Conv<group=2, strides=[2,2]>(d, w)
    r = QuantizeLinear(c, s, z)  y = DequantizeLinear(r, s, z) }"""
)
def halved_colours(op: Op) -> bool:
    """A quantized depthwise Conv of 2 to 4 channels has strides of 2, and a kernel below 3."""
    if op.kind != "Conv" or list(op.attr("strides") or ()) != [2, 2]:
        return False
    count, depth, *kernel = op.operands[1].static_shape or (0, 0, 0)
    is_small = depth == 1 and 2 <= count == op.attr("group") <= 4 and min(kernel) < 3
    return is_small and Grids().is_quantized(op.operands[0])
