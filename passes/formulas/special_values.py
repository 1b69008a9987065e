"""What is known of NaN and infinity in a value, and formulas that mind such special values."""

from __future__ import annotations

import math

import numpy as np

from onnxc.dialects.onnx.traits import MOVES
from onnxc.ir.bounds import is_bounded
from onnxc.ir.graph import Op, Value
from onnxc.passes.rewriting import Expr, Match, require

_USUAL_SIZE = 1e37
_NEVER_LARGER = MOVES | {"Abs", "Clip", "Max", "Min", "Neg", "Relu"}


def may_be_nan(op: Match, x: Expr) -> bool:
    return math.isnan(x.bounds[0]) and not _is_promised(op, x.value)


def is_finite(op: Match, x: Expr) -> bool:
    """Whether that is known, or the user has promised it of a value that is not a constant."""
    return is_bounded(x.value) or (not x.is_const and _is_promised(op, x.value))


def _is_promised(op: Match, value: Value) -> bool:
    """`--assume-finite` speaks of the model's own values, and not of what a formula computes."""
    if not op.options.assume_finite:
        return False
    seen = set() if op.source.is_from_rule else set(op.source.operands)
    pending = {value} - seen
    while pending:
        seen.add(each := pending.pop())
        if is_bounded(each) or (each.op and not each.op.is_from_rule):
            continue
        if each.op and _keeps_finite(each.op):
            pending |= set(each.op.operands) - seen
        elif each.const is None or not np.isfinite(each.const.array()).all():
            return False
    return True


def _keeps_finite(op: Op) -> bool:
    if op.kind != "Cast":
        return op.kind in _NEVER_LARGER
    old, new = op.operands[0].dtype, op.results[0].dtype
    return new.holds(old) or (old.is_integral and old.limits[1] <= new.limits[1])


def assume_finite(op: Match, *operands: Expr) -> None:
    """A constant that is not finite leaves nothing to assume."""
    doubtful = [x for x in operands if not is_finite(op, x)]
    require(all(x.const is None or np.isfinite(x.const).all() for x in doubtful))
    if not all(x.is_const for x in doubtful):
        op.assume("finite", "its operands hold no NaN or infinity")


def without_infinities(x: Expr) -> Expr:
    """In a constant, the largest float takes their place."""
    return x if x.const is None else x.b.constant(np.clip(x.const, *x.dtype.limits), x.dtype)


def truncated(x: Expr) -> Expr:
    """Rounded towards zero, without a Cast."""
    b = x.b
    return b.Floor(x) if x.bounds[0] >= 0 else b.Floor(b.Relu(x)) - b.Floor(b.Relu(-x))


def is_ordered(x: Expr) -> Expr:
    """Not NaN: every number is below infinity or above its negative."""
    return (x < math.inf) | (x > -math.inf)


def reciprocal_of_a_divisor(op: Match, y: Expr) -> Expr:
    """A product with it is the quotient, unless it overflows or has lost digits."""
    if y.const is None:
        op.assume("usual-divisor", "its divisor is zero, or between 1e-37 and 1e37 in size")
        return op.b.Reciprocal(y) if op.target.has("Reciprocal") else op.b.Pow(y, -1)
    size = np.abs(y.const)
    require(
        ((size > 1 / _USUAL_SIZE) & (size < _USUAL_SIZE)).all(), "its divisor has no reciprocal"
    )
    return op.b.constant(1 / y.const, y.dtype)
