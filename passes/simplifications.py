"""Exact local identities that remove the scaffolding which rules leave between each other."""

from __future__ import annotations

from collections.abc import Callable

from onnxc.ir.dims import bounds_of as dim_bounds
from onnxc.ir.dtypes import BOOL, STRING
from onnxc.ir.graph import Op, Value
from onnxc.ir.inference.bounds import bounds_of
from onnxc.ir.rewriter import set_inputs
from onnxc.ir.traits import RESHAPES
from onnxc.target import Target


def simplified(op: Op, target: Target) -> Value | None:
    """A value that already holds the operator's result. Or None, and it may now skip a producer."""
    if len(op.outputs) != 1 or not op.operands:
        return None
    while (producer := op.operands[0].op) and (shortcut := _SHORTCUTS.get(op.kind)):
        inputs, attrs = op.inputs, op.attrs
        if (changed := shortcut(op, producer)) is None:
            break
        set_inputs(op, [producer.inputs[0], *inputs[1:]])
        op.attrs = attrs | changed
        if not _is_copy(op) and not (target.accepts(op) and target.preferred.accepts(op)):
            set_inputs(op, inputs)
            op.attrs = attrs
            break
    return op.operands[0] if _is_copy(op) else _undone(op)


def _is_copy(op: Op) -> bool:
    x, result = op.operands[0], op.results[0]
    if op.kind == "Transpose":
        return "perm" in op.attrs and list(op.attrs["perm"]) == sorted(op.attrs["perm"])
    if op.kind in ("Cast", "Identity"):
        return x.type.key == result.type.key and (op.kind == "Identity" or bool(x.dtype))
    keeps_all = op.kind in RESHAPES or op.kind in ("Expand", "Tile")
    return keeps_all and x.shape is not None and x.type == result.type


def _undone(op: Op) -> Value | None:
    """The start of a chain of reshapes that ends at its shape, or of two negations."""
    value, result = op.operands[0], op.results[0]
    if op.kind == "Not" and value.op and value.op.kind == "Not":
        return value.op.operands[0]
    for _ in range(4 if op.kind in RESHAPES and result.shape is not None else 0):
        if value.op is None or value.op.kind not in RESHAPES:
            break
        if (value := value.op.operands[0]).type == result.type:
            return value
    return None


def _cast_of_cast(op: Op, producer: Op) -> dict[str, object] | None:
    """The first cast may go if it loses nothing, and the second treats both types alike."""
    if producer.kind != "Cast":
        return None
    source, middle, result = producer.operands[0], op.operands[0].dtype, op.results[0].dtype
    if not source.dtype or result is STRING or middle is STRING:
        return None
    if source.dtype.is_integral:
        bounds = bounds_of(source) or source.dtype.limits
        wraps_alike = middle.is_integer and result.is_integer and middle.bits >= result.bits
        is_lossless = middle.holds_integers(*bounds) and (middle is not BOOL or bounds[1] <= 1)
        return {} if wraps_alike or (is_lossless and result.bits >= 8) else None
    return {} if middle.holds(source.dtype) and (result.bits >= 16 or not result.is_float) else None


def _transpose_of_transpose(op: Op, producer: Op) -> dict[str, object] | None:
    if producer.kind != "Transpose" or "perm" not in op.attrs or "perm" not in producer.attrs:
        return None
    return {"perm": tuple(producer.attrs["perm"][axis] for axis in op.attrs["perm"])}


def _reshape_of_reshape(op: Op, producer: Op) -> dict[str, object] | None:
    """Only if no size can be a zero, which would copy from the shape in between."""
    if producer.kind not in RESHAPES or len(op.inputs) < 2 or (shape := op.inputs[1]) is None:
        return None
    sizes = shape.const.array().tolist() if shape.const else shape.elements
    never_zero = sizes is not None and all(n == -1 or dim_bounds(n)[0] > 0 for n in sizes)
    return {} if never_zero or op.attr("allowzero") else None


# Each says whether an operator may read its producer's operand, and with which attributes.
_SHORTCUTS: dict[str, Callable[[Op, Op], dict[str, object] | None]] = {
    "Cast": _cast_of_cast,
    "Reshape": _reshape_of_reshape,
    "Transpose": _transpose_of_transpose,
}
