"""Uses of an operator that a runtime's kernel may get wrong."""

from __future__ import annotations

import math

import numpy as np

from onnxc.dialects.onnx.traits import BROADCASTING, MOVES, REDUCTIONS
from onnxc.ir import dims
from onnxc.ir.dtypes import BOOL, FLOAT16, INT64, STRING
from onnxc.ir.graph import Op
from onnxc.ir.range_analysis import range_of
from onnxc.target.features.feature import feature

INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
VANISHING_EXPONENT = -50
"""Its exponential is far below the smallest half, and far above the smallest float."""
LARGEST_EXPONENT = 80
"""Its exponential is still a float, and so large that adding 1 changes nothing."""
_SAFE_EXPONENT = 14
"""Below it, every float type holds the reciprocal of a power of two."""


def list_of(op: Op, name: str) -> list[int]:
    """An attribute, or a constant input of that name. It is empty if there is neither."""
    const = (given := op.input(name)) and given.const
    return const.array().ravel().tolist() if const else list(op.attr(name) or ())


def axes_of(op: Op) -> list[int]:
    return list_of(op, "axes") if (axis := op.attr("axis")) is None else [axis]


@feature(
    """(float[1,1,1] x) => (float[1,1,2] y)
    <int64[2] p = {0,1}, float v = {0}, int64[1] a = {-1}> { y = Pad(x, p, v, a) }""",
    opset=18,
)
def negative_axes(op: Op) -> bool:
    """An axis is negative."""
    return min(axes_of(op), default=0) < 0


@feature("(float[2,3,2] x) => (float[1,3,1] y) { y = ReduceMax<axes=[2,0]>(x) }")
def unsorted_axes(op: Op) -> bool:
    """The axes are not in order."""
    return axes_of(op) != sorted(axes_of(op))


@feature("(float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }", i=[-1, 0])
def negative_indices(op: Op) -> bool:
    """An index may be negative."""
    indices = op.input("indices") if op.kind in (*INDEXING, "OneHot") else None
    return indices is not None and range_of(indices).low < 0


@feature("(float[2,3] x) => (float[2,3] y) { y = Softmax<axis=0>(x) }")
def inner_axis(op: Op) -> bool:
    """It works on an axis other than the last."""
    shape = op.operands[0].shape if op.operands else None
    last = (-1,) if shape is None else (-1, len(shape) - 1)
    return any(axis not in last for axis in axes_of(op))


@feature("(float[1,2] x) => (float[2] y) { y = Squeeze(x) }", opset=7)
def all_axes(op: Op) -> bool:
    """A reduction or a Squeeze leaves its axes out."""
    given = op.input("axes")
    is_open = given is None or (op.kind in REDUCTIONS and given.shape == (0,))
    return op.kind in REDUCTIONS | {"Squeeze"} and is_open and not op.attr("axes")


@feature(
    "(float[1,2,3] a, float[0,3,4] b) => (float[0,2,4] y) { y = MatMul(a, b) }",
    opset=7,
    want=np.ones((0, 2, 4)),
)
def empty_tensors(op: Op) -> bool:
    """Its data is known to be empty."""
    if op.kind == "Identity":  # It is how an empty constant becomes an output.
        return op.operands[0].dtype is STRING and 0 in (op.operands[0].shape or ())
    data = op.operands if op.kind in ("Concat", "Gemm", "MatMul") else op.operands[:1]
    data = [] if op.kind == "ConstantOfShape" else data
    return any(0 in (value.shape or ()) for value in (*data, *op.results))


@feature("(float[2,0] x) => (float[2,1] y) { n = Neg(x)  y = ReduceSum<axes=[1]>(n) }", opset=11)
def empty_results(op: Op) -> bool:
    """Its result is known to be empty."""
    # Unlike `empty_tensors`, it leaves no way to make an empty output.
    return any(0 in (value.shape or ()) for value in op.results)


def summed_axes(op: Op) -> list[tuple[int, int]]:
    """The operands and axes that a product or a reduction runs along, where ranks are known."""
    ranks = [len(value.shape or ()) for value in op.operands[:2]]
    if op.kind == "MatMul" and all(ranks):
        return [(0, ranks[0] - 1), (1, max(ranks[1] - 2, 0))]
    if op.kind == "Gemm" and ranks == [2, 2]:  # With other ranks it becomes a MatMul.
        return [(0, int(not op.attr("transA"))), (1, int(bool(op.attr("transB"))))]
    if op.kind not in REDUCTIONS - {"ReduceMean"} or not ranks[0]:  # No mean of nothing is defined.
        return []
    every = range(0 if op.attr("noop_with_empty_axes") else ranks[0])
    return [(0, axis) for axis in sorted({axis % ranks[0] for axis in axes_of(op) or every})]


@feature(
    "(float[2,N] x) => (float[2] y) { y = ReduceSum<axes=[1], keepdims=0>(x) }",
    opset=7,
    want=[0, 0],
)
def empty_sums(op: Op) -> bool:
    """A product or a reduction runs along a symbolic axis that may be empty."""
    lengths = [(op.operands[n].shape or ())[axis] for n, axis in summed_axes(op)]
    if op.kind in ("Gemm", "MatMul") and any(dims.less(0, each) for each in lengths):
        return False  # The two are equal.
    kept = op.results[0].shape or ()  # If the result is empty too, nothing is summed.
    return any(
        isinstance(length, dims.Sym)
        and not dims.less(0, length)
        and not any(dims.vanishes_with(each, length) for each in kept)
        for length in lengths
    )


@feature("(float x) => (float y) { y = Neg(x) }")
def scalars(op: Op) -> bool:
    """Its data has rank 0."""
    data = [value for formal, value in op.typed_inputs() if len(formal.allowed) > 2]
    return any(value.shape == () for value in (data if op.kind == "Gemm" else data[:1]))


@feature("(float[2,3] x) => (float[1,4] y) { y = Pad<pads=[-1,2,0,-1]>(x) }", opset=7)
def negative_pads(op: Op) -> bool:
    """A pad may be negative."""
    pads = op.input("pads")
    return min(op.attr("pads") or (0,)) < 0 or bool(pads and range_of(pads).low < 0)


@feature("(float[2,3] a, float[3] b) => (float[2,3] y) { y = Add(a, b) }")
def broadcasting(op: Op) -> bool:
    """Its operands differ in shape."""
    # For MatMul, in its batch axes. A constant matrix has none to broadcast.
    if op.kind != "MatMul":
        return len({value.shape for value in op.operands}) > 1
    a, b = op.operands
    is_weight = b.const is not None and len(b.const.shape) == 2
    return not is_weight and (a.shape is None or b.shape is None or a.shape[:-2] != b.shape[:-2])


@feature("(float[3,2] a, float[1,2,3] b) => (float[?,?,?] y) { y = MatMul(a, b) }", opset=7)
def mixed_ranks(op: Op) -> bool:
    """A MatMul's second operand has more axes than its first."""
    if op.kind != "MatMul":
        return False
    a, b = (value.shape for value in op.operands)
    return a is not None and b is not None and 2 <= len(a) < len(b)


@feature(
    "(float16[2] x) => (float16[2] y) { a = Mul(x, x)  b = Cast<to=10>(a)  y = Add(b, x) }", opset=7
)
def idle_casts(op: Op) -> bool:
    """A Cast keeps the type."""
    return op.kind == "Cast" and op.operands[0].dtype is op.results[0].dtype


@feature(
    "(float[1,3,2] x) => (float[1,4,1] y) { y = DFT<inverse=1, onesided=1>(x) }",
    opset=20,
    want=[[[3], [-3], [0], [1]]],
)
def onesided_inverse(op: Op) -> bool:
    """A DFT inverts half of a spectrum."""
    return op.kind == "DFT" and bool(op.attr("inverse") and op.attr("onesided"))


@feature(
    """(uint8[1,1,2,2] x, uint8[2,1,1,1] w, uint8 a, uint8[2] b) => (int32[1,2,2,2] y) {
    y = ConvInteger(x, w, a, b) }""",
    opset=10,
    b=[1, 0],
    want=[[[[0, 0], [0, 0]], [[0, 2], [4, 6]]]],
)
def several_zero_points(op: Op) -> bool:
    """A ConvInteger has a zero point for each filter."""
    zero = op.input("w_zero_point") if op.kind == "ConvInteger" else None
    return zero is not None and zero.shape not in ((), (1,))


@feature(
    "(float[2,2] x, int64[2] n) => (float[2,2] y) { y = ReverseSequence(x, n) }",
    opset=10,
    n=[0, 2],
    want=[[1, 4], [3, 2]],
)
def empty_sequences(op: Op) -> bool:
    """A sequence's length may be 0."""
    lengths = op.input("sequence_lens")
    return lengths is not None and range_of(lengths).low <= 0


@feature(
    """(float[2,3,4] x, float[1,3,4] s, float[4] g) => (float[2,3,4] y) {
    y = com.microsoft.SkipLayerNormalization(x, s, g) }""",
    opset=7,
)
def broadcast_skip(op: Op) -> bool:
    """A normalization's `skip` lacks the batch axis."""
    if (skip := op.input("skip")) is None:
        return False
    x, y = op.operands[0].shape, skip.shape
    return bool(x and y and (len(x) != len(y) or y[0] == 1 != x[0]))


@feature(
    "(string[2,2] x, int64[2] i) => (string[2,2] y) { y = Gather(x, i) }",
    opset=7,
    x=[["a", "b"], ["c", "d"]],
    i=[1, 0],
    want=[["c", "d"], ["a", "b"]],
)
def string_blocks(op: Op) -> bool:
    """A Gather moves several strings for each index."""
    if op.kind != "Gather" or op.operands[0].dtype is not STRING:
        return False
    shape, axis = op.operands[0].shape, op.attr("axis")
    return axis != -1 and (shape is None or any(size != 1 for size in shape[axis:][1:]))


@feature(
    "(float[2] x) => (float[2] y) { i = Cast<to=7>(x)  f = Cast<to=1>(i)  y = Neg(f) }",
    opset=7,
    x=[1.5, -2.5],
)
def cast_chains(op: Op) -> bool:
    """A Cast reads a Cast that lost something."""
    producer = op.operands[0].op if op.kind == "Cast" else None
    if producer is None or producer.kind != "Cast":
        return False
    return not op.operands[0].dtype.holds(producer.operands[0].dtype)


@feature("(float[2] x) => (bool[2] y) { y = Cast<to=9>(x) }", x=[0, 0.5])
def to_bool(op: Op) -> bool:
    """A Cast to bool may read more than 0 and 1."""
    if op.kind != "Cast" or op.results[0].dtype is not BOOL:
        return False
    low, high = range_of(op.operands[0]).bounds
    return not (op.operands[0].dtype.is_integral and 0 <= low <= high <= 1)


@feature("(float[2] x) => (int32[2] y) { y = Cast<to=6>(x) }", x=[1.5, -2.7])
def truncation(op: Op) -> bool:
    """A Cast turns floats into integers."""
    return op.kind == "Cast" and op.operands[0].dtype.is_float and op.results[0].dtype.is_integer


@feature("(int32[2] x) => (uint8[2] y) { y = Cast<to=2>(x) }", x=[258, -1])
def wrapping(op: Op) -> bool:
    """A Cast may drop an integer's high bits."""
    if op.kind != "Cast" or not (
        op.operands[0].dtype.is_integer and op.results[0].dtype.is_integer
    ):
        return False
    return not op.results[0].dtype.holds_integers(*range_of(op.operands[0]).bounds)


@feature(
    "(double[1] x) => (uint8[1] y) { i = Cast<to=12>(x)  y = Cast<to=2>(i) }",
    opset=7,
    x=[2**32 - 2],
    want=[254],
)
def wrapping_cast_chains(op: Op) -> bool:
    """A Cast wraps what another truncated."""
    producer = op.operands[0].op if wrapping(op) else None
    return producer is not None and truncation(producer)


@feature(
    """(float[2,2] x) => (float[3,2] y) { y = Pad<mode="edge", pads=[1,0,0,0]>(x) }""", opset=7
)
def inner_padding(op: Op) -> bool:
    """A Pad that copies leaves the last axis alone."""
    if op.kind != "Pad" or op.attr("mode") == "constant":
        return False
    pads = list_of(op, "pads")
    return not pads or op.input("axes") is not None or not (pads[-1] or pads[len(pads) // 2 - 1])


@feature("(float[2,3] a, float[3] b) => (float[2,3] y) { y = Mul(a, b) }")
def low_rank(op: Op) -> bool:
    """Run-time data has under two axes, or fewer than the result."""
    table = op.operands[0] if op.kind == "Gather" else None  # It counts even as a constant.
    ranks = [len(value.shape or ()) for value in op.operands if value is table or not value.const]
    needed = max(2, len(op.results[0].shape or ())) if op.kind in BROADCASTING else 2
    return min(ranks, default=needed) < needed


@feature(
    """(float[2,3] x, int64[2,2] i, float[2,2] u) => (float[2,3] y) {
    y = Scatter<axis=1>(x, i, u) }""",
    opset=9,
    i=[[2, 0], [0, 1]],
)
def several_axes(op: Op) -> bool:
    """Its data has more than one axis."""
    return bool(op.operands) and (op.operands[0].shape is None or len(op.operands[0].shape) > 1)


@feature(
    """(float[1] x, int64 n, bool c) => (int64[N] y) { z, y = Loop(n, c, x)
    <body = b (int64 i, bool d, float[1] v) => (bool e, float[1] u, int64 j) {
        e = Identity(d)  u = Neg(v)  j = Identity(i) }> }""",
    opset=7,
    n=2,
)
def scan_outputs(op: Op) -> bool:
    """A Loop stacks values, or reads its counter."""
    if op.kind != "Loop":
        return False
    body = op.regions["body"]
    reads_counter = any(body.inputs[0] in each.inputs for each in op.walk())
    return reads_counter or len(body.results) >= len(body.inputs)


@feature("(float[4] x) => (float[2] y, float[2] z) { y, z = Split(x) }")
def extra_outputs(op: Op) -> bool:
    """It has several outputs."""
    return len(op.results) > 1


@feature("(float[2] x) => (float[2] y) <float[2] c = {1,2}> { n = Neg(c)  y = Add(x, n) }")
def constant_operands(op: Op) -> bool:
    """All of its operands are constant."""
    # Clean-up would not fold it, where its result is large.
    is_copy = op.kind == "Identity"  # Of a constant that is an output.
    return bool(op.operands) and not is_copy and all(value.const for value in op.operands)


@feature(
    "(float16[1] x) => (float16[1] y) <float16[2] c = {0,0}> { m = ReduceMax(c)  y = Add(x, m) }",
    opset=11,
)
def constant_halves(op: Op) -> bool:
    """It computes on float16 constants alone."""
    # A runtime may try to fold it without a kernel.
    is_half = any(value.dtype is FLOAT16 for value in op.operands)
    return is_half and op.kind not in MOVES | {"Cast"} and constant_operands(op)


@feature("(float[1,2] x) => (float[2,2] y) <float[1,2] c = {3,4}> { y = Concat<axis=0>(x, c) }")
def constant_rows(op: Op) -> bool:
    """A Concat along the first axis has a constant part."""
    if op.kind != "Concat" or not any(value.const for value in op.operands):
        return False
    return op.attr("axis") in (0, -len(op.results[0].shape or ()))


@feature("(string[N] x) => (int64[1] y) { y = Shape(x) }", opset=7, x=["a", "b"])
def strings(op: Op) -> bool:
    """An operand holds strings."""
    return any(value.dtype is STRING for value in op.operands)


@feature(
    "(float[16,3] x) => (float[16,3] y) { y = LogSoftmax(x) }", opset=7, x=[[1, math.nan, 2]] * 16
)
def nan(op: Op) -> bool:
    """An operand may hold NaN."""
    return any(value.dtype.is_float and range_of(value).may_be_nan for value in op.operands)


@feature(
    "(float[16,2] x) => (float[16,1] y) { y = ReduceL2<axes=[1]>(x) }",
    opset=7,
    x=[[1, math.inf]] * 16,
)
def infinity(op: Op) -> bool:
    """An operand may hold an infinity."""
    return any(value.dtype.is_float and range_of(value).peak == math.inf for value in op.operands)


@feature(
    """(float[2,2,1] x) => (float[2,1,2,1] y) <float[1,1,1] w = {0.25}> {
    y = RNN<hidden_size=1>(x, w, w) }""",
    opset=14,
)
def several_sequences(op: Op) -> bool:
    """A recurrent layer may have a batch of more than one."""
    if op.kind not in ("GRU", "LSTM", "RNN"):
        return False
    shape = op.operands[0].shape
    return shape is None or shape[0 if op.attr("layout") else 1] != 1


@feature(
    """(float[2,2,1] x, float[1,4,1] w, float[1,2,1] h) => (float[2,1,2,1] y) {
    y = LSTM<hidden_size=1>(x, w, w, "", "", h, h) }"""
)
def shared_states(op: Op) -> bool:
    """One run-time value is both initial states of an LSTM."""
    hidden = op.input("initial_h") if op.kind == "LSTM" else None
    return hidden is not None and hidden.const is None and hidden is op.input("initial_c")


@feature("(int64[2] x) => (int64[2] y) { y = Mul(x, x) }")
def int64_squares(op: Op) -> bool:
    """A Mul squares int64."""
    return op.kind == "Mul" and op.operands[0] is op.operands[1] and op.results[0].dtype is INT64


@feature("""(float[1,1,2,4] x) => (float[1,1,2,N] y) <float[4] s = {1,1,1,0.8}> {
    y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", s) }""")
def rounded_corners(op: Op) -> bool:
    """A Resize aligns the corners, and a scale may not be a whole number."""
    is_aligned = op.attr("coordinate_transformation_mode") == "align_corners"
    scales = op.input("scales") if is_aligned else None
    return scales is not None and (scales.const is None or bool((scales.const.array() % 1).any()))


@feature("""(float[1,2,2,1] x) => (float[1,4,4,1] y) <float[4] s = {1,2,2,1}> {
    y = Resize<mode="linear">(x, "", s) }""")
def blended_channels(op: Op) -> bool:
    """A linear or cubic Resize may change one of the first two axes."""
    return resized_channels(op) and op.attr("mode") != "nearest"


@feature("""(float[1,2,2,1] x) => (float[1,4,4,1] y) <float[4] s = {1,2,2,1}> {
    y = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">
    (x, "", s) }""")
def resized_channels(op: Op) -> bool:
    """A Resize may change one of the first two axes."""
    if op.kind != "Resize":
        return False
    before, after = op.operands[0].shape, op.results[0].shape
    return before is None or after is None or before[:2] != after[:2]


@feature(
    """(float[1,1,2,2] x, float[2,4] r, int64[2] i) => (float[2,1,1,1] y) {
    y = RoiAlign(x, r, i) }""",
    opset=16,
    r=[[1, 1, 1, 1], [0, 0, 2, 2]],
    i=[0, 0],
)
def empty_regions(op: Op) -> bool:
    """A RoiAlign takes no samples from a region that has no area."""
    is_shifted = op.attr("coordinate_transformation_mode") == "half_pixel"  # Others are widened.
    return op.kind == "RoiAlign" and is_shifted and op.attr("sampling_ratio") <= 0


@feature("(float[2] x) => (float[2] y) { y = Softplus(x) }", x=[1, 100])
def large_exponents(op: Op) -> bool:
    """A Softplus may read a number whose exponential overflows."""
    return op.kind == "Softplus" and range_of(op.operands[0]).high > LARGEST_EXPONENT


@feature("(float[3] x) => (float[3] y) { y = Exp(x) }", x=[0, -99, -1000])
def underflows(op: Op) -> bool:
    """An Exp, a Mish or a Softplus may read a number below -50."""
    has_exponential = op.kind in ("Exp", "Mish", "Softplus")
    return has_exponential and range_of(op.operands[0]).low < VANISHING_EXPONENT


@feature("""(float[1,5,2] x, float[6,5,1] w) => (float[1,6,2] y) <float[1,1,1] c = {3}> {
    v = Conv(x, w)  y = Sub(c, v) }""")
def ranked_scalar_first(op: Op) -> bool:
    """Its first operand is one number in three axes or more, as many as a larger result has."""
    # A toolchain may give the result that operand's layout.
    shape = op.operands[0].shape if op.kind in BROADCASTING - {"Where"} else None
    if shape is None or len(shape) < 3 or set(shape) != {1} or op.results[0].shape == shape:
        return False
    return any(len(x.shape or ()) == len(shape) for x in op.operands[1:])


@feature("(float[2,1,3] x) => (float[2,1,3] y) { y = LogSoftmax<axis=1>(x) }")
def single_classes(op: Op) -> bool:
    """A Softmax or a LogSoftmax runs along an axis of length 1."""
    shape = op.operands[0].shape if op.kind.endswith("Softmax") else None
    return bool(shape and any(shape[axis] == 1 for axis in axes_of(op) or (-1,)))


@feature("(float[4] x) => (float[4] y) <float c = {2}> { y = Div(x, c) }", x=[1, 3, 5, 7])
def binary_divisors(op: Op) -> bool:
    """A Div of floats is by a power of two, so its quotient is exact and may be a tie."""
    divisor = op.operands[1].const if op.kind == "Div" and op.results[0].dtype.is_float else None
    if divisor is None or divisor.size != 1:
        return False
    fraction, exponent = math.frexp(divisor.array().item())
    return abs(fraction) == 0.5 and abs(exponent) < _SAFE_EXPONENT


@feature(
    """(uint8[4] x) => (int64[3] y) <int64[1] k = {3}> { c = Cast<to=6>(x)  v, y = TopK(c, k) }""",
    x=[1, 1, 0, 1],
)
def tied_integers(op: Op) -> bool:
    """A TopK gives the places of integers, many of which are usually equal."""
    if op.kind != "TopK" or not op.results[1].uses:
        return False
    x = op.operands[0]
    return x.dtype.is_integer or x.before(("Cast",)).dtype.is_integral
