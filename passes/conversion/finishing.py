"""finishing: adds the copies that ONNX's format, or a consumer's reader, insists on.

Fusion barriers are among them. Added last, they stand only where a pair has survived every pass.
"""

from __future__ import annotations

from dataclasses import replace

from onnxc.ir.dtypes import FLOAT, INT16, INT64, STRING, UINT16
from onnxc.ir.graph import Module, Op, Origin, Promises, Region, Value
from onnxc.ir.rewriter import end_at, extend, set_inputs
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.batch_axes import separate_batch_axes
from onnxc.passes.conversion.driver import convert
from onnxc.passes.formulas.special_values import with_itself
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.expr import Expr
from onnxc.target.legality import Target

_COPIED = 2**16
_HAS_A_LAYOUT = 3


def finish(context: Context) -> None:
    module, target = context.module, replace(context.target, needs_barriers=True)
    _drop_empty_outputs(module, target)
    if target.demanding("output_barriers") and not module.has_output_barriers:
        _pin_layouts(module)
    _separate_results(module, target)
    _make_legal(context, target)
    if target.demanding("infers_batch_axis") and not context.log.has_errors:
        separate_batch_axes(module.graph)
        _make_legal(context, target)
    if target.demanding("separate_constants"):
        _separate_constants(module.graph)
    if target.demanding("no_unused_inputs"):
        _touch_unused_inputs(module, target)
    _free_optimizer_names(module.graph)


def _make_legal(context: Context, target: Target) -> None:
    """A copy may be illegal, and so may an operator to which clean-up gave another producer."""
    while not all(map(target.accepts, context.module.graph.walk())):
        convert(replace(context, target=target), lambda op: not target.accepts(op))
        if context.log.has_errors or not _separate_results(context.module, target):
            break


def _drop_empty_outputs(module: Module, target: Target) -> None:
    """Those that the target cannot give. Their fixed shapes say all that there is to say."""
    kept = []
    for port, value in zip(list(module.outputs), module.graph.results):
        if len(module.outputs) > 1 and 0 in (value.static_shape or ()):
            b = Builder(Origin("Identity", "", port.name))
            b.copy(Expr(b, value))
            if any(each.name == "empty-results" for each in target.broken(b.ops[0])):
                module.outputs.remove(port)
                message = f"the {{node}} is left out, since it is always empty: {value.type}"
                module.log.add("assumption", "interface-changed", message, ("output", port.name))
                continue
        kept.append(value)
    if len(kept) < len(module.graph.results):
        end_at(module.graph, kept)


def _pin_layouts(module: Module) -> None:
    """Each output of three axes or more is reshaped from a list, which has no layout to change.

    An optimizer would merge the two Reshapes, so each element meets itself in between.
    """
    results, ops = module.graph.results, list[Op]()
    for index, (port, value) in enumerate(zip(module.outputs, results)):
        if value.op and value.dtype.is_real and len(value.shape or ()) >= _HAS_A_LAYOUT:
            b = Builder(Origin("Reshape", "", port.name))
            x = Expr(b, value)
            wide = (
                FLOAT if x.dtype in (INT16, UINT16) else x.dtype
            )  # Runtimes have no Max of those.
            results[index] = (
                with_itself(x.flatten().cast(wide)).cast(x.dtype).reshape(*x.dims).value
            )
            ops += b.ops
    extend(module.graph, [], ops, results)
    module.has_output_barriers = True


def _free_optimizer_names(graph: Region) -> None:
    """onnxruntime makes constants of these names for a MatMul and an Add, and fails if they exist.

    They do in a model that it has optimized before, as its quantizer's are.
    """
    ops = list(graph.walk())
    if any(op.kind == "MatMul" and op.is_from_rule for op in ops):
        for value in (each for op in ops for each in op.operands if each.is_literal):
            if value.name and value.name.startswith(("gemm_input_shape", "gemm_output_shape")):
                value.name = value.name.replace("_shape", "_sizes", 1)


def _separate_constants(graph: Region) -> None:
    """Gives each use of a constant its own copy. Weights that several operators share stay one."""
    for op in graph.walk():
        copies = [
            Value.constant(v.const, v.name)
            if v and v.const and v.is_literal and v.const.size <= _COPIED
            else v
            for v in op.inputs
        ]
        set_inputs(op, copies)


def _touch_unused_inputs(module: Module, target: Target) -> None:
    """Takes the shape, or else a copy, of each input that no operator of the main graph reads."""
    graph, kind = module.graph, "Shape" if target.has("Shape") else "Identity"
    read = {value for op in graph.ops for value in op.operands}
    for value in graph.inputs:
        if value not in read:
            result = Value(TensorType(INT64) if kind == "Shape" else value.type)
            op = Op(
                target.schema(kind) or kind, [value], [result], {}, Origin(kind, "", value.name)
            )
            op.promises = Promises(excused=("empty-tensors",))
            if target.accepts(op):
                extend(graph, [op], [], graph.results)
            else:
                message = f"the {{node}} is unused, which {target} does not take"
                module.log.add("blocker", "no-rule", message, ("input", value.name))


def _copy(x: Expr, target: Target, is_output: bool) -> Expr:
    """onnxruntime's Loop takes the strings out of an Identity's operand, and leaves it empty."""
    is_text = x.value.dtype is STRING and x.value.shape is not None
    if is_output or not (is_text and target.has("Transpose", STRING)):
        return x.b.copy(x)
    return x.b.copy(x, "Transpose", **({"perm": tuple(range(x.rank))} if x.rank else {}))


def _separate_results(module: Module, target: Target) -> list[Op]:
    """Copies each result that a region does not compute, or gives twice, as ONNX requires."""
    copies: list[Op] = []
    for region in [module.graph, *(r for op in module.graph.walk() for r in op.regions.values())]:
        own = {value for op in region.ops for value in op.results}
        names = [port.name for port in module.outputs] if region is module.graph else []
        results = region.results
        given: dict[str | None, Value] = {}
        ops: list[Op] = []
        for index, value in enumerate(results):
            name = names[index] if names else None
            passes_through = name == value.name if names else not isinstance(value.type, TensorType)
            if name in given:
                results[index] = given[name]
            elif value in own:
                own.remove(value)
            elif not (passes_through and value in region.inputs):
                b = Builder(Origin("Identity", "", name or region.name))
                results[index] = _copy(Expr(b, value), target, bool(names)).value
                ops += b.ops
            if name:
                given[name] = results[index]
        extend(region, [], ops, results)
        copies += ops
    return copies
