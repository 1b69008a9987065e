"""Brings operands into the form that a formula or an older operator needs."""

from __future__ import annotations

import math

import numpy as np

from onnxc.passes.rewriting import Expr


def broadcast_against(x: Expr, *others: Expr) -> Expr:
    """`x` at the shape that it has when it is broadcast with the others."""
    for other in others:
        expanded = x.b.Expand(x, x.b.Shape(other))
        x = x if x.value.shape is not None and expanded.type == x.type else expanded
    return x


def fits_an_attribute(number: float) -> bool:
    """Whether single precision, which is all that an attribute has, holds the number."""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) == number or math.isnan(number)
