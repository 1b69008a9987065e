"""The noise that each layer causes in the outputs, if it alone is quantized."""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import Array
from onnxc.passes.quantize.post_training.noise import Noise
from onnxc.passes.quantize.post_training.planning import Recipe
from onnxc.passes.quantize.post_training.steps import Layer
from onnxc.passes.quantize.post_training.trials import Trials
from onnxc.passes.quantize.post_training.writing import Choice
from onnxc.support.progress import Progress

_MOST_SAMPLES = 8


def sensitivities(
    trials: Trials, plan: Recipe, choice: Choice, whole: Noise, runs: int, progress: Progress
) -> dict[Layer, Array]:
    """For each part, as a share of its signal. `whole` is the noise of all layers together.

    Where `runs` are too few for every layer, neighbours are measured together and share their
    noise evenly. The noisiest groups are then halved, since one layer often dominates.
    """
    layers = list(choice)
    count = int(np.clip(runs // len(layers), 1, _MOST_SAMPLES))
    worst = np.argsort(-(whole.sums[..., 3] / whole.signal).max(1), kind="stable")[:count]
    samples, left = [trials.samples[n] for n in worst], runs // len(worst)
    size = 1 if left >= len(layers) else -(-2 * len(layers) // left)
    found: dict[tuple[Layer, ...], Array] = {}
    with (
        trials.switching(plan, choice) as measure,
        progress("finding the sensitive layers", min(left, len(layers))) as advance,
    ):
        pending = [tuple(layers[n : n + size]) for n in range(0, len(layers), size)]
        while pending:
            group = pending.pop()
            found[group], left = measure(group, samples).error / whole.signal, left - 1
            advance(1)
            if not pending and left > 1 and (groups := [each for each in found if len(each) > 1]):
                del found[group := max(groups, key=lambda each: found[each].max())]
                pending = [group[: len(group) // 2], group[len(group) // 2 :]]
    return {layer: noise / len(group) for group, noise in found.items() for layer in group}
