"""Local identities that remove the scaffolding which rules leave between each other."""

from __future__ import annotations

from onnxc.ir.graph import Op, Value
from onnxc.ir.traits import RESHAPES
from onnxc.target import Target


def simplified(op: Op, target: Target) -> Value | None:
    """A value that already holds the operator's result. May also shorten the operator in place."""
    if len(op.outputs) != 1 or not op.operands:
        return None
    x, result = op.operands[0], op.results[0]
    if op.kind in RESHAPES | {"Cast", "Expand"} and x.shape is not None and x.type == result.type:
        return x
    return None
