"""How much of a model's work runs in integers."""

from __future__ import annotations

import re
from contextlib import suppress

from onnxc.dialects.onnx.quantized import DQ, LAYERS, Grids, is_weight
from onnxc.ir.dtypes import UINT8
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.parameters import Unknown

_IS_QUANTIZED = re.compile(r"Q[A-Z]|uantize|Integer|MatMul(NBits|Bnb4|FpQ4)|GatherPacked")
_HAS_INTEGER_KERNEL = re.compile(r"Q[A-Z]|DynamicQuantize|Integer")


def is_quantized(op: Op) -> bool:
    """Whether it makes or reads levels."""
    return op.schema is not None and _IS_QUANTIZED.search(op.kind) is not None


def integer_share(graph: Region, saturates: bool = False) -> float | None:
    """Of the layers' multiply-adds, those of two integers. None if nothing is quantized.

    A toolchain that `saturates` multiplies only signed weights in integers.
    """
    ops, grids = list(graph.walk()), Grids()
    if not any(map(is_quantized, ops)):
        return None
    work = {True: 0.0, False: 0.0}
    for op in (each for each in ops if "Pool" not in each.kind):
        has_pairs = op.kind in LAYERS and grids.is_in_integers(op)
        has_pairs &= not any(_runs_in_floats(each, saturates) for each in op.operands[:2])
        work[has_pairs or bool(_HAS_INTEGER_KERNEL.search(op.kind))] += _multiply_adds(op)
    return work[True] / (sum(work.values()) or 1)


def _runs_in_floats(factor: Value, saturates: bool) -> bool:
    if factor.op is None or factor.op.kind != DQ:
        return False
    levels = factor.op.operands[0]
    return levels.dtype.is_float or (saturates and levels.dtype is UINT8 and is_weight(factor))


def _multiply_adds(op: Op) -> float:
    with suppress(MalformedError, Unknown):
        if op.schema and (count := op.schema.dialect.multiply_adds.get(op.kind)):
            return count(op)
    return 0
