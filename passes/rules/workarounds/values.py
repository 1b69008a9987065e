"""Work-arounds for what a consumer mishandles: empty tensors, constants, NaN and infinity."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from onnxc.dialects.onnx.evaluation import folded
from onnxc.dialects.onnx.traits import ELEMENTWISE, REDUCTIONS
from onnxc.ir.dtypes import FLOAT, FLOAT16, STRING, DType
from onnxc.ir.ranges import FINITE, NOT_NAN, Range
from onnxc.passes.formulas.axes import reduced_axes
from onnxc.passes.formulas.special_values import is_ordered
from onnxc.passes.rewriting import FIRST, LAST, Builder, Expr, Match, present, require, works_around
from onnxc.support import limits
from onnxc.target.features.kernels import VANISHING_EXPONENT, summed_axes
from onnxc.target.features.sizes import EXACT_IN_FLOATS

# What each reduction gives for no elements. The others give zero.
_OF_NOTHING = {
    "ReduceLogSum": -math.inf,
    "ReduceLogSumExp": -math.inf,
    "ReduceMax": -math.inf,
    "ReduceMean": math.nan,
    "ReduceMin": math.inf,
    "ReduceProd": 1,
}


@works_around("empty-tensors")
def without_empty_tensors(op: Match, b: Builder) -> list[Expr | None]:
    if op.kind == "Concat":
        parts = [x for x in op.inputs if x.shape[op.attrs["axis"]] != 0]
        if 0 < len(parts) < len(op.inputs):
            return [b.concat(parts, op.attrs["axis"])]
    results = [value and Expr(b, value) for value in op.raw.outputs]
    require(all(y is None or y.dtype is not STRING for y in results))
    fill = _OF_NOTHING.get(op.kind, 0)
    if op.kind not in REDUCTIONS | {"MatMul"}:
        require(all(0 in each.shape for each in results if each is not None))
    elif op.dtype.is_integral:
        least, most = op.dtype.limits
        fill = 0 if math.isnan(fill) else min(max(fill, least), most)
    return [None if y is None else _filled(y, fill) for y in results]


@works_around("empty-sums")
def with_a_neutral_element(op: Match, b: Builder) -> Expr:
    """One more element, which changes nothing, keeps each axis from being empty."""
    require(op.kind not in REDUCTIONS or reduced_axes(op))  # They must be constant.
    neutral = 0 if op.kind == "ReduceLogSum" else _OF_NOTHING.get(op.kind, 0)
    if op.dtype.is_integral:
        require(op.kind != "ReduceLogSumExp")
        neutral = min(max(neutral, op.dtype.limits[0]), op.dtype.limits[1])
    inputs = op.operands
    for index, axis in summed_axes(op.raw):
        x = present(inputs[index])
        sizes = [1 if n == axis else x.dim(n) for n in range(x.rank)]
        inputs[index] = b.concat([x, b.full(sizes, neutral, x.dtype)], axis)
    return op.again(*inputs)


def _filled(like: Expr, fill: float) -> Expr:
    shape = like.lengths
    return like.b.table(math.prod(shape), lambda _: np.full(shape, fill, like.dtype.numpy))


@works_around("constant-halves", "constant-operands")
def folded_whatever_its_size(op: Match, b: Builder) -> list[Expr | None]:
    tensors = folded(op.raw, limits.FOLDED_ELEMENTS)
    require(tensors, "its operands are all constant, and it is too large or too complex to fold")
    return [tensor and b.constant(tensor) for tensor in tensors or ()]


@works_around("single-operands")
def the_operand_itself(op: Match, b: Builder) -> Expr:
    require(not op.raw.promises.separates)
    return op.inputs[0]


@works_around("many-operands", kinds="Concat Max Min")
def two_at_a_time(op: Match, b: Builder) -> Expr:
    return reduce(op.again, op.inputs)


def _is_elementwise(op: Match) -> bool:
    return op.kind in ELEMENTWISE and op.result.dtype is op.dtype


@works_around("nan", kinds="Clip", priority=FIRST)
def no_nan_after_such_samples(op: Match, b: Builder) -> Expr:
    """Any formula would keep a consumer from fusing the operator into the layer before it."""
    context, x = op.attempt.context, op.inputs[0].value
    require(context.samples and context.proves(lambda by: by.range_of(x) <= NOT_NAN, op.note))
    return op.excused("nan")


@works_around("nan", kinds="Greater GreaterOrEqual", priority=FIRST)
def smaller_side_first(op: Match, b: Builder) -> Expr:
    """A kernel that takes `x > y` for `not x <= y` may well have a Less that is right."""
    other = op.kind.replace("Greater", "Less")
    require(op.target.has(other))
    return b.op(other, *op.inputs[::-1])


@works_around("binary-divisors", kinds="Div")
def times_the_exact_reciprocal(op: Match, b: Builder) -> Expr:
    x, divisor = op.inputs
    return x * b.constant(1 / divisor.data("its divisor"), op.dtype)


@works_around("tied-integers", kinds="TopK", priority=FIRST)
def ties_broken_by_place(op: Match, b: Builder) -> list[Expr]:
    """The place goes into the low digits of a float, so that no two keys are equal."""
    x, axis = op.inputs[0], op.inputs[0].axis(op.attrs["axis"])
    count, digits = x.length(axis), (FLOAT16 if op.target.computes_in_halves else FLOAT).digits
    most = 2**digits // max(count, 1) - 1
    fits = Range(-most, most)
    require(op.attempt.context.proves(lambda by: by.range_of(x.value) <= fits, op.note))
    places = b.iota(count).cast(FLOAT).along(axis, x.rank)
    keys = x.cast(FLOAT) * count + (-places if op.attrs.get("largest", 1) else places)
    return [op.again_multi(2, each, *op.operands[1:])[n] for n, each in enumerate((x, keys))]


@works_around("large-integers")
def small_enough_for_floats(op: Match, b: Builder) -> Expr:
    op.needs(EXACT_IN_FLOATS, *(x for x in op.inputs if not x.range.is_size))
    return op.excused("large-integers")


@works_around("nan")
def nan_passed_by(op: Match, b: Builder) -> Expr:
    """Multiplying and dividing by one changes nothing, and by zero gives NaN."""
    require(_is_elementwise(op) and op.result.dtype.is_float)
    weight = is_ordered(op.inputs[0]).cast(op.dtype)
    return op.excused("nan") * weight / weight


@works_around("infinity")
def infinities_passed_by(op: Match, b: Builder) -> Expr:
    require(_is_elementwise(op))
    x, y = op.inputs[0], op.excused("infinity")
    least, most = x.dtype.limits
    for is_there, infinity in ((x > most, math.inf), (x < least, -math.inf)):
        right = op.again(b.constant(infinity, x.dtype), *op.operands[1:])
        require(right.is_const, "its result for an infinity is not known")
        y = b.Where(is_there, right, y)
    return y


@works_around("underflows", kinds="Exp Softplus")
def raised_to_where_it_vanishes(op: Match, b: Builder) -> Expr:
    """Below the floor, the result is zero in the type in which the target computes it."""
    floor = VANISHING_EXPONENT if op.target.computes_in_halves else _vanishing_exponent(op.dtype)
    return op.excused("underflows", b.Max(op.inputs[0], floor))


def _vanishing_exponent(dtype: DType) -> float:
    return math.floor(math.log(dtype.smallest_normal) - (dtype.digits + 1) * math.log(2))


@works_around("nan", priority=LAST)
def proved_not_nan(op: Match, b: Builder) -> Expr:
    require(op.output_count == 1 and op.kind != "IsNaN")
    op.needs(NOT_NAN, *(x for x in op.operands if x is not None and x.dtype.is_float))
    return op.excused("nan")


@works_around("infinity", priority=LAST)
def proved_finite(op: Match, b: Builder) -> Expr:
    require(op.output_count == 1 and op.kind != "IsInf")
    op.needs(FINITE, *(x for x in op.operands if x is not None and x.dtype.is_float))
    return op.excused("infinity")


@works_around("shared-states")
def one_state_reshaped(op: Match, b: Builder) -> list[Expr]:
    operands, place = op.operands, op.position("initial_c")
    operands[place] = present(operands[place]).unsqueeze(0).squeeze(0)
    return op.again_multi(op.output_count, *operands)


@works_around("int64-squares")
def times_its_successor(op: Match, b: Builder) -> Expr:
    """It is exact even where it wraps."""
    x = op.inputs[0]
    return x * (x + 1) - x


@works_around("ranked-scalar-first")
def first_as_a_scalar(op: Match, b: Builder) -> Expr:
    return op.again(op.inputs[0].scalar(), *op.inputs[1:])
