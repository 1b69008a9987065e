"""opset-downgrade: rewrites every operator that the target does not accept, down or up."""

from __future__ import annotations

from onnxc.ir.graph import Module
from onnxc.ir.verifier import type_fault
from onnxc.passes.conversion.driver import convert
from onnxc.passes.conversion.narrowing import narrow_boundaries
from onnxc.target import Target


def run(module: Module, target: Target) -> None:
    for op in module.graph.walk():
        if fault := type_fault(op):
            module.log.add("invalid", "ill-typed", "{node} is ill-typed", op.origin.node, [fault])
    if target.without_types:
        narrow_boundaries(module, target)
    convert(module, target)
