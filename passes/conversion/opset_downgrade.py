"""opset-downgrade: rewrites every operator that the target does not accept, down or up."""

from __future__ import annotations

from onnxc.ir.verifier import type_fault
from onnxc.passes.conversion.borders import convert_borders
from onnxc.passes.conversion.driver import convert
from onnxc.passes.conversion.type_conversion import TypeConversion
from onnxc.passes.rewriting.context import Context


def make_legal(context: Context) -> None:
    for op in context.module.graph.walk():
        if fault := type_fault(op):
            context.log.add("invalid", "ill-typed", "{node} is ill-typed", op.origin.node, [fault])
    if unwanted := context.target.without_types:
        convert_borders(context.module, TypeConversion.removing(unwanted))
    convert(context)
