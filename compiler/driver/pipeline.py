"""The passes, in the order in which they run, and the rules that they apply."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from onnxc.ir.graph import Module
from onnxc.passes import general, rules, simplify
from onnxc.passes.conversion.finishing import finish
from onnxc.passes.interface.batching.ports import change_batch
from onnxc.passes.interface.input_values import fold_decided
from onnxc.passes.interface.inputs import prepare_inputs
from onnxc.passes.interface.layouts import lay_out_outputs
from onnxc.passes.interface.preprocessing import fold_normalization
from onnxc.passes.interface.scalar_inputs import give_scalars_an_axis
from onnxc.passes.interface.score_tables import give_score_tables
from onnxc.passes.interface.training_mode import leave_training_mode
from onnxc.passes.opset_downgrade import make_legal
from onnxc.passes.padding import rules as padding_rules
from onnxc.passes.padding.ports import pad
from onnxc.passes.quantize import absorbing, fusing
from onnxc.passes.quantize.importing import import_quantization
from onnxc.passes.quantize.placing import place, separate_readers
from onnxc.passes.quantize.post_training import quantizer
from onnxc.passes.repair.comparison_legalization import legalize_comparisons
from onnxc.passes.repair.scalar_promotion import promote_scalars
from onnxc.passes.retyping.float16 import around_pairs
from onnxc.passes.retyping.float16 import mixed_precision as float16
from onnxc.passes.retyping.float16.rescaling import rescale
from onnxc.passes.retyping.ports import change_port_types
from onnxc.passes.rewriting import canonicalization, greedy
from onnxc.passes.rewriting.context import Context, RuleRegistry, Samples
from onnxc.passes.rewriting.rule_set import RuleSet
from onnxc.passes.rules.microsoft import quantized
from onnxc.passes.simplify import identities, layers
from onnxc.passes.type_inference import infer_module
from onnxc.running.samples import samples_for
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import Options, suggestion
from onnxc.target.choosing import choose_target

REGISTRY = RuleRegistry(
    conversions=RuleSet.of(canonicalization, general, rules),
    clean_up=RuleSet.of(canonicalization, identities),
    simplify=RuleSet.of(canonicalization, simplify),
    layers=RuleSet.of(layers),
    float16=RuleSet.of(float16),
    widening=RuleSet.of(around_pairs),
    absorbing=RuleSet.of(absorbing, quantized),
    fusing=RuleSet.of(fusing),
    padding=RuleSet.of(padding_rules),
)


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Context], None]
    after_errors: bool = True
    """Whether it still runs after an error, so that a refusal names all that is in the way."""


def _prepare(context: Context) -> None:
    if not context.module.is_prepared:
        float16.check_options(context)
        quantizer.check_request(context)
        context.module.is_prepared = True
    prepare_inputs(context)


INPUTS = Pass("inputs", _prepare)
TYPE_INFERENCE = Pass("type-inference", lambda context: infer_module(context.module))
QUANTIZE = Pass("quantize", quantizer.quantize, after_errors=False)
FINISHING = Pass("finishing", finish, after_errors=False)
PASSES = (
    INPUTS,
    Pass("training-mode", leave_training_mode),
    TYPE_INFERENCE,
    Pass("score-tables", give_score_tables),
    Pass("scalar-promotion", promote_scalars),
    Pass("comparison-legalization", legalize_comparisons),
    Pass("input-values", fold_decided),
    Pass("output-layouts", lay_out_outputs),
    Pass("quantized-float16", around_pairs.widen),
    Pass("quantized-forms", import_quantization),
    Pass("batch", change_batch),
    Pass("padding", pad),
    Pass("scalar-inputs", give_scalars_an_axis),
    Pass("port-types", change_port_types),
    Pass("normalization", fold_normalization, after_errors=False),
    Pass("opset-downgrade", make_legal),
    Pass("clean-up", greedy.clean_up, after_errors=False),
    Pass("simplify", greedy.simplify, after_errors=False),
    QUANTIZE,
    Pass("quantized-placement", place, after_errors=False),
    Pass("rescaling", rescale, after_errors=False),
    Pass("float16", float16.convert, after_errors=False),
    Pass("quantized-readers", separate_readers, after_errors=False),
    FINISHING,
)

Observer: TypeAlias = Callable[[str, Module], None]
"""Is called after each pass, with its name."""


def pass_named(name: str) -> Pass:
    passes = {each.name: each for each in PASSES}
    if name not in passes:
        raise OptionError(f"there is no pass '{name}'{suggestion(name, passes)}")
    return passes[name]


def context_for(
    module: Module, options: Options, watched: str | None = None, samples: Samples | None = None
) -> Context:
    options.check_quantization()
    target = choose_target(options, module.opsets)
    return Context(module, options, target, REGISTRY, watched, samples or samples_for(options))


def run_passes(
    context: Context, passes: Iterable[Pass] = PASSES, after: Observer | None = None
) -> None:
    with without_garbage_collection():
        for each in passes:
            if each.after_errors or not context.log.has_errors:
                each.run(context)
                if after:
                    after(each.name, context.module)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Each full collection walks the whole graph, which makes large ones cost more than linear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
