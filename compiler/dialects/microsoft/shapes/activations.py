"""Shapes of the activation functions."""

from __future__ import annotations

from onnxc.ir.graph import Op
from onnxc.ir.shapes import Shapes, shapes


@shapes("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
@shapes("com.microsoft.Gelu", "com.microsoft.QuickGelu")
def _unchanged(op: Op) -> Shapes:
    return [op.operands[0].shape]
