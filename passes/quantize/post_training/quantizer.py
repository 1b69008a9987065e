"""quantize: the smallest and fastest model that keeps the error budget on held-out samples."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping

import numpy as np

from onnxc.ir.dtypes import FLOAT16, Array
from onnxc.ir.rewriter import remove_dead_code
from onnxc.passes.conversion.driver import convert
from onnxc.passes.quantize.post_training import speed
from onnxc.passes.quantize.post_training.budget import Assessment, within_budget
from onnxc.passes.quantize.post_training.calibration import Calibration
from onnxc.passes.quantize.post_training.noise import Noise, decibels
from onnxc.passes.quantize.post_training.parts import Part, parts_of
from onnxc.passes.quantize.post_training.planning import (
    BIAS_CORRECTION,
    EQUALIZATION,
    FLOATS_BETWEEN,
    GPTQ,
    METHODS,
    Recipe,
)
from onnxc.passes.quantize.post_training.scheme import BLOCK, STORED, Scheme, Unsupported
from onnxc.passes.quantize.post_training.sensitivity import sensitivities
from onnxc.passes.quantize.post_training.steps import (
    Layer,
    attach_followers,
    layers_of,
    possible_followers,
)
from onnxc.passes.quantize.post_training.trials import Trials
from onnxc.passes.quantize.post_training.writing import Writer
from onnxc.passes.rewriting.context import Context
from onnxc.reports.quantization import TOO_SENSITIVE, LayerFate, PartError, Quantization
from onnxc.support import advice
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import listed

LEAST_SAMPLES = 4
_MOST_HELD_OUT = 32
_SENSITIVITY_WORK, _PLOT_WORK = 8e11, 6e10
"""The multiply-adds that finding the sensitive layers may take, and that if it decides nothing."""
_TRIAL_WORK, _LEAST_TRIED = 3e10, 4
"""A large model tries each method on only some of the held-out samples."""
_LEAST_RUNS, _LAUNCH = 8, 2e5
_FAR_SHORT, _WORTH_FLOATS, _LEAST_SPEEDUP = 6, 3, 2
"""In decibels, and the speedup of integers at which a layer pays for operators around it."""
_LEAST_DEPTH = 16
"""With fewer weights in a column, its scale takes much of what bytes would save."""


def check_request(context: Context) -> None:
    """Before any work is done. A target that cannot take the result is a blocker."""
    if not context.options.quantize:
        return
    try:
        Scheme.of(context.options, context.target)
    except Unsupported as error:
        cause, help = error.args
        message = f"cannot quantize to {context.options.quantize} for {context.target}"
        context.log.add("blocker", "not-quantizable", message, None, [cause], help)


def quantize(context: Context) -> None:
    if not context.options.quantize:
        return
    module, scheme = context.module, Scheme.of(context.options, context.target)
    calibrating, held_out = _divided_samples(context)
    remove_dead_code(module.graph)
    exempt = set(listed(context.options.keep_float))
    layers, (parts, joining) = layers_of(module, scheme, exempt), parts_of(module)
    if not (parts and any(each.ladder for each in layers)):
        _refuse_for_lack_of_layers(context, layers)
        return
    kept = joining | {op for op in module.graph.walk() if exempt & op.names}
    followers = possible_followers(module, layers, scheme, kept)
    with np.errstate(all="ignore"), tempfile.TemporaryFile() as spool:
        steps = [step for each in layers for step in each.steps]
        seen = Calibration(context, steps + followers, calibrating, scheme.ladder[0].bits)
        for layer in (each for each in layers if each.ladder):
            _limit(layer, scheme, seen)
        attach_followers(layers, followers, scheme, seen.is_quantizable)
        if not any(each.ladder for each in layers):
            _refuse_for_lack_of_layers(context, layers)
            return
        trials = Trials(context, parts, held_out, spool)
        plan, whole = _best_methods(context, Recipe(scheme, seen, layers, frozenset()), trials)
        noises, outcome = _spare_layers(context, plan, trials, whole)
        context.quantization = _record(context, plan, parts, outcome, noises, held_out)
        if not _is_kept(context, outcome):
            _refuse_the_budget(context, parts, whole, outcome)
            return
        Writer(plan).write(module.graph, outcome.choice)
    convert(context, lambda op: not context.target.accepts(op))
    message = f"the model is quantized to {context.options.quantize}, for inputs like the samples"
    context.log.add("approximation", "quantized", message)


def _divided_samples(context: Context) -> tuple[list[int], list[int]]:
    """Those to calibrate on, and a quarter to measure on. Both span a sorted list."""
    assert context.samples
    if (count := context.samples.count(context.module)) < LEAST_SAMPLES:
        lack = f"--quantize needs at least {LEAST_SAMPLES} samples, and got {count}"
        raise OptionError(f"{lack}: {advice.GIVE_SAMPLES}")
    for value, arrays in context.samples.arrays(context.module).items():
        for number, data in enumerate(arrays if value.dtype.is_float else (), 1):
            if np.isnan(data).any():
                raise OptionError(f"sample {number} has NaN in '{value.name}'; leave it out")
    held = min(max(count // 4, 2), _MOST_HELD_OUT)
    held_out = [(n + 1) * count // held - 1 for n in range(held)]
    return sorted(set(range(count)) - set(held_out)), held_out


def _limit(layer: Layer, scheme: Scheme, seen: Calibration) -> None:
    """Takes from its ladder what the samples, the target or its own shape rule out."""
    kernel = layer.steps[0].kernel
    if layer.weights and not np.isfinite(layer.weights.array()).all():
        layer.limit((), "its weights are not finite")
    elif layer.ladder[0].bits < 8:
        if not all(
            s.kernel and s.kernel.is_matrix and s.kernel.depth % BLOCK == 0 for s in layer.steps
        ):
            is_tied = any(each.table for each in layer.steps)
            unfit = f"4 bits are for matrices with whole blocks of {BLOCK}"
            layer.limit((STORED,), "it is the table of embeddings too" if is_tied else unfit)
    elif layer.is_in_integers:
        values = [site.value for s in layer.steps for site in s.sites]
        may_be_stored = kernel and kernel.depth >= _LEAST_DEPTH and scheme.is_onnxruntime
        otherwise = (STORED,) if may_be_stored else ()
        if not all(seen.channels[each].runs for each in values):
            layer.limit((), "no sample reaches it")
        elif not all(map(seen.is_quantizable, values)):
            layer.limit(otherwise, "it reads or gives a mask, or numbers that are not finite")
        elif not all(speed.pays(each, seen, scheme.speedup) for each in layer.steps):
            layer.limit(otherwise, "slower in integers")
        else:  # If it proves too sensitive, it can still be small.
            layer.ladder += otherwise


def _best_methods(context: Context, plan: Recipe, trials: Trials) -> tuple[Recipe, Assessment]:
    """Methods interact, so each is measured end to end. The others count on the bias correction,
    which therefore starts in, and has to earn its place last."""
    choice = {each: each.ladder[0] for each in plan.layers if each.ladder}
    has_activations = any(each.is_in_integers for each in choice)
    changes = [*[EQUALIZATION] * has_activations, GPTQ, *[BIAS_CORRECTION] * plan.has_biases]
    samples = trials.samples[
        :: math.ceil(len(trials.samples) / max(_TRIAL_WORK / _time(context, plan), _LEAST_TRIED))
    ]
    with context.progress("choosing the methods", 1 + len(changes)) as advance:
        plan = plan.using(frozenset([BIAS_CORRECTION] * plan.has_biases))
        best = trials.measure(plan, choice, samples)
        for method in changes:
            advance(1)
            noise = trials.measure(other := plan.using(plan.methods ^ {method}), choice, samples)
            if (noise.merit, method in plan.methods) > (best.merit, False):
                plan, best = other, noise
            if method == EQUALIZATION and _is_mostly_lost(context, plan.scheme, best):
                other = plan.using(plan.methods | {EQUALIZATION, FLOATS_BETWEEN})
                noise = trials.measure(other, choice, samples)
                gives_up_followers = plan.scheme.placement != "inputs"
                if noise.merit > best.merit + _WORTH_FLOATS * gives_up_followers:
                    plan, best = other, noise
        return plan, Assessment(
            choice, best if samples == trials.samples else trials.measure(plan, choice)
        )


def _is_mostly_lost(context: Context, scheme: Scheme, whole: Noise) -> bool:
    """Whether the budget would send most layers to floats, on a target where integers pay well.

    It is then better to give up the operators between them, which do little of the work.
    """
    budget, has_wider = context.options.budget, len(scheme.ladder) > 1
    is_far = budget is not None and whole.assured.min() < budget - _FAR_SHORT
    return is_far and scheme.speedup >= _LEAST_SPEEDUP and not has_wider


def _time(context: Context, plan: Recipe) -> float:
    """Of one run of the model, in multiply-adds."""
    steps = [step for each in plan.layers for step in each.steps]
    work = sum(speed.multiply_adds(each, plan.seen) for each in steps)
    return work + _LAUNCH * len(context.module.graph.ops)


def _spare_layers(
    context: Context, plan: Recipe, trials: Trials, whole: Assessment
) -> tuple[Mapping[Layer, Array], Assessment]:
    work = {
        each: sum(speed.multiply_adds(s, plan.seen) for s in each.steps) for each in plan.layers
    }
    sizes = {each: each.weights.size if each.weights else 0 for each in plan.layers}
    total, is_kept = sum(work.values()) + 1, _is_kept(context, whole)
    runs = max(
        int((_PLOT_WORK if is_kept else _SENSITIVITY_WORK) / _time(context, plan)), _LEAST_RUNS
    )
    noises = sensitivities(trials, plan, *whole, runs, context.progress)
    if is_kept or context.options.budget is None:
        return noises, whole
    worth = {
        each: work[each] / total * each.is_in_integers
        + (sizes[each] + 1) / (sum(sizes.values()) + 1)
        for each in whole.choice
    }
    with context.progress("keeping the budget", None):
        found = within_budget(
            context.options.budget, whole, noises, worth, lambda c: trials.measure(plan, c)
        )
    return noises, found


def _is_kept(context: Context, outcome: Assessment) -> bool:
    budget = context.options.budget
    return budget is None or bool(outcome.noise.assured.min() >= budget)


def _record(
    context: Context,
    plan: Recipe,
    parts: list[Part],
    outcome: Assessment,
    noises: Mapping[Layer, Array],
    held_out: list[int],
) -> Quantization:
    assert context.samples

    def fate(layer: Layer) -> LayerFate:
        precision = outcome.choice.get(layer)
        is_raised = bool(layer.ladder) and precision != layer.ladder[0]
        alone = float(decibels(noises[layer]).min()) if layer in noises else None
        reason = TOO_SENSITIVE if is_raised else layer.reason
        return LayerFate(
            layer.op.kind, layer.op.origin.node[1], str(precision or "float"), reason, alone
        )

    return Quantization(
        str(context.options.quantize),
        context.options.budget,
        context.samples.count(context.module) - len(held_out),
        len(held_out),
        tuple(each for each in METHODS if each in plan.methods),
        tuple(PartError(each.name, float(snr)) for each, snr in zip(parts, outcome.noise.snr)),
        outcome.noise.divergence,
        tuple(map(fate, plan.layers)),
    )


def _refuse_for_lack_of_layers(context: Context, layers: list[Layer]) -> None:
    reasons = list(dict.fromkeys(each.reason for each in layers if each.reason))
    details = [f"a layer is spared: {each}" for each in reasons]
    help = "--min-snr none quantizes them all the same" if "slower in integers" in reasons else ""
    if not details:
        details = ["no output depends on a Conv, ConvTranspose, Gemm or MatMul of floats"]
        if any(v.dtype is FLOAT16 for op in context.module.graph.walk() for v in op.results):
            help = "--without-type float16 makes floats of its halves"
    message = "the model has no layer to quantize"
    context.log.add("blocker", "not-quantizable", message, None, details, help)


def _refuse_the_budget(
    context: Context, parts: list[Part], whole: Assessment, best: Assessment
) -> None:
    def kept(outcome: Assessment) -> str:
        part, count = parts[outcome.noise.assured.argmin()], len(outcome.choice)
        layers = f"{count} layer{'s' * (count > 1)}"
        return f"with {layers} quantized, '{part.name}' keeps {outcome.noise.assured.min():.1f} dB"

    message = f"cannot keep {context.options.budget:g} dB with any layer quantized"
    details = [f"{each}, after the margin" for each in dict.fromkeys(map(kept, (whole, best)))]
    help = advice.lower_budget(math.floor(whole.noise.assured.min()))
    context.log.add("blocker", "over-budget", message, None, details, help)
