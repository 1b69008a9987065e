"""Cast and CastLike."""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import DOUBLE, FLOAT, INT64, STRING, DType
from onnxc.passes.formulas.narrow_types import FLOAT8, FNUZ, WITH_INFINITY, carried
from onnxc.passes.rewriting import (
    Builder,
    Decline,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    raises,
    require,
)

REVIEWED = (
    keeps_meaning("Cast", 9, 13, 19, 21, 23, 25, 28),
    keeps_meaning("CastLike", 19, 21, 23, 25),
)

_VERSIONS = (6, 9, 13, 19, 21, 23, 24, 25, 28)
_MAX_SPELLED_INTEGERS = 1024


@raises("Cast", 6)
def type_by_number(op: Match, b: Builder) -> Revision:
    return op.revised(to=op.result.dtype)


@lowers("Cast CastLike", 19)
def nothing_to_saturate(op: Match, b: Builder) -> Revision:
    require(op.result.dtype not in FLOAT8)
    return op.revised(saturate=None)


def _may_saturate_infinity(op: Match) -> bool:
    """Whether version 24 matters: it takes infinity to the largest FNUZ float, and not to NaN."""
    may_be_infinite = op.dtype in WITH_INFINITY or op.dtype is STRING
    return bool(op.result.dtype in FNUZ and op.attrs["saturate"] and may_be_infinite)


def _as_float(x: Expr) -> Expr:
    return x if x.dtype is DOUBLE else x.cast(FLOAT)


@lowers("Cast CastLike", 24)
def infinity_clipped(op: Match, b: Builder) -> Revision:
    x, *like = op.inputs
    require(op.result.dtype is not DType.FLOAT8E8M0)
    if _may_saturate_infinity(op):
        x = b.Clip(_as_float(x), *op.result.dtype.limits)
    return op.revised([x, *like], round_mode=None)


@raises("Cast CastLike", 24)
def infinity_to_nan(op: Match, b: Builder) -> Revision:
    x, *like = op.inputs
    if _may_saturate_infinity(op):
        x = _as_float(x)
        x = x + (x - x)
    return op.revised([x, *like])


@decomposes("CastLike", 15, 19, 21, 23, 24, 25)
def cast_to_the_known_type(op: Match, b: Builder) -> Expr:
    x, like = op.inputs
    if x.dtype is like.dtype:
        return x
    return b.op(f"Cast-{op.raw.version}", x, to=like.dtype, **op.raw.attrs)


@decomposes("Cast", *_VERSIONS)
def to_its_own_type(op: Match, b: Builder) -> Expr:
    require(op.dtype is op.result.dtype)
    return op.inputs[0]


@decomposes("Cast", *_VERSIONS)
def from_a_lacking_type(op: Match, b: Builder) -> Expr:
    (x,) = op.inputs
    require(not op.target.converts(x.type))
    x = carried(x, op.target)
    return x if x.dtype is op.result.dtype else op.again(x)


@decomposes("Cast", *_VERSIONS)
def from_constant_strings(op: Match, b: Builder) -> Expr:
    require(op.dtype is STRING and op.target.holds(op.result.type))
    words, dtype = op.inputs[0].data("the strings that it reads"), op.result.dtype
    try:
        numbers = [float(word) if dtype.is_float else int(word) for word in words.flat]
    except ValueError:
        raise Decline(f"one of its strings does not spell a {dtype}") from None
    array = np.array(numbers, np.float64 if dtype.is_float else object).reshape(words.shape)
    return op.again(b.constant(array)) if dtype.is_float else b.constant(array, dtype)


@decomposes("Cast", *_VERSIONS)
def to_strings_from_a_table(op: Match, b: Builder) -> Expr:
    require(op.result.dtype is STRING and op.target.holds(op.inputs[0].type))
    (x,) = op.inputs
    require(op.dtype.is_integer, f"only Cast can spell a {op.dtype} as a string")
    if (numbers := x.const) is not None:
        return b.constant(numbers.astype(str), STRING)
    low, high = x.bounds
    require(high - low < _MAX_SPELLED_INTEGERS, f"only Cast can spell any {op.dtype} as a string")
    words = b.constant([str(number) for number in range(low, high + 1)], STRING)
    return words.take(x.cast(INT64) - low)
