"""inputs: the changes to the model's inputs that the user asked for, or that the target forces."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from operator import index
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnxc.ir.dims import MAX_SIZE, Dim, new_size
from onnxc.ir.graph import Module, Origin, Value
from onnxc.ir.parameters import axis_names
from onnxc.ir.range_analysis import promise, range_of
from onnxc.ir.ranges import Range
from onnxc.ir.rewriter import extend, redirect
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.suggestions import fixed_shapes, open_inputs
from onnxc.passes.interface.axis_names import name_open_axes
from onnxc.passes.interface.batching.ports import batch_axes, batch_size, find_batch
from onnxc.passes.interface.cutting import cut
from onnxc.passes.interface.input_values import value_for
from onnxc.passes.interface.preprocessing import preprocess, preprocessed_inputs
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.expr import Expr
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import Options, suggestion

T = TypeVar("T")
_Length: TypeAlias = int | tuple[Value, int]
"""A number, or an axis of an input."""
_DEFAULTS_SINCE_IR_VERSION = 4


def prepare_inputs(context: Context) -> None:
    module, options, target = context.module, context.options, context.target
    names = {value.name for value in module.graph.inputs}
    if module.batch is None:  # After that, sizes are those of the new batch.
        _fix_dims(module, options.dims, options.batch)
    _edit(module, options, only=names)
    cut(module, options)  # Before it, inputs decide the types at the cut. It adds inputs too.
    _edit(module, options)
    if module.batch is None and (size := batch_size(options)):
        find_batch(module, size)
    _bound(module, options)
    if options.freeze_defaults or target.ir_version < _DEFAULTS_SINCE_IR_VERSION:
        _freeze_defaults(module, asked=options.freeze_defaults)
    if options.pads:  # That pass sees to it that no axis stays open.
        return
    if target.demanding("named_axes"):
        name_open_axes(module)
    for consumer in target.consumers:
        if consumer.table.demands("fixed_shapes") and (values := open_inputs(module)):
            first, help = values[0], fixed_shapes(context)
            message = f"{consumer.name} needs fixed shapes, and '{first.name}' is {first.type}"
            for value in values:
                module.log.add(
                    "blocker", "dynamic-shape", message, ("input", value.name), help=help
                )


def _edit(module: Module, options: Options, only: Collection[str] | None = None) -> None:
    """The layout comes first, since the other options speak of an input as it will be."""

    def chosen(given: Mapping[str, T]) -> dict[str, T]:
        return {name: each for name, each in given.items() if only is None or name in only}

    for value, _ in named_inputs(module, chosen(preprocessed_inputs(options))):
        if only is None and value.name in (port.name for port in module.outputs):
            raise OptionError(f"'{value.name}' is both an input and an output, so it must stay")
        preprocess(module, value, options)
    if module.batch is None:
        _fix_shapes(module, chosen(options.input_shapes), batch_size(options))
    _pin(module, chosen(options.input_values))


def named_inputs(module: Module, given: Mapping[str, T]) -> Iterator[tuple[Value, T]]:
    """The inputs that an option speaks of, but for those that are gone."""
    inputs = {value.name: value for value in module.graph.inputs}
    for name, item in given.items():
        if name in inputs:
            yield inputs[name], item
        elif name not in module.retired:
            raise OptionError(f"the model has no input '{name}'{suggestion(name, inputs)}")


def _pin(module: Module, values: Mapping[str, Any]) -> None:
    others = [value for value in module.graph.inputs if value.name not in values]
    named = _named_axes(others) if values else {}
    for value, given in named_inputs(module, values):
        data = value_for(value.name, value.type, given)
        axes = [] if data.ndim else _lengths(value, named)
        data = np.broadcast_to(data, [n if isinstance(n, int) else 1 for n in axes] or data.shape)
        module.pinned[value.name] = Tensor.of(data.copy())
        new = Value.constant(module.pinned[value.name])
        if not all(isinstance(each, int) for each in axes):
            new = _repeated(module, value.name, new, axes)
        redirect(value, new)
        module.graph.inputs.remove(value)
        module.defaults.pop(value, None)
        module.retired.add(value.name)
        module.inferred = False
        module.log.add("rewrite", "freeze", "made the {node} a constant", ("input", value.name))


def _named_axes(inputs: Sequence[Value]) -> dict[str, _Length]:
    """A name that one input has twice may be an exporter's word for any length."""
    return {
        name: size if isinstance(size, int) else (value, axis)
        for value in reversed(inputs)
        for axis, (name, size) in enumerate(zip(axis_names(value), value.shape or ()))
        if name not in ("", "?") and axis_names(value).count(name) == 1
    }


def _lengths(value: Value, named: Mapping[str, _Length]) -> list[_Length]:
    """An open axis is as long as that of the same name in another input."""
    lengths: list[_Length] = []
    for size, name in zip_longest(value.shape or (), axis_names(value)):
        if not isinstance(size, int) and name not in named:
            raise OptionError(
                f"one number cannot fill '{value.name}', which is {value.type}: no other input "
                f"gives the length of its axis {len(lengths)}; give its shape to --input-shape"
            )
        lengths.append(size if isinstance(size, int) else named[name])
    return lengths


def _repeated(module: Module, name: str, constant: Value, axes: Sequence[_Length]) -> Value:
    b = Builder(Origin("Expand", "", name))
    sizes = [n if isinstance(n, int) else Expr(b, n[0]).dim(n[1]) for n in axes]
    filled = b.full(sizes, Expr(b, constant)).value
    extend(module.graph, b.ops, [], module.graph.results)
    module.repeats[name] = [None if isinstance(n, int) else (n[0].name, n[1]) for n in axes]
    return filled


def _bound(module: Module, options: Options) -> None:
    ranges = options.input_ranges
    for name, tensor in module.pinned.items():
        if name in ranges and tensor.size and tensor.dtype.is_number:
            _require_within(name, "value", tensor, Range(*ranges[name]).stored_as(tensor.dtype))
    for value, (low, high) in named_inputs(module, ranges):
        dtype = value.dtype
        if not dtype.is_number and value.name in options.input_types:
            continue  # An earlier stage has made a bool of it.
        if not dtype.is_number:
            raise OptionError(f"the input '{value.name}' is {value.type}, which has no range")
        least, most = max(low, dtype.limits[0]), min(high, dtype.limits[1])
        if dtype.is_integer and least <= most:
            least, most = math.ceil(least), math.floor(most)
        if not least <= most:
            raise OptionError(f"no {dtype} lies from {low} to {high}, as '{value.name}' should")
        rounded = np.array([least, most], dtype.numpy).astype(float).tolist()
        promised = Range(least, most) if dtype.is_integer else Range(*rounded)
        if (default := module.defaults.get(value)) and default.size:
            _require_within(value.name, "default", default, promised)
        if not range_of(value) <= promised:
            promise(value, promised)
            module.inferred = False
            message = f"the {{node}} is promised to lie from {low} to {high}"
            module.log.add("rewrite", "input-range", message, ("input", value.name))


def _require_within(name: str, what: str, tensor: Tensor, promised: Range) -> None:
    if not (found := Range.of_data(tensor.array())) <= promised:
        raise OptionError(f"--input-range is untrue: the {what} of '{name}' lies {found}")


def _freeze_defaults(module: Module, asked: bool) -> None:
    for value, tensor in module.defaults.items():
        redirect(value, Value.constant(tensor))
        if asked:
            module.log.add("rewrite", "freeze", "froze the {node}", ("input", value.name))
        else:
            message = "IR version 3 has no defaults, so the {node} is now a constant"
            module.log.add("assumption", "default-frozen", message, ("input", value.name))
    module.retired.update(value.name for value in module.defaults)
    module.inferred &= not module.defaults
    module.graph.inputs = [value for value in module.graph.inputs if value not in module.defaults]
    module.defaults = {}


def _fix_dims(module: Module, sizes: Mapping[str, int], batch: int | str | None) -> None:
    """Goes by the declared names, so that it also works on a module that it has fixed before."""
    named = {value: axis_names(value) for value in module.graph.inputs}
    known = dict.fromkeys(name for names in named.values() for name in names if name)
    for name in sizes:
        if name not in (*known, batch) and not module.retired:
            raise OptionError(f"no input has a dimension '{name}'{suggestion(name, known)}")
    for value, names in named.items():
        if any(name in sizes for name in names):
            _fix(module, value, [sizes.get(name) for name in names])


def _fix_shapes(
    module: Module, shapes: Mapping[str, Sequence[int | None]], batch: int | str | None
) -> None:
    """A shape may have the new size of a batch that the source fixes, which changes later."""
    axes = batch_axes(module) if batch else {}
    for value, given in named_inputs(module, shapes):
        if module.inferred and not len(given) and value.shape == (1,):
            continue  # An earlier stage has given the scalar an axis.
        sizes, axis = [None if size == -1 else size for size in given], axes.get(value, len(given))
        if sizes[axis : axis + 1] == [batch] and isinstance((value.shape or ())[axis], int):
            sizes[axis] = None
        _fix(module, value, sizes)


def _fix(module: Module, value: Value, sizes: list[int | None]) -> None:
    """None leaves an axis as it is."""
    misfit = OptionError(f"the input '{value.name}' is {value.type}, so it cannot be {sizes}")
    old = [new_size() for _ in sizes] if value.shape is None else value.shape
    if not isinstance(value.type, TensorType) or len(old) != len(sizes):
        raise misfit
    shape: list[Dim] = [dim if size is None else index(size) for dim, size in zip(old, sizes)]
    for before, after in zip(old, shape):
        if isinstance(after, int) and (
            not 0 <= after <= MAX_SIZE or (isinstance(before, int) and before != after)
        ):
            raise misfit
    default = module.defaults.get(value)
    if default and any(isinstance(a, int) and a != b for a, b in zip(shape, default.shape)):
        raise OptionError(f"the default of '{value.name}' has the shape {list(default.shape)}")
    if tuple(shape) != value.shape:
        value.type, module.inferred = TensorType(value.dtype, tuple(shape)), False
