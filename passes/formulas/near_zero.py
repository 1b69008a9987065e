"""Logarithms and exponentials that keep their digits near zero."""

from __future__ import annotations

from onnxc.passes.rewriting import Expr

HUGE = 2.0**60  # One vanishes beside it, one over it beside one, and a float holds its square.


def log1p(x: Expr) -> Expr:
    """Scales log(1 + x) by the ratio of x to what is left of it in the rounded sum."""
    b = x.b
    small = b.Clip(x, -1, 1)
    left = (small + 1) - 1
    is_lost = (abs(left) < 1 / HUGE).cast(x.dtype)
    return (b.Log(x + 1) + is_lost) * (small / (left + is_lost))


def expm1(x: Expr) -> Expr:
    """tanh(x / 2) is (exp(x) - 1) / (exp(x) + 1), and has no cancellation."""
    return x.b.Tanh(x * 0.5) * (x.b.Exp(x) + 1)


def unit_sign(x: Expr) -> Expr:
    """-1 or 1, as a float's sign bit says. The reciprocal reveals that of a zero."""
    return 1 - 2 * (x + 1 / x < 0).cast(x.dtype)
