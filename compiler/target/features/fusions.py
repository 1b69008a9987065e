"""Neighbourhoods that a toolchain's optimizer takes for something else, or alone can compute."""

from __future__ import annotations

import math

from onnxc.dialects.onnx.quantized import CLAMPS
from onnxc.dialects.onnx.traits import BROADCASTING, ELEMENTWISE, MOVES, RESHAPES
from onnxc.ir.dtypes import FLOAT
from onnxc.ir.graph import Op, Value
from onnxc.ir.range_analysis import range_of
from onnxc.target.features.feature import counted_last, feature
from onnxc.target.features.kernels import inner_axis, list_of
from onnxc.target.features.outlines import misread_operand

_TINY = 1e-6

_ELEMENTWISE_REACH = 8


def _is_number(value: Value, number: float) -> bool:
    if value.const is None or value.const.shape not in ((), (1,)):
        return False
    return math.isclose(value.const.array().item(), number, rel_tol=1e-6)


def only_user(op: Op | None, kind: str) -> Op | None:
    users = list(op.results[0].uses) if op else []
    return users[0] if len(users) == 1 and users[0].kind == kind else None


def _is_half_of(value: Value, x: Value) -> bool:
    if (op := value.op) is None or op.kind != "Mul" or len(value.uses) != 1:
        return False
    return any(a is x and _is_number(b, 0.5) for a, b in (op.operands, op.operands[::-1]))


def _is_in_a_gelu(erf: Op) -> bool:
    """`x * (Erf(x / sqrt(2)) + 1) / 2`, with the half on either factor or on their product."""
    scaling = erf.operands[0].op
    if not (scaling and scaling.kind in ("Div", "Mul") and only_user(scaling, "Erf")):
        return False
    (x, factor), gate = scaling.operands, only_user(erf, "Add")
    if not (gate and any(_is_number(each, 1) for each in gate.operands)):
        return False
    first = only_user(gate, "Mul")
    if not (first and _is_number(factor, 2 ** (0.5 if scaling.kind == "Div" else -0.5))):
        return False
    if any(_is_half_of(each, x) for each in first.operands):
        return True
    if (last := only_user(first, "Mul")) is None:
        return False
    if _is_half_of(first.results[0], gate.results[0]):
        return last.operands[0] is x
    return first.operands[0] is x and _is_number(last.operands[1], 0.5)


@feature("(float[2] x) => (float[2] y) { y = Erf(x) }")
def lone_erf(op: Op) -> bool:
    """An Erf is not part of a GELU as exporters write it."""
    return op.kind == "Erf" and not _is_in_a_gelu(op)


def temperature_of(softmax: Op) -> Value | None:
    """The constant of rank 0 by which its operand has just been multiplied."""
    product = softmax.operands[0].op
    factors = product.operands if product and product.kind == "Mul" else ()
    return next((each for each in factors if each.const and each.shape == ()), None)


@feature("(float[2,3] x) => (float[2,3] y) <float t = {-2}> { s = Mul(x, t)  y = Softmax(s) }")
def unusual_temperatures(op: Op) -> bool:
    """A Softmax reads a product with a scalar, which is not positive or is on an inner axis."""
    factor = temperature_of(op) if op.kind == "Softmax" else None
    if factor is None or factor.const is None:
        return False
    return inner_axis(op) or not factor.const.array() > 0


@feature(
    """(float[2,2,1,2] x) => (float[2,2,1] y) <int64[3] s = {2,2,2}, float[2,1] w = {3,5}> {
    r = Reshape(x, s)  y = MatMul(r, w) }"""
)
def reshaped_batches(op: Op) -> bool:
    """A MatMul by a constant matrix reads several matrices that were just reshaped."""
    if op.kind != "MatMul":
        return False
    x, weight = op.operands
    is_layer = weight.const is not None and len(weight.const.shape) == 2
    is_reshaped = x.op is not None and x.op.kind in RESHAPES
    return is_layer and is_reshaped and any(size != 1 for size in (x.shape or ())[:-2])


@feature("(float[4] x) => (float[2,2] y) <int64[2,2] i = {3,0,1,1}> { y = Gather(x, i) }")
def shaped_indices(op: Op) -> bool:
    """A Gather from a vector has constant indices with several axes."""
    if op.kind != "Gather":
        return False
    data, indices = op.operands
    return len(data.shape or ()) == 1 and indices.const is not None and len(indices.const.shape) > 1


@counted_last
@feature(
    """(float[2] x, float[2] z) => (float[2] y) {
    s = Softplus(z)  t = Tanh(s)  y = Mul(x, t) }""",
    z=[-1, 3],
)
def near_misses(op: Op) -> bool:
    """It ends what only looks like a spelled-out activation, norm or linear layer."""
    return misread_operand(op) is not None


def _is_convolved(value: Value) -> bool:
    """Whether it comes from a Conv, with nothing after that but constant factors and offsets."""
    while value.op and value.op.kind in ("Add", "BatchNormalization", "Div", "Mul", "Sub"):
        value, *others = sorted(value.op.operands, key=lambda each: each.const is not None)
        if not all(each.const for each in others):
            return False
    return value.op is not None and value.op.kind == "Conv"


def convolved_summand(op: Op) -> Value | None:
    """The result of a Conv, if it is added to a computed value and one of them is broadcast."""
    if op.kind not in ("Add", "Sum") or len(op.operands) != 2 or not all(v.op for v in op.operands):
        return None
    x, y = (value.shape or () for value in op.operands)
    is_broadcast = len(x) != len(y) or any((a == 1) != (b == 1) for a, b in zip(x, y))
    return next(filter(_is_convolved, op.operands), None) if is_broadcast else None


@counted_last
@feature(
    """(float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {3}> {
    m = GlobalAveragePool(x)  c = Conv<kernel_shape=[1,1]>(x, w)  y = Add(c, m) }"""
)
def broadcast_residuals(op: Op) -> bool:
    """It adds the result of a Conv and a computed value of another shape."""
    return convolved_summand(op) is not None


@counted_last
@feature(
    """(float[1,1,3] x) => (float[1,1,3] y) <float[1,1,1] w = {3}, float[1] s = {2}> {
    c = Conv<kernel_shape=[1]>(x, w)  y = InstanceNormalization(c, s, s) }"""
)
def norms_after_layers(op: Op) -> bool:
    """An instance or group norm reads computed data of another rank than 4."""
    # A runtime may keep what layers compute in a layout of its own, until something moves it.
    if op.kind not in ("GroupNormalization", "InstanceNormalization"):
        return False
    x = op.operands[0]
    return len(x.shape or ()) != 4 and x.op is not None and x.op.kind not in MOVES - {"Concat"}


def _borders_a_product(value: Value, is_ahead: bool) -> bool:
    """Whether a MatMul is ahead of it, or behind it, past a few elementwise operators."""
    values = {value}
    for _ in range(_ELEMENTWISE_REACH):
        ops = [op for each in values for op in (each.uses if is_ahead else [each.op]) if op]
        if any(op.kind == "MatMul" for op in ops):
            return True
        passed = (op for op in ops if op.kind in ELEMENTWISE | BROADCASTING | {"Transpose"})
        values = {each for op in passed for each in (op.results if is_ahead else op.operands)}
    return False


@counted_last
@feature(
    """(float[1,2,2,3] q, float[1,2,3,2] k, float[1,2,2,3] v) => (float[1,2,2,3] y)
    <float c = {0.01}> { u = Mul(q, c)  m = MatMul(u, k)  s = Softmax(m)  o = MatMul(s, v)
    y = Transpose<perm=[0,2,1,3]>(o) }"""
)
def square_heads(op: Op) -> bool:
    """Beside a MatMul, a Transpose swaps heads and tokens, of which there are equally many."""
    shape = op.operands[0].shape if op.kind == "Transpose" else None
    if not shape or op.attr("perm") not in ((0, 2, 1, 3), (0, 2, 3, 1)):
        return False
    is_square = op.results[0].shape == shape and shape[1] != 1
    sides = (op.operands[0], False), (op.results[0], True)
    return is_square and any(_borders_a_product(*side) for side in sides)


@feature(
    """(float[2,3] a, float[3,2] b) => (float[2,2] y) <float[2] c = {1,2}> {
    m = MatMul(a, b)  y = Add(m, c) }"""
)
def unusual_biases(op: Op) -> bool:
    """A constant is added to a product of matrices, which has no weights or gets a column."""
    for value, bias in (op.operands, op.operands[::-1]) if op.kind == "Add" else ():
        if bias.const and value.op and value.op.kind == "MatMul" and len(value.shape or ()) == 2:
            is_column = bias.const.size > 1 and bias.const.shape[-1] == 1
            return is_column or value.op.operands[1].const is None
    return False


@feature("(float[2] x) => (float[2] y) <float c = {1e-9}> { m = Max(x, c)  y = Log(m) }", x=[0, 1])
def tiny_floors(op: Op) -> bool:
    """A Max or a Clip has a constant floor so near to zero that it passes for a Relu's."""
    floors = op.inputs[1:2] if op.kind == "Clip" else op.inputs if op.kind == "Max" else []
    numbers = (v.const.array().item() for v in floors if v and v.const and v.const.size == 1)
    return any(isinstance(each, float) and 0 < abs(each) <= _TINY for each in numbers)


@feature("(int32[1] x) => (int32[1] y) <int32 c = {3}> { y = Div(x, c) }", x=[2**30 + 2])
def large_quotients(op: Op) -> bool:
    """A constant divides integers that may be too large to be divided as floats."""
    if op.kind != "Div" or not (op.results[0].dtype.is_integer and op.operands[1].const):
        return False
    return bool(range_of(op.operands[0]).peak >= 2 ** (FLOAT.digits - 1))


def _moved_from(value: Value) -> Value:
    """An optimizer exchanges a move with these: functions of one value, and of constants."""
    while value.op and value.op.kind in ELEMENTWISE | BROADCASTING:
        computed = [each for each in value.op.operands if not each.const]
        if len(computed) != 1 or computed[0].shape != value.shape:
            break
        value = computed[0]
    return value


def _before_reshapes(value: Value) -> Value:
    while (maker := (value := _moved_from(value)).op) and maker.kind in RESHAPES:
        value = maker.operands[0]
    return value


def _passes_for_a_squeeze(more: Value, fewer: Value) -> bool:
    """All lengths but one occur in the shorter shape too, and yet that is not the rest of them."""
    long, short = more.static_shape, fewer.static_shape
    if not (long and short and len(long) == len(short) + 1):
        return False
    lost = [axis for axis, size in enumerate(long) if size not in short]
    return len(lost) == 1 and long[: lost[0]] + long[lost[0] + 1 :] != short


@feature(
    """(float[2,2,1,3] x) => (float[2,1,6] y) <int64[3] s = {2,1,6}> {
    t = Transpose<perm=[0,2,1,3]>(x)  y = Reshape(t, s) }"""
)
def false_squeezes(op: Op) -> bool:
    """Beside a Transpose, two axes are merged or split, and only one of their lengths is new."""
    if op.kind == "Transpose":
        return _passes_for_a_squeeze(op.operands[0], _before_reshapes(op.operands[0]))
    if op.kind not in RESHAPES or (maker := (x := _before_reshapes(op.operands[0])).op) is None:
        return False
    return maker.kind == "Transpose" and _passes_for_a_squeeze(x, op.results[0])


@feature(
    """(float[1,3,2,1] x) => (float[1,3,2,1] y)
    <int64[2] s = {3,2}, float[2,2] w = {1,2,3,5}, int64[4] t = {1,3,2,1}> {
    r = Reshape(x, s)  p = MatMul(r, w)  y = Reshape(p, t) }"""
)
def undone_merges(op: Op) -> bool:
    """A Reshape of a matrix product restores the axes that were merged into its inner length."""
    product = _before_reshapes(op.operands[0]).op if op.kind in RESHAPES else None
    if product is None or product.kind not in ("Gemm", "MatMul"):
        return False
    rows = product.operands[0]
    old, merged, new = _before_reshapes(rows).shape, rows.shape, op.results[0].shape
    return bool(old and merged and new and old[:-1] == new[:-1] and old[-1] != merged[-1])


@feature("(float[2] x) => (float[1,2] y) <float[1,2] z = {0,0}> { y = Add(z, x) }")
def broadcast_zeros(op: Op) -> bool:
    """An Add of constant zeros changes the shape of its other operand."""
    pairs = (op.operands, op.operands[::-1]) if op.kind == "Add" else ()
    return any(
        zeros.const and range_of(zeros).bounds == (0, 0) and x.shape != op.results[0].shape
        for x, zeros in pairs
    )


@feature("(float[2,2] x) => (float[3,3] y) <int64[4] p = {0,0,1,1}> { y = Pad(x, p) }")
def padded_corners(op: Op) -> bool:
    """A Pad fills the end of the last axis but not its start, and pads another axis too."""
    is_filling = op.kind == "Pad" and op.attr("mode") == "constant" and op.input("axes") is None
    if not (is_filling and (pads := list_of(op, "pads"))):
        return False
    return pads[-1] > 0 == pads[len(pads) // 2 - 1] and any(pads[:-1])


@counted_last
@feature(
    """(float[3] x) => (float[3] y) <float s = {0.5}, float t = {0.25}> {
    m = Mul(x, s)  r = Relu(m)  y = Div(r, t) }""",
    x=[-1, 0, 2],
)
def clamped_quotients(op: Op) -> bool:
    """A Div by a constant reads a Relu or a Clip of a product or a quotient."""
    if op.kind != "Div" or op.operands[1].const is None:
        return False
    scaled = op.operands[0].before(CLAMPS)
    kind = scaled.op.kind if scaled.op else ""
    return scaled is not op.operands[0] and kind in ("Div", "Gemm", "Mul")


@counted_last
@feature(
    """(float[1,2,3] x) => (float[1,3,2] y)
    <float[1,2,2] w = {1,2,-1,0.5}, float[3,1] c = {1,-2,3}> {
    p = MatMul(w, x)  t = Transpose<perm=[0,2,1]>(p)  y = Mul(t, c) }"""
)
def scaled_transposes(op: Op) -> bool:
    """A Mul by a constant reads a Transpose of a MatMul whose left factor is constant."""
    swap = op.operands[0].op if op.kind == "Mul" and op.operands[1].const else None
    layer = swap.operands[0].op if swap and swap.kind == "Transpose" else None
    return bool(layer and layer.kind == "MatMul" and layer.operands[0].const)


def is_expanded(value: Value) -> bool:
    """Whether it, or a part of it, comes from an Expand that an optimizer can see through to."""
    parts = value.op.operands if value.op and value.op.kind == "Concat" else [value]
    makers = (each.before(ELEMENTWISE | {"Identity", "Transpose"}).op for each in parts)
    return any(op and op.kind == "Expand" and op.operands[0].const is None for op in makers)


@feature(
    """(float[1,1,2] x, float[2,2] w) => (float[1,3,2] y) <int64[3] s = {1,3,2}> {
    e = Expand(x, s)  y = MatMul(e, w) }"""
)
def expanded_factors(op: Op) -> bool:
    """A MatMul reads what an Expand has just repeated."""
    return op.kind == "MatMul" and any(map(is_expanded, op.operands))


@counted_last
@feature(
    """(float[1,2,2,3] q, float[1,2,3,2] k) => (float[1,2,2,2] y)
    <float[1,2,2,2] v = {1,2,3,5,-1,0,2,4}> {
    m = MatMul(q, k)  s = Softmax(m)  y = MatMul(s, v) }"""
)
def constant_attention(op: Op) -> bool:
    """A MatMul ends an attention with heads, whose queries or values are constant."""
    softmax = op.operands[0].op if op.kind == "MatMul" else None
    if not (softmax and softmax.kind == "Softmax" and len(op.operands[0].shape or ()) == 4):
        return False
    scores = softmax.operands[0].before(("Add", "Div", "Mul")).op
    if scores is None or scores.kind != "MatMul":
        return False
    return bool(scores.operands[0].const or op.operands[1].const)


@feature(
    "(float[2] x) => (float[2] y) <float c = {1}> { a = Abs(x)  s = Add(a, c)  y = Div(x, s) }"
)
def softsigns(op: Op) -> bool:
    """A Div ends a spelled-out Softsign."""
    total = op.operands[1].op if op.kind == "Div" else None
    terms = (each.op for each in total.operands) if total and total.kind == "Add" else ()
    return any(each and each.kind == "Abs" and each.operands[0] is op.operands[0] for each in terms)


@feature(
    """(float[3,2] x) => (float[3,2] y)
    <int64 i = {0}, int64 j = {1}, int64 k = {2}, int64[1] u = {0}> {
    p = Gather(x, i)  q = Gather(x, j)  r = Gather(x, k)
    a = Add(p, r)  b = Add(a, q)  c = Add(b, r)
    d = Unsqueeze(a, u)  e = Unsqueeze(b, u)  f = Unsqueeze(c, u)  y = Concat<axis=0>(d, e, f) }"""
)
def running_sums(op: Op) -> bool:
    """A Concat stacks over two parts that are all sums, and one adds to another."""
    parts = [each.before(("Unsqueeze",)) for each in op.operands] if op.kind == "Concat" else []
    sums = [v.op for v in parts if v.op and v.op.kind == "Add" and v not in op.operands]
    return len(sums) == len(parts) > 2 and any(v in parts for each in sums for v in each.operands)
