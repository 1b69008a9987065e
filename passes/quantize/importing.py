"""quantized-forms: absorbs the source's quantization, edits it, and fits it to the target."""

from __future__ import annotations

import re
from dataclasses import replace

from onnxc.dialects.onnx.opsets import release_of
from onnxc.dialects.onnx.quantized import DQ, REARRANGING, Q
from onnxc.dialects.onnx.traits import MOVES
from onnxc.ir.graph import Op, Value
from onnxc.ir.rewriter import remove_dead_code
from onnxc.passes.conversion.driver import convert
from onnxc.passes.quantize.conforming import conform, drop_repeated_pairs
from onnxc.passes.quantize.restoring import dequantize, keep_float
from onnxc.passes.quantize.weights import fold_unpacking
from onnxc.passes.rewriting.builder import PINNED_OPSET
from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.estimates import Estimate
from onnxc.passes.rewriting.greedy import apply_greedily
from onnxc.passes.rewriting.integer_share import integer_share, is_quantized
from onnxc.passes.type_inference import infer_module
from onnxc.support.diagnostics import OptionError
from onnxc.target.consumer import Consumer, Switches
from onnxc.target.files import current_onnxruntime
from onnxc.target.legality import Target

_TWO_BITS_SINCE = 25
_PAIRS_RUN_UNTIL = 27
"""On onnxruntime. Patterns build only what it has a kernel for."""
_IS_OPERATOR_FORM = re.compile(r"QLinear|QGemm|Nhwc|uantizeLinear")
_OPAQUE = frozenset("""
    DequantizePacked com.microsoft.GatherPacked com.microsoft.QAttention
    com.microsoft.QEmbedLayerNormalization
""".split())  # fmt: skip
"""Their levels show only in their formulas."""


def import_quantization(context: Context) -> None:
    """Where neither the target nor the user asks for anything, the model stays as it is."""
    module, options, target = context.module, context.options, context.target
    kept = options.unrounded
    context.source_share = integer_share(module.graph)
    if context.source_share is None:
        if kept:
            raise OptionError("--keep-float needs --float16, --quantize, or a quantized model")
        return
    is_edited = options.removes_roundings
    if module.malformed or not (is_edited or target.convention.stated or not target.has_pairs):
        return
    if not is_edited:
        context.source_estimate = Estimate(module.graph.ops)
    unpacked = {op.origin for op in module.graph.walk() if _gets_float_weights(op, context)}
    if is_edited or target.convention.stated:
        _absorb(context, is_edited)
        drop_repeated_pairs(context)
    if options.restores_floats:
        dequantize(module)
    elif kept:
        keep_float(module, kept)
    remove_dead_code(module.graph)
    conform(context)
    fold_unpacking(module.graph, unpacked)
    infer_module(module)
    if is_edited and not options.quantize:
        what = "the model is" if options.dequantize else f"{', '.join(kept)} are"
        message = f"{what} computed in floats, without the rounding of the source"
        context.log.add("advice", "dequantized", message)


def _gets_float_weights(op: Op, context: Context) -> bool:
    keeps_weights = "weights" in context.target.convention.forms
    return is_quantized(op) and (context.options.unrounds(op.names) or not keeps_weights)


def unrestricted(context: Context) -> Target:
    """A target that has everything, for patterns that come before the conversion."""
    target, opsets = context.target, context.module.opsets
    attrs = (each for op in context.module.graph.walk() for each in op.attrs.items())
    has_two_bits = any(name.endswith("bits") and value == 2 for name, value in attrs)
    opset = max(opsets.get("", 0), _TWO_BITS_SINCE if has_two_bits else PINNED_OPSET)
    opset = min(opset, _PAIRS_RUN_UNTIL)
    halves = (Consumer("halves", precision="float16"),) * target.computes_in_halves
    return Target({**target.opsets, "": opset}, release_of(opset)[0], halves)


def _absorb(context: Context, is_edited: bool) -> None:
    target, anything = context.target, unrestricted(context)

    def selects(op: Op) -> bool:
        if op.kind == "Mul":
            return is_edited or not target.runs_dynamic_ranges or _scales_a_static_product(op)
        if op.kind == DQ and (gather := _lookup_behind(op.operands[0])):
            return is_edited or not (target.has(DQ) and target.accepts(gather))
        if op.kind in (Q, DQ) or op.kind in REARRANGING or _IS_OPERATOR_FORM.search(op.kind):
            return True
        if op.kind == "com.microsoft.GatherBlockQuantized" and op.operands[0].dtype.is_float:
            return _gets_float_weights(op, context)
        return is_edited or not target.accepts(op)

    _open_fused_layers(context, anything)
    apply_greedily(replace(context, target=anything), context.registry.absorbing, selects)


def _open_fused_layers(context: Context, anything: Target) -> None:
    """Those that are to get float weights, and hide their levels from the patterns."""

    def is_opened(op: Op) -> bool:
        if op.kind == "DequantizePacked":
            return _gets_float_weights(op, context)
        return op.kind in _OPAQUE and context.options.unrounds(op.names)

    def is_a_mixture(op: Op) -> bool:
        """Where weights stay quantized, its own formula unpacks only the experts in use."""
        return op.kind == "com.microsoft.QMoE" and _gets_float_weights(op, context)

    if any(map(is_a_mixture, context.module.graph.walk())):
        with_its_own = replace(current_onnxruntime(), switches=Switches(prefer_onnxruntime=False))
        lenient = replace(anything, consumers=(with_its_own,))
        apply_greedily(replace(context, target=lenient), context.registry.absorbing, is_a_mixture)
    if any(map(is_opened, context.module.graph.walk())):
        lacking = replace(anything, without=_OPAQUE)
        convert(replace(context, target=lacking), is_opened, final=False)


def _lookup_behind(levels: Value) -> Op | None:
    op = levels.before(REARRANGING).op
    return op if op and op.kind == "Gather" and op.operands[0].const else None


def _scales_a_static_product(op: Op) -> bool:
    makers = (
        v.before(MOVES | {"Add", "Cast", "ConvInteger", "MatMulInteger"}).op for v in op.operands
    )
    return any(each and each.kind == Q for each in makers)
