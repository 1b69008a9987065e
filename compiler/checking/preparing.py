"""Makes the source's message fit the options, without the compiler's help."""

from __future__ import annotations

from onnx import FunctionProto, ModelProto

from onnxc.dialects.catalog import schema_at
from onnxc.ir.schemas import qualified
from onnxc.lifting.metadata import copied
from onnxc.lifting.ordering import nested
from onnxc.lifting.versions import domain_of, read_opsets

_FUNCTIONS_SINCE = 9
"""The IR version from which a function's attributes have defaults."""


def add_functions(model: ModelProto, functions: list[FunctionProto]) -> bool:
    """False if onnxruntime would misread one, since it goes by the model's opsets."""
    opsets, is_whole = read_opsets(model.opset_import), True
    defined = {(each.domain, each.name) for each in functions}
    kept = [copied(each) for each in model.functions if (each.domain, each.name) not in defined]
    for function in map(copied, functions):
        own = read_opsets(function.opset_import)
        for each in function.opset_import:
            if domain_of(each.domain) not in opsets:
                model.opset_import.append(each)
            each.version = opsets.setdefault(domain_of(each.domain), each.version)
        for node in nested(function.node):
            domain = domain_of(node.domain)
            versions = {
                schema_at(qualified(domain, node.op_type), n.get(domain, 1)) for n in (own, opsets)
            }
            is_whole &= len(versions) == 1 or node.op_type == "Constant"
        kept.append(function)
    if functions:
        model.ir_version = max(model.ir_version, _FUNCTIONS_SINCE)
        del model.functions[:]
        model.functions.extend(kept)
    return is_whole
