"""--input-mean, --input-std and --input-layout: the model does what its caller used to do."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from onnxc.dialects.onnx.quantized import LAYERS
from onnxc.ir.dtypes import Array
from onnxc.ir.graph import Module, Op, Origin, Value
from onnxc.ir.rewriter import extend, replace_operand
from onnxc.ir.types import TensorType
from onnxc.passes.interface.layouts import lay_out, permutation
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.exactness import Exactness
from onnxc.passes.rewriting.expr import Expr
from onnxc.passes.rewriting.greedy import apply_greedily
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import Options, layouts_of


def preprocessed_inputs(options: Options) -> dict[str, None]:
    return dict.fromkeys([*options.input_layouts, *options.input_means, *options.input_stds])


def preprocess(module: Module, value: Value, options: Options) -> None:
    """The Transpose comes first, so that the arithmetic stands next to the first layer."""
    name, users, b = value.name, list(value.uses), Builder(Origin("Preprocessing", "", value.name))
    if name in module.channel_axes:
        return
    if value in module.defaults or name in options.input_values:
        raise OptionError(f"'{name}' has a value of its own, so it takes no layout, mean or std")
    mean, std = (
        _numbers(value, "mean", options.input_means),
        _numbers(value, "std", options.input_stds),
    )
    if std is not None and not std.all():
        raise OptionError(f"the std of '{name}' holds a zero")
    layout, x = options.input_layouts.get(name), Expr(b, value)
    if layout is not None:
        old, new = lay_out(module, value, layout)
        x = x.transpose(*permutation(new, old))
    counts = {each.size for each in (mean, std) if each is not None} - {1}
    module.channel_axes[name] = axis = _channel_axis(name, x.value, counts, layout)

    def per_channel(numbers: Array) -> Array:
        return numbers.reshape(() if numbers.size == 1 else (-1, *[1] * (x.rank - axis - 1)))

    x = x if mean is None or not mean.any() else b.Sub(x, per_channel(mean))
    x = x if std is None or (std == 1).all() else b.Div(x, per_channel(std))
    replace_operand(users, value, x.value)
    extend(module.graph, b.ops, [], module.graph.results)
    module.inferred = False
    if mean is not None or std is not None:
        message = "the model now normalizes the {node}, so its caller must not"
        module.log.add("assumption", "interface-changed", message, ("input", name))


def _numbers(value: Value, what: str, given: Any) -> Array | None:
    if value.name not in given:
        return None
    if not isinstance(value.type, TensorType) or not value.dtype.is_float:
        raise OptionError(
            f"the input '{value.name}' is {value.type}, and only floats have a {what}"
        )
    try:
        with np.errstate(over="ignore"):
            numbers = np.array(given[value.name], float, ndmin=1).astype(value.dtype.numpy)
    except (TypeError, ValueError):
        numbers = np.array([])
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise OptionError(f"the {what} of '{value.name}' is not a list of finite {value.dtype}s")
    return numbers


def _channel_axis(name: str, x: Value, counts: Collection[int], layout: str | None) -> int:
    """Without a layout it is the second, the last or the first, whichever has that length."""
    if not counts:
        return 0
    if len(counts) > 1:
        raise OptionError(f"the mean and the std of '{name}' differ in length")
    (count,), shape = counts, x.shape or ()
    axes = [layouts_of(layout)[0].index("c")] if layout else [1, len(shape) - 1, 0]
    axes = [axis for axis in axes if 0 <= axis < len(shape)]
    fitting = [axis for axis in axes if shape[axis] == count]
    if not (fitting := fitting or [n for n in axes[:1] if not isinstance(shape[n], int)]):
        raise OptionError(
            f"the input '{name}' is {x.type} in the source, and has no {count} channels"
        )
    return fitting[0]


def fold_normalization(context: Context) -> None:
    """The patterns know where that is exact: a Conv's zero padding keeps the mean outside."""
    module = context.module
    if not module.channel_axes:
        return

    def selects(op: Op) -> bool:
        made = op.operands[0].op if op.kind in LAYERS else None
        is_ours = made and made.kind in ("Div", "Sub") and made.origin.operator == "Preprocessing"
        return bool(is_ours)

    context.exactness = Exactness(module.graph.ops)
    apply_greedily(context, context.registry.layers, selects)
