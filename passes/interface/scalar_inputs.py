"""scalar-inputs: an input of rank 0 becomes a list of one, for a consumer that needs an axis."""

from __future__ import annotations

from onnxc.dialects.onnx.traits import BROADCASTING
from onnxc.ir.graph import Origin, Value
from onnxc.ir.rewriter import extend, replace_operand
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.expr import Expr


def give_scalars_an_axis(context: Context) -> None:
    module = context.module
    for consumer in context.target.demanding("no_scalar_inputs")[:1]:
        for value in [each for each in module.graph.inputs if each.shape == ()]:
            node = "input", value.name
            if value.name in (port.name for port in module.outputs):
                message = f"the {{node}} is an output too, and {consumer} takes none of rank 0"
                module.log.add("blocker", "interface-type", message, node)
                continue
            _as_a_list(context, value)
            message = "the {node} now has the shape [1], and no longer rank 0"
            module.log.add("assumption", "interface-changed", message, node)


def _as_a_list(context: Context, value: Value) -> None:
    """An operator that broadcasts it to a higher rank reads the list itself."""
    module, b = context.module, Builder(Origin("Squeeze", "", value.name))
    users = [op for op in value.uses if not (op.kind in BROADCASTING and op.results[0].shape)]
    value.type = TensorType(value.dtype, (1,))
    if default := module.defaults.get(value):
        module.defaults[value] = Tensor(default.dtype, (1,), default)
    if users:
        scalar = Expr(b, value).squeeze(0).value
        replace_operand(users, value, scalar)
        extend(module.graph, b.ops, [], module.graph.results)
