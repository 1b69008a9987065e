"""Compiles random quantized graphs for a toolchain, and runs them on the real package.

It lists those that are rejected, or far from the source. A count of 1 prints the graph.
"""

import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import onnxc
from harness import run
from onnxc.probing.installations import server_for
from onnxc.running.engines import RunError, fitted, named_outputs
from onnxc.running.models import ModelFile
from onnxc.running.saturation import without_saturation
from quantized_layers import random_quantized_graph

_FAR, _LEAST_SIZE = 0.08, 0.3
"""A share of an output's largest element. One step, which may flip, is mostly less."""


def drawn(seed, folder):
    """A source with constant parameters that onnxruntime runs, its inputs and its results."""
    generator = random.Random(seed)
    while True:
        graph = random_quantized_graph(generator)
        if graph and graph.is_regular:
            source, feed, _ = graph.model()
            try:
                want = run(without_saturation(ModelFile.of(source, folder)).path, feed)
            except Exception:
                continue
            return source, feed, dict(zip((each.name for each in source.graph.output), want))


def is_far(got, want):
    got, want = (np.asarray(each, float).ravel() for each in (got, want))
    allowed = _FAR * np.abs(want).max(initial=_LEAST_SIZE)
    return got.shape != want.shape or not (np.abs(got - want) <= allowed).all()


def one(seed, runtime, server, describe=lambda _: None):
    """Returns "agreed", "refused", "rejected" or "wrong"."""
    with tempfile.TemporaryDirectory() as folder:
        source, feed, want = drawn(seed, Path(folder))
        shapes = {name: data.shape for name, data in feed.items() if data.ndim}
        try:
            model = onnxc.compile(source, runtime=runtime, input_shapes=shapes, inputs=feed).model
        except onnxc.CompileError:
            return "refused"
        describe(onnx.printer.to_text(model))
        onnx.save(model, path := Path(folder, "output.onnx"))
        try:
            got = named_outputs(model, server(path, fitted(feed, model)))
        except RunError as error:
            describe(error)
            return "rejected"
    return "wrong" if any(is_far(got.get(name, ()), want[name]) for name in want) else "agreed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", help="as for --runtime")
    parser.add_argument("python", help="the interpreter in which it is installed")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    arguments, counts = parser.parse_args(), Counter()
    describe = print if arguments.count == 1 else lambda _: None
    with server_for(arguments.runtime, arguments.python) as server:
        for seed in range(arguments.first, arguments.first + arguments.count):
            counts[outcome := one(seed, arguments.runtime, server, describe)] += 1
            if outcome in ("rejected", "wrong"):
                print(f"{seed}: {outcome}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
