"""port-types: --input-type and --output-type. The model computes the same numbers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from onnxc.dialects.onnx.traits import COMPARISONS, MOVES
from onnxc.ir.dims import MAX_SIZE
from onnxc.ir.dtypes import BOOL, DOUBLE, INT32, INT64, DType
from onnxc.ir.graph import Maker, Module, Op, Origin, Port, Value
from onnxc.ir.inference import infer_region
from onnxc.ir.range_analysis import promise
from onnxc.ir.ranges import Range
from onnxc.ir.rewriter import extend, redirect, remove_dead_code, replace_operand, set_inputs
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.suggestions import helpful_ranges
from onnxc.passes.interface.inputs import named_inputs
from onnxc.passes.retyping.users import users_behind_moves
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.casting import cast, cast_result, retype_port
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.proving import Prover
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import suggestion
from onnxc.target.names import dtype_named
from onnxc.target.stand_ins import stand_ins

_READS_ONLY_NUMBERS = COMPARISONS | {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
_REACH = 32
_ROUNDING = 2**-8
"""That of bfloat16. A float that changes by more has overflowed, or lost its digits near zero."""


def change_port_types(context: Context) -> None:
    module, options = context.module, context.options
    ends = zip((port.name for port in module.outputs), module.graph.results)
    outputs = _required_types(context, ends) | dict(options.output_types)
    inputs = _required_types(context, ((value.name, value) for value in module.graph.inputs))
    inputs |= options.input_types
    for value, name in named_inputs(module, inputs):
        if _changes(context, "input", value.name, value, dtype := dtype_named(name)):
            _retype_input(module, value, dtype)
    ports = {port.name: port for port in module.outputs}
    for output, name in outputs.items():
        if output not in ports:
            raise OptionError(f"the model has no output '{output}'{suggestion(output, ports)}")
        index = module.outputs.index(ports[output])
        value = module.graph.results[index]
        if _changes(context, "output", output, value, dtype := dtype_named(name)):
            if output not in options.output_types:
                _require_fit(context, output, value, dtype)
            _retype_output(module, index, ports[output], dtype)
    if inputs or outputs:
        remove_dead_code(module.graph)
        infer_region(module.graph)


def _required_types(context: Context, ports: Iterable[tuple[str, Value]]) -> dict[str, str]:
    """For each port of a type that a consumer does not take there, the nearest that it takes."""
    found = {}
    for name, value in ports:
        old, removed = value.dtype, context.target.without_types
        for consumer in context.target.consumers:
            message = f"'{name}' is {value.type}, which {consumer.name} does not take there"
            if consumer.table.demands("tensor_ports") and not isinstance(value.type, TensorType):
                context.log.add("blocker", "interface-type", message)
            taken = consumer.table.interface_types
            if taken is None or old in taken or not old:
                continue
            if old is DOUBLE and old in removed and stand_ins(removed)[old] in taken:
                continue  # It changes with all other doubles, once they are proved to fit.
            if new := _nearest(old, taken - removed):
                found[name] = str(new)
            else:
                context.log.add("blocker", "interface-type", message)
    return found


def _nearest(old: DType, choices: Iterable[DType]) -> DType | None:
    """The smallest that holds its values, or else the largest. A float never becomes an integer."""

    def distance(new: DType) -> tuple[bool, bool, int, DType]:
        holds = new.holds(old)
        return not holds, new.is_float != old.is_float, new.bits if holds else -new.bits, new

    fitting = (each for each in choices if each.is_float or (each.is_integer and old.is_integral))
    return min(fitting, key=distance, default=None) if old.is_real else None


def _changes(context: Context, role: str, name: str, value: Value, new: DType) -> bool:
    old, graph = value.dtype, context.module.graph
    if old is new or (not old and isinstance(value.type, TensorType)):
        return False
    if not all(each.is_real for each in (old, new)):
        raise OptionError(f"the {role} '{name}' is {value.type}, which cannot become {new}")
    takers = (each.table.interface_types for each in context.target.consumers)
    if new in context.target.without_types or any(each and new not in each for each in takers):
        raise OptionError(f"the {role} '{name}' cannot become {new}, which is unwanted")
    if name in {port.name for port in context.module.outputs} & {v.name for v in graph.inputs}:
        raise OptionError(f"'{name}' is both an input and an output, so its type must stay")
    return True


def _require_fit(context: Context, name: str, value: Value, new: DType) -> None:
    """An output whose type a consumer chose. Narrowing looks at the types that it removes."""
    if new.holds(value.dtype) or value.dtype in context.target.without_types:
        return
    most = 2**new.digits if new.is_float and value.dtype.is_integer else None
    condition = Range(-most, most) if most else Range(*new.limits, may_be_nan=new.is_float)

    def holds(prover: Prover) -> bool:
        return (found := prover.range_of(value)) <= condition or found.is_size

    if not context.proves(holds, partial(context.log.add, node=("output", name))):
        message, help = f"the {{node}} may not fit {new}", helpful_ranges(context, value, holds)
        context.log.add("blocker", "unproved", message, ("output", name), help=help)


def _retype_input(module: Module, value: Value, new: DType) -> None:
    old, b = value.dtype, Builder(Origin("Cast", "", value.name))
    if default := module.defaults.get(value):
        module.defaults[value] = _retyped_default(module, value, default, new)
    takers = [user for user in value.uses if _takes(user, value, new)]
    retype_port(module, value, old, new)
    as_before = cast(b, value, old)
    replace_operand((each for each in value.uses if each not in takers), value, as_before)
    extend(module.graph, b.ops, [], module.graph.results)
    for user in takers:
        _hand_over(user, value, new)
    known, value.range, value.promised = value.promised, None, None
    if known and new is not BOOL:
        promise(value, (known & Range.of_type(new)).stored_as(new))


def _retyped_default(module: Module, value: Value, default: Tensor, new: DType) -> Tensor:
    """A float may be rounded, and a number that means "to the end" becomes the type's limit."""
    data = default.array()
    if value.dtype is INT64 and new is INT32 and _only_ends_slices(value):
        data = np.where(np.abs(data.astype(float)) >= MAX_SIZE, np.clip(data, *new.limits), data)
    with np.errstate(all="ignore"):
        converted = data.astype(new.numpy)
        if value.dtype.is_float and new.is_float:
            fits = np.isclose(converted.astype(float), data.astype(float), _ROUNDING, 0, True)
        else:
            fits = converted.astype(object) == data.astype(object)
    if not np.all(fits):
        cause = f"its default holds {data[~np.asarray(fits)].flat[0]}, which {new} does not"
        message, help = f"the {{node}} cannot become {new}", "--freeze-defaults makes it a constant"
        module.log.add("blocker", "interface-type", message, ("input", value.name), [cause], help)
    return Tensor.of(converted)


def _only_ends_slices(value: Value) -> bool:
    users = users_behind_moves(value)
    return all(user.kind == "Slice" and read is not user.inputs[0] for user, read in users)


def _partners(op: Op, value: Value) -> tuple[list[Value], list[Value]]:
    """The other operands, and the results, that must have the value's type."""
    variables = {formal.variable for formal, each in op.typed_inputs() if each is value}
    operands, results = op.of_type(*variables)
    return [each for each in operands if each is not value], results


def _takes(op: Op, value: Value, new: DType, reach: int = _REACH) -> bool:
    """Whether the operator, and those that it moves the value to, do the same in the new type."""
    formals = [formal for formal, each in op.typed_inputs() if each is value]
    if not (reach and formals and all(TensorType(new).key in each.allowed for each in formals)):
        return False
    if op.kind == "Cast":  # An integer wraps around where a float does not.
        to = op.results[0].dtype
        is_alike = new.is_float == value.dtype.is_float or to.holds(value.dtype)
        return is_alike or to.is_float or to is BOOL or (to.is_signed_integer and to.bits >= 32)
    operands, results = _partners(op, value)
    if not all(each.is_literal and _converted(each, new) for each in operands):
        return False
    if op.kind in MOVES:
        return all(_takes(user, each, new, reach - 1) for each in results for user in each.uses)
    is_index = all(each.allowed <= {"tensor(int32)", "tensor(int64)"} for each in formals)
    return not results and (is_index or op.kind in _READS_ONLY_NUMBERS)


def _hand_over(op: Op, value: Value, new: DType) -> None:
    if op.kind == "Cast":
        if op.results[0].dtype is new:
            redirect(op.results[0], value)
        return
    operands, results = _partners(op, value)
    op.maker = Maker.REPAIR  # So that conversion looks for a kernel of the new type.
    set_inputs(op, [_converted(v, new) if v in operands else v for v in op.inputs])
    for each in results:
        each.type = TensorType(new, each.shape)
        for user in list(each.uses):
            _hand_over(user, each, new)


def _converted(constant: Value | None, new: DType) -> Value | None:
    """None if a number would change."""
    assert constant and constant.const
    with np.errstate(all="ignore"):
        data = constant.const.array()
        converted = data.astype(new.numpy)
        is_same = converted.tolist() == data.tolist()
    return Value.constant(Tensor.of(converted)) if is_same else None


def _retype_output(module: Module, index: int, port: Port, new: DType) -> None:
    graph, results = module.graph, module.graph.results
    value = results[index]
    retype_port(module, port, value.dtype, new)
    if value.name == port.name:
        value.name = ""
    if value.op and value.op.kind == "Cast" and value.dtype.holds(value.op.operands[0].dtype):
        results[index] = value.op.operands[0]
        set_inputs(graph.exit, results)
    cast_result(graph, index, new, Origin("Cast", "", port.name))
