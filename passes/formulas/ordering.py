"""The order that sorts a list."""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import BOOL, FLOAT, INT64
from onnxc.passes.rewriting import Expr


def ascending_order(keys: Expr) -> Expr:
    """The positions that sort a list. Equal keys keep their order."""
    b = keys.b
    if keys.is_const:
        return b.constant(np.argsort(keys.data(""), kind="stable"), INT64)
    if keys.shape in ((0,), (1,)):
        return b.iota(keys.dim(0))
    keys = keys.cast(FLOAT) if keys.dtype is BOOL else keys
    return b.multi("TopK", 2, keys, b.Shape(keys), axis=0, largest=0)[1]
