"""Recipes for onnxruntime's own activation functions."""

import numpy as np

from graphs import require
from growing import recipe


@recipe("com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu com.microsoft.QuickGelu")
def gelu(g, kind):
    x = g.operand(kind, ranks=(1, 4), tame=True, empty=False)
    require(x.dtype == np.float32)
    has_bias = kind.endswith("BiasGelu") or (kind.endswith("FastGelu") and g.chance())
    bias = [g.like(x, x.shape[-1:], tame=True)] if has_bias else []
    return g.add(kind, x, *bias, exact=False, alpha=g.pick(None, 1.0))
