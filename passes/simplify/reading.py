"""Reads the operators that several files of patterns look back at, whatever their version."""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import STRING
from onnxc.ir.graph import Op
from onnxc.ir.parameters import constant_parameter, normalized_axes, shape_of
from onnxc.passes.rewriting import Builder, Expr, require


def permutation(transpose: Op) -> list[int]:
    return list(transpose.attr("perm") or range(len(shape_of(transpose.inputs[0])))[::-1])


def zero_padding(pad: Op) -> list[int]:
    """The pads for every axis. Declines unless it only adds zeros."""
    rank, fill = len(shape_of(pad.inputs[0])), pad.input("constant_value")
    require(pad.attr("mode") == "constant" and (fill is None or fill.const))
    data = fill.const.array() if fill and fill.const else np.float32(pad.attr("value") or 0)
    require(pad.operands[0].dtype is not STRING and not any(data.tobytes()))
    axes = normalized_axes(constant_parameter(pad, "axes") or range(rank), rank)
    given, pads = constant_parameter(pad, "pads") or [], [0] * (2 * rank)
    require(given and min(given) >= 0)
    for axis, before, after in zip(axes, given, given[len(axes) :]):
        pads[axis], pads[rank + axis] = before, after
    return pads


def constant_and_other(op: Op, b: Builder) -> tuple[Expr, Expr]:
    """The operands of an operator that takes them in either order."""
    first, second = (Expr(b, each) for each in op.operands)
    require(first.is_const != second.is_const)
    return (first, second) if first.is_const else (second, first)
