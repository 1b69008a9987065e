"""The type that operands of different types are promoted to, by PyTorch's rules."""

from __future__ import annotations

from onnxc.ir.dtypes import DOUBLE, FLOAT, INT8, INT16, INT32, INT64, DType


def common_type(dtypes: set[DType]) -> DType | None:
    """The smallest type of the highest kind that holds every operand of that kind."""
    highest = max(map(kind_of, dtypes))
    peers = sorted(dtype for dtype in dtypes if kind_of(dtype) == highest)
    wider = (FLOAT, DOUBLE) if highest == kind_of(FLOAT) else (INT8, INT16, INT32, INT64)
    return next(
        (each for each in (*peers, *wider) if all(each is p or each.holds(p) for p in peers)), None
    )


def kind_of(dtype: DType) -> int:
    return 2 if dtype.is_float else 1 if dtype.is_integer else 0
