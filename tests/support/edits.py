"""Draws edits of a random graph's interface that its data allow."""

import numpy as np

from choices import one_in
from graphs import DTYPES
from onnxc.ir.dtypes import DType


def edit(graph, source, feed, outputs, options):
    """Adds to the options and the feed. Returns the values that the edited model gives."""
    random, numeric = graph.random, [name for name in sorted(feed) if feed[name].dtype in DTYPES]
    inner = [each for each in graph.results if each.name not in {v.name for v in outputs}]
    if one_in(random, 12):
        outputs = random.sample(graph.results, min(len(graph.results), random.randint(1, 2)))
        options["stop_at"] = [each.name for each in outputs]
    elif inner and one_in(random, 12) and (start := random.choice(inner)).dtype in DTYPES:
        options["start_at"], feed[start.name] = [start.name], start.data
        if "input_shapes" in options:
            options["input_shapes"][start.name] = start.data.shape
    if numeric and one_in(random, 12):
        name = random.choice(numeric)
        options["input_values"] = {name: feed[name]}
    if numeric and one_in(random, 10):
        data = feed[name := random.choice(numeric)]
        if data.size and data.dtype.kind != "b" and np.isfinite(data).all():
            options["input_ranges"] = {name: (data.min().item(), data.max().item())}
    if numeric and one_in(random, 10):
        name = random.choice(numeric)
        if type := _holder(graph, feed[name]):
            options["input_types"] = {name: type}
    value = random.choice(outputs)
    if value.exact and one_in(random, 10) and (type := _holder(graph, value.data)):
        options["output_types"] = {value.name: type}
    return outputs


def _holder(graph, data):
    """The name of a type that holds these very numbers, if the one that is drawn does."""
    dtype = graph.pick(*DTYPES)
    if data.dtype not in DTYPES or {dtype, data.dtype} & graph.at_the_interface.keys():
        return None
    with np.errstate(all="ignore"):
        new = data.astype(dtype)
        is_same = (
            new.tolist() == data.tolist() and new.astype(data.dtype).tobytes() == data.tobytes()
        )
    return str(DType.of(dtype)) if is_same else None
