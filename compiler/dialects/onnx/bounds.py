"""The bounds of an operator's results, from those of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxc.dialects.onnx.traits import FILLS_WITH_ZERO, MOVES
from onnxc.ir import dims
from onnxc.ir.bounds import bounds_of, is_bounded, tighten
from onnxc.ir.dims import MAX_SIZE
from onnxc.ir.graph import Bounds, Op, Value


def propagate_bounds(op: Op) -> None:
    for index, value in enumerate(op.outputs):
        if value is None or value.const is not None:
            continue
        if value.dtype.is_float:
            value.bounds = _float_bounds(op) if index == 0 or op.kind == "Split" else None
        elif value.dtype.is_integer:
            found, (least, most) = _integer_bounds(op, index), value.dtype.limits
            if found and least <= found[0] and found[1] <= most:  # Otherwise it may wrap around.
                value.bounds = found
            if value.elements:
                tighten(value, _hull(*map(dims.bounds_of, value.elements)))


def _hull(*all_bounds: Bounds | None) -> Bounds | None:
    known = [each for each in all_bounds if each is not None]
    if not known or len(known) < len(all_bounds):
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def _moved(op: Op) -> Bounds | None:
    assert op.schema
    variable = op.schema.output(0).variable
    sources = [bounds_of(value) for each, value in op.typed_inputs() if each.variable == variable]
    fill = op.attr("value") or 0
    return _hull(*sources, *[(fill, fill)] * (op.kind in FILLS_WITH_ZERO))


def _float_bounds(op: Op) -> Bounds | None:
    if op.kind in MOVES:
        return None if math.isnan(op.attr("value") or 0) else _moved(op)
    if op.kind == "ConstantOfShape":
        return _filled(op)
    if op.kind == "Cast" and (found := bounds_of(op.operands[0])):
        dtype = op.results[0].dtype
        if dtype.bits >= 16:
            with np.errstate(over="ignore"):
                low, high = np.array(found, op.operands[0].dtype.numpy).astype(dtype.numpy)
            return float(low), float(high)
    return None


def _filled(op: Op) -> Bounds | None:
    return bounds_of(Value.constant(op.attrs["value"])) if "value" in op.attrs else (0, 0)


def _integer_bounds(op: Op, index: int) -> Bounds | None:
    if op.kind in MOVES:
        return _moved(op)
    if op.kind in _POSITIONS or (index > 0 and op.kind in ("MaxPool", "TopK", "Unique")):
        shape = op.operands[0].shape
        longest = dims.bounds_of(dims.product(shape))[1] if shape is not None else MAX_SIZE
        return 0, MAX_SIZE if op.kind in ("Shape", "NonMaxSuppression") else max(longest, 1)
    if op.kind == "ConstantOfShape":
        return _filled(op)
    if (rule := _ARITHMETIC.get(op.kind)) is None:
        return None
    if not all(map(is_bounded, op.operands)):
        return None
    return rule(op, *map(bounds_of, op.operands))


def _product(_: Op, a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _quotient(_: Op, a: Bounds, b: Bounds) -> Bounds:
    divisors = [each for each in (*b, -1, 1) if each and b[0] <= each <= b[1]] or [1]
    corners = [dims.bounds_of(dims.quotient(x, y))[0] for x in a for y in divisors]
    return min(corners), max(corners)


def _remainder(op: Op, a: Bounds, b: Bounds) -> Bounds:
    most = max(-b[0], b[1], 1) - 1
    sign = a if op.attr("fmod") else b
    return -most if sign[0] < 0 else 0, most if sign[1] > 0 else 0


def _summed(op: Op, x: Bounds, *_: Bounds) -> Bounds:
    shape = op.operands[0].shape
    terms = dims.bounds_of(dims.product(shape))[1] if shape is not None else MAX_SIZE
    return min(x[0], 0) * terms, max(x[1], 0) * terms


def _range(_: Op, start: Bounds, limit: Bounds, step: Bounds) -> Bounds | None:
    if step[0] > 0:
        return start[0], max(start[0], limit[1] - 1)
    return (min(start[1], limit[0] + 1), start[1]) if step[1] < 0 else _hull(start, limit)


def _clip(op: Op, x: Bounds, *_: Bounds) -> Bounds:
    for name, pick in (("min", max), ("max", min)):
        if (value := op.input(name)) and (limit := bounds_of(value)):
            x = pick(x[0], limit[0]), pick(x[1], limit[1])
    return x


def _cast(_: Op, x: Bounds) -> Bounds:
    return int(x[0]), int(x[1])


def _extreme(op: Op, x: Bounds, *_: Bounds) -> Bounds | None:
    """The extreme of an empty set is the type's limit."""
    shape = op.operands[0].static_shape
    return x if shape is not None and 0 not in shape else None


_POSITIONS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"}
_ARITHMETIC: dict[str, Callable[..., Bounds | None]] = {
    "Abs": lambda _, x: (max(x[0], -x[1], 0), max(-x[0], x[1])),
    "Add": lambda _, a, b: (a[0] + b[0], a[1] + b[1]),
    "Cast": _cast,
    "Clip": _clip,
    "CumSum": _summed,
    "Div": _quotient,
    "Max": lambda _, *all: (max(low for low, _ in all), max(high for _, high in all)),
    "Min": lambda _, *all: (min(low for low, _ in all), min(high for _, high in all)),
    "Mod": _remainder,
    "Mul": _product,
    "Neg": lambda _, x: (-x[1], -x[0]),
    "Range": _range,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
    "ReduceSum": _summed,
    "Relu": lambda _, x: (max(x[0], 0), max(x[1], 0)),
    "Sign": lambda _, x: (-1 if x[0] < 0 else 0, 1),
    "Sub": lambda _, a, b: (a[0] - b[1], a[1] - b[0]),
}
