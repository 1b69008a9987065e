"""What is known of NaN and infinity in a value, and a test for NaN that needs no IsNaN."""

from __future__ import annotations

import math

from onnxc.passes.rewriting import Expr, Match


def may_be_nan(op: Match, x: Expr) -> bool:
    return math.isnan(x.bounds[0]) and not op.options.assume_finite


def is_finite(op: Match, x: Expr) -> bool:
    """Whether that is known, or the user has promised it of a value that is not a constant."""
    return math.isfinite(x.bounds[0] - x.bounds[1]) or (op.options.assume_finite and not x.is_const)


def is_ordered(x: Expr) -> Expr:
    """Not NaN: every number is below infinity or above its negative."""
    return (x < math.inf) | (x > -math.inf)
