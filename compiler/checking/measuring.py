"""Runs a module on the user's inputs, to see how large its values get."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from onnxc.checking.loading import Inputs, given_feeds
from onnxc.checking.models import ModelFile
from onnxc.diagnostics import failure
from onnxc.ir.dtypes import FLOAT
from onnxc.ir.graph import Module, Value
from onnxc.lowering.emitting import emit
from onnxc.lowering.naming import value_names
from onnxc.lowering.writing import write
from onnxc.options import Options
from onnxc.passes.rewriting.context import Measure
from onnxc.progress import silent
from onnxc.target.legality import Target


def measure_for(options: Options) -> Measure | None:
    return (
        partial(_peaks, options.inputs) if options.float16 and options.inputs is not None else None
    )


def _peaks(inputs: Inputs, module: Module, target: Target) -> dict[Value, float]:
    from onnxc.checking.engines import RunError, onnxruntime  # Compiling alone needs no runtime.

    graph, names = module.graph, value_names(module)
    computed = [value for op in graph.ops for value in op.results if value.dtype is FLOAT]
    peaks = dict.fromkeys([*computed, *(v for v in graph.inputs if v.dtype is FLOAT)], 0.0)
    with tempfile.TemporaryDirectory(prefix="onnxc-") as folder:
        file = ModelFile(Path(folder, "model.onnx"))
        write(emit(module, target, fill_sizes=False), file.path, True, module, {}, silent)
        try:
            run = onnxruntime(file.showing(ValueInfoProto(name=names[each]) for each in computed))
            for feed in given_feeds(inputs, file.proto, module.retired):
                found = feed | run(feed)
                for value, peak in peaks.items():
                    sizes = np.abs(found.get(names[value], 0.0))
                    peaks[value] = float(np.max(sizes, initial=peak, where=np.isfinite(sizes)))
        except RunError as error:
            raise failure("not-measured", f"cannot measure the ranges of values: {error}") from None
    return peaks
