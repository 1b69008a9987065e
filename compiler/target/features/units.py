"""Faults in fusing a *unit*: DequantizeLinears, one operator, and a QuantizeLinear."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from onnxc.dialects.onnx.quantized import (
    CLAMPS,
    DQ,
    LAYERS,
    REARRANGING,
    Grids,
    Q,
    Weight,
    carried,
    is_unit,
    is_weight,
    quantizer_of,
    single_grid,
    unquantized_constants,
    weight_of,
)
from onnxc.dialects.onnx.traits import ELEMENTWISE
from onnxc.ir.dtypes import FLOAT, INT32, Array
from onnxc.ir.graph import Op, Value
from onnxc.ir.grids import Grid
from onnxc.target.features.feature import counted_last, feature

_WITH_A_KERNEL = ("Add", "Mul", "Sum")
_ARITHMETIC = (*_WITH_A_KERNEL, "Div", "Max", "Mean", "Min", "Mod", "Pow", "PRelu", "Sub")


def _is_from(value: Value, kind: str) -> bool:
    return value.op is not None and value.op.kind == kind


def _quantizers_after(op: Op) -> list[Op]:
    """Those that read its result, at once or behind a Relu."""
    users = [user for value in op.results[:1] for user in value.uses]
    users += [last for user in users if user.kind == "Relu" for last in user.results[0].uses]
    return [each for each in users if each.kind == Q]


def _readers(op: Op, passes: Callable[[Op], object]) -> list[Op]:
    """Those of its result, and those behind any that an optimizer sees through."""
    found = list(op.results[0].uses)
    for each in found:
        if passes(each):
            users = {user: None for value in each.results for user in value.uses}
            found += [user for user in users if user not in found]
    return found


def grids_ahead(op: Op) -> list[Grid]:
    """Those to which its result is rounded, at once or after moves and clamps."""
    readers = _readers(op, lambda each: each.kind in CLAMPS or carried(each))
    return [grid for each in readers if each.kind == Q and (grid := single_grid(each))]


def weight_for(kinds: Collection[str], op: Op) -> Weight | None:
    """What a DequantizeLinear gives, if an operator of one of these kinds reads it."""
    is_read = op.kind == DQ and any(user.kind in kinds for user in op.results[0].uses)
    return weight_of(op.results[0]) if is_read else None


def _is_centred(grid: Grid) -> bool:
    return bool((grid.zero == (sum(grid.dtype.limits) + 1) // 2).all())


def _has_one_kind_of_level(operands: list[Value], quantizers: list[Op]) -> bool:
    grids = [each and single_grid(each) for each in (*(x.op for x in operands), *quantizers)]
    return all(grids) and len({each.dtype for each in grids if each}) == 1


def _is_a_bias(value: Value, layer: Op) -> bool:
    """A constant with a number for each channel, which fits the sums of the layer's integers."""
    x, weight = layer.operands[0].op, weight_of(layer.operands[1])
    if not (x and weight and (grid := single_grid(x))):
        return True  # Nothing is fused.
    channels = (layer.results[0].shape or (0, 0))[1 if layer.kind == "Conv" else -1]
    if value.const is None or not value.const.shape[-1:] == (value.const.size,) == (channels,):
        return False
    room = abs(weight.grid.scale.ravel()) * float(grid.scale) * INT32.limits[1] / 2
    return room.size in (1, channels) and bool(np.all(abs(value.const.array().ravel()) <= room))


def misfused_operand(op: Op) -> Value | None:
    """The operand by which an unusual unit hangs together."""
    if not (op.operands and (quantizers := _quantizers_after(op))):
        return None
    first, *others = op.operands
    if op.kind in _ARITHMETIC and len(others) == 1:
        for product, bias in (op.operands, op.operands[::-1]):
            layer = product.op
            if layer and layer.kind == "MatMul" and bias.const and _is_from(layer.operands[0], DQ):
                return None if op.kind == "Add" and _is_a_bias(bias, layer) else product
    if not _is_from(first, DQ):
        return None
    if op.kind in _ARITHMETIC and all(_is_from(each, DQ) for each in others):
        is_usual = op.kind in _WITH_A_KERNEL and len(others) == 1
        is_usual = is_usual and _has_one_kind_of_level(op.operands, quantizers)
    elif op.kind in LAYERS and _is_from(others[0], DQ):
        is_usual = _has_one_kind_of_level([first], quantizers)
        is_usual = is_usual and all(_is_a_bias(each, op) for each in others[1:])
    else:
        is_dilated = op.kind == "MaxPool" and max(op.attr("dilations") or [1]) > 1
        is_usual = op.kind != "Sigmoid" and not is_dilated
    return None if is_usual else first


@counted_last
@feature(
    """(float[3] x, float[3] v) => (float[3] y) <float s = {0.0625}, int8 z = {0}> {
    p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)
    q = QuantizeLinear(v, s, z)  b = DequantizeLinear(q, s, z)
    d = Sub(a, b)  r = QuantizeLinear(d, s, z)  y = DequantizeLinear(r, s, z) }""",
    v=[2, 1, -1],
)
def unusual_units(op: Op) -> bool:
    """Between pairs it is a Sigmoid, or arithmetic, a layer or a MaxPool that is not plain."""
    return misfused_operand(op) is not None


@counted_last
@feature(
    """(float[1,1,3,3] x) => (float[1,1,2,2] y) <float s = {0.0625}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    y = MaxPool<kernel_shape=[2,2]>(d) }"""
)
def unrounded_pools(op: Op) -> bool:
    """A MaxPool of floats has no QuantizeLinear after it, and its first operands lead to one."""
    if op.kind != "MaxPool" or op.operands[0].dtype is not FLOAT:
        return False
    if (users := op.results[0].uses) and all(each.kind == Q for each in users):
        return False
    earlier = op.operands[0].op
    while earlier and earlier.kind != Q:
        earlier = earlier.operands[0].op if earlier.operands else None
    return earlier is not None


@counted_last
@feature(
    """(uint8[3] x) => (int8[3] y) <float s = {0.0625}, uint8 u = {0}, int8 z = {0}> {
    d = DequantizeLinear(x, s, u)  t = Tanh(d)  y = QuantizeLinear(t, s, z) }"""
)
def mixed_levels(op: Op) -> bool:
    """Moves or elementwise functions lead from levels to a QuantizeLinear with another type."""
    first: Op | None
    if op.kind == Q:
        first, quantizers = op.operands[0].before(REARRANGING).op, [op]
        first = first if first and first.kind == DQ else None
    elif op.kind in ELEMENTWISE:
        first, quantizers = op, _quantizers_after(op)
    else:
        return False
    while first and first.kind in ELEMENTWISE:
        first = first.operands[0].op
    if first is None or first.kind != DQ:
        return False
    return any(each.results[0].dtype is not first.operands[0].dtype for each in quantizers)


@counted_last
@feature(
    """(float[1,2,1,2] x) => (float[1,1,1,2] y)
    <float s = {0.0625}, uint8 z = {128}, float[1,2,1,1] w = {500, 0.5}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  c = Conv(d, w)
    r = QuantizeLinear(c, s, z)  y = DequantizeLinear(r, s, z) }""",
    x=[[[[0, 0]], [[3, -2]]]],
)
def float_constants(op: Op) -> bool:
    """Between pairs, it computes on a constant of several floats that is not quantized."""
    if not any(each.const and each.const.size > 1 for each in unquantized_constants(op)):
        return False
    computed = [each for each in op.operands[:2] if each.const is None]
    is_after_pairs = bool(computed) and all(map(Grids().is_quantized, computed))
    return is_after_pairs and bool(grids_ahead(op))


@counted_last
@feature(
    """(float[1,2] x) => (float[1,2] y) <float s = {0.0625}, uint8 z = {128},
    int8[2,2] m = {1,2,3,5}, float[2] t = {0.5, 0.25}, int8[2] u = {0,0}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    w = DequantizeLinear(m, t, u)  y = MatMul(d, w) }"""
)
def stray_weights(op: Op) -> bool:
    """A quantized weight is read by an operator that is not between pairs."""
    return op.kind == DQ and is_weight(op.results[0]) and not all(map(is_unit, op.results[0].uses))


@counted_last
@feature(
    """(float[1,2] x) => (float[1,2] y) <float[2] s = {0.5, 0.25}, int8[2] z = {0,0}> {
    q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
)
def unusual_channels(op: Op) -> bool:
    """It has a list of scales, other than for the output channels of a layer's weights or bias."""
    if op.kind not in (Q, DQ) or op.operands[1].static_shape in ((), (1,)) or op.attr("block_size"):
        return False
    value = op.results[0]
    if (weight := weight_of(value)) is None:
        return True
    return any(weight.grid.axis != _channel_axis(user, value) for user in value.uses)


def _channel_axis(layer: Op, weight: Value) -> int | None:
    """The axis of this operand that has an element for each channel of the result."""
    last = len(weight.shape or ()) - 1
    if layer.kind not in LAYERS or weight is layer.operands[0]:
        return None
    if weight is not layer.operands[1]:
        return last
    if layer.kind == "MatMul":
        return last if last == 1 else None
    if layer.kind == "ConvTranspose":
        return 1 if layer.attr("group") == 1 else None
    return int(layer.kind == "Gemm" and not layer.attr("transB"))


@feature(
    """(float[1,2] x) => (float[1,2] y) <float s = {0.0625}, uint8 z = {128},
    int8[2,2] m = {-128,2,3,127}, float[2] t = {0.01, 0.02}, int8[2] u = {-9,7}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(m, t, u)
    p = MatMul(d, w)  r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z) }"""
)
def asymmetric_weights(op: Op) -> bool:
    """A layer's weights have a list of scales or 16 bits, and a zero point that is off centre."""
    if (weight := weight_for(LAYERS, op)) is None:
        return False
    grid = weight.grid
    return (grid.axis is not None or grid.dtype.bits == 16) and not _is_centred(grid)


def spare_levels(weight: Weight) -> Array:
    """For each zero point, 1 if its weights leave the lowest level unused, and else 0."""
    levels, grid = weight
    others = tuple(axis for axis in range(len(levels.shape)) if axis != grid.axis)
    return np.asarray(levels.array().min(others, initial=1) > grid.dtype.limits[0], np.int32)


@counted_last
@feature(
    """(float[1,3,1,1] x) => (float[1,1,1,1] y) <float s = {0.0625}, uint8 z = {20},
    int8[1,3,1,1] k = {124,-62,-62}, int8 u = {0}, float t = {0.03125}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(k, s, u)
    c = Conv(d, w)  r = QuantizeLinear(c, t, z)  y = DequantizeLinear(r, t, z) }""",
    x=[[[[14]], [[14]], [[13.875]]]],
)
def centred_weights(op: Op) -> bool:
    """A layer's bytes have the middle level for their zero point, and could do with a lower one."""
    weight = weight_for(LAYERS, op)
    if weight is None or weight.grid.dtype.bits != 8 or weight.grid.block:
        return False
    return _is_centred(weight.grid) and bool(spare_levels(weight).any())


def level_widths(op: Op) -> list[int]:
    """For a unit, the bits of its result's levels, and then those of its first two operands'."""
    if not (is_unit(op) and (last := quantizer_of(op.results[0]))):
        return []
    levels = (each.op.operands[0] for each in op.operands[:2] if each.op and each.op.kind == DQ)
    return [each.dtype.bits for each in (last.results[0], *levels)]


@counted_last
@feature(
    """(float[1,1,1,2] x) => (float[1,2,1,2] y) <float s = {0.0625}, uint8 z = {128},
    int8[2,1,1,1] k = {40,-9}, float[2] f = {0.0625, 0.125}, int8[2] u = {0,0},
    float t = {0.001}, uint16 v = {32768}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    w = DequantizeLinear<axis=0>(k, f, u)  c = Conv(d, w)
    r = QuantizeLinear(c, t, v)  y = DequantizeLinear(r, t, v) }""",
    opset=21,
)
def mixed_widths(op: Op) -> bool:
    """A layer between pairs has levels of 16 bits, and its input or its result has fewer."""
    widths = level_widths(op) if op.kind in LAYERS else []
    return 16 in widths and min(widths[:2]) < 16


@counted_last
@feature(
    """(float[1,1,2,2] x) => (float[1,1,2,2] y)
    <float s = {0.00005}, uint16 z = {0}, float t = {0.000036}, uint16 v = {33000}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  l = Log(d)
    r = QuantizeLinear(l, t, v)  y = DequantizeLinear(r, t, v) }""",
    opset=21,
    x=[[[[0.3, 0.5], [2, 3.25]]]],
)
def wide_levels(op: Op) -> bool:
    """It is between pairs, and has levels of 16 bits."""
    return 16 in level_widths(op)


@counted_last
@feature(
    """(float[2,3] x) => (float[2,2] y)
    <float s = {0.0625}, int8 z = {0}, int8[3,2] m = {1,2,3,5,-7,4}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(m, s, z)
    p = MatMul(d, w)  r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z) }"""
)
def quantized_rows(op: Op) -> bool:
    """A QuantizeLinear reads an input that has two or three axes, or is a factor of a product."""
    if op.kind != Q or (x := op.operands[0].before(("Cast",))).op or x.const:
        return False
    readers = _readers(op, lambda each: each.kind in {Q, DQ} | REARRANGING)
    return len(x.shape or ()) in (2, 3) or any(each.kind in ("Gemm", "MatMul") for each in readers)


def _stands_in_for(grid: Grid, own: Grid) -> bool:
    """Whether it is at least half as fine, and covers the other but for a step."""
    (low, high), (least, most) = (np.multiply(each.steps, each.scale) for each in (grid, own))
    return bool(grid.scale <= 2 * own.scale and max(low - least, most - high) <= grid.scale)


@counted_last
@feature(
    """(float[1,1,2,2] x) => (float[1,1,1,1] y) <float s = {0.002}, uint8 z = {128}> {
    t = Sin(x)  m = GlobalAveragePool(t)
    q = QuantizeLinear(m, s, z)  y = DequantizeLinear(q, s, z) }""",
    x=[[[[1.5, -0.5], [-0.4, 0.1]]]],
)
def untied_grids(op: Op) -> bool:
    """It is no move, and has a grid on one side that would not do for the other."""
    if not op.results or not op.operands or carried(op):
        return False
    before, after = Grids().of(op.operands[0]), grids_ahead(op)
    if before is None or not after:
        return before is not None or bool(after)
    return not all(_stands_in_for(before, each) for each in after)


@counted_last
@feature(
    """(float[3] x) => (float[3] y)
    <float s = {0.03125}, uint8 z = {255}, float t = {0.00002}, uint8 u = {0}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  g = Sigmoid(d)
    r = QuantizeLinear(g, t, u)  y = DequantizeLinear(r, t, u) }""",
    x=[-7, -6, -5.5],
)
def narrow_sigmoids(op: Op) -> bool:
    """A Sigmoid between pairs has steps that are less than half of 1/255."""
    is_quantized = op.kind == "Sigmoid" and Grids().of(op.operands[0]) is not None
    return is_quantized and any(each.scale < 0.5 / 255 for each in grids_ahead(op))


def attention_operands(op: Op) -> list[Value]:
    """Those of a MatMul whose makers an optimizer may take into it."""
    if op.kind != "MatMul" or any(map(_is_fixed, op.operands)):
        return []
    found = []
    for value in op.operands:
        maker = value.before({Q, DQ} | REARRANGING).op
        if maker is None or not any(map(Grids().is_quantized, op.operands + maker.operands)):
            continue
        scales = any(_is_fixed(v) and set(v.shape or ()) <= {1} for v in maker.operands)
        if maker.kind == "Softmax" or (maker.kind in ("Div", "Mul") and scales):
            found.append(value)
    return found


def _is_fixed(value: Value) -> bool:
    return value.const is not None or is_weight(value)


@counted_last
@feature(
    """(float[1,2,4,3] x, float[1,2,3,4] k) => (float[1,2,4,3] y)
    <float s = {0.0078125}, uint8 z = {120}, float t = {0.00390625}, uint8 u = {0}> {
    a = Tanh(x)  aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)
    b = Sin(k)  bq = QuantizeLinear(b, s, z)  bd = DequantizeLinear(bq, s, z)
    c = MatMul(ad, bd)  cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
    p = Softmax(cd)  pq = QuantizeLinear(p, t, u)  pd = DequantizeLinear(pq, t, u)
    o = MatMul(pd, ad)  oq = QuantizeLinear(o, s, z)  y = DequantizeLinear(oq, s, z) }"""
)
def quantized_attention(op: Op) -> bool:
    """A MatMul of two activations reads a quantized Softmax, or a quantized product by a number."""
    return bool(attention_operands(op))
