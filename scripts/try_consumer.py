"""Compiles ONNX's operator tests for OpenVINO or OpenCV, and runs the results on the real package.

    python scripts/try_consumer.py RUNTIME PYTHON [PATTERN]

PYTHON is an interpreter that has the package. Each line of the output is a fault of the table.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import onnxc
from onnxc.checking.comparing import compare
from onnxc.checking.loading import load_npz, save_npz
from onnxc.dialects.onnx.traits import RANDOM
from probing import importers
from probing.samples import frozen, operator_tests


class Importer:
    """A process that runs models, and is started again when one kills it."""

    def __init__(self, runtime: str, python: str, folder: Path) -> None:
        self.command, self.folder = [python, importers.__file__, runtime], folder
        self.process: subprocess.Popen[str] | None = None

    def run(self, result: onnxc.Result, feed: dict[str, Any]) -> dict[str, Any] | str:
        model, inputs, outputs = (self.folder / n for n in ("m.onnx", "in.npz", "out.npz"))
        result.save(model)
        save_npz(inputs, feed)
        if self.process is None:
            pipe, null = subprocess.PIPE, subprocess.DEVNULL
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=null, text=True
            )
        assert self.process.stdin and self.process.stdout
        print(model, inputs, outputs, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip()
        if not answer:
            self.process = None
        return load_npz(outputs) if answer == "ok" else answer or "the process died"


def fault(found: dict[str, Any], want: dict[str, Any]) -> str | None:
    for number, (name, right) in enumerate(want.items()):
        got = found.get(name, found.get(f"arr_{number}"))
        if got is not None and right.ndim < 2 and got.size == right.size:
            got = got.reshape(right.shape)  # OpenCV has no tensors below rank 2.
        if not (error := compare(name, got, right, (None, None))).within:
            return error.detail
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime")
    parser.add_argument("python")
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        importer = Importer(arguments.runtime, arguments.python, Path(folder))
        for name, model, data, outputs in operator_tests():
            if not re.search(arguments.pattern, name) or model.graph.node[0].op_type in RANDOM:
                continue
            model = frozen(model, data, keep=lambda n, array: n == 0 or array.ndim > 1)
            try:
                result = onnxc.compile(model, runtime=arguments.runtime)
            except onnxc.CompileError:
                counts["refused"] += 1
                continue
            found = importer.run(result, {each.name: data[each.name] for each in model.graph.input})
            want = dict(zip((each.name for each in model.graph.output), map(np.asarray, outputs)))
            why = found if isinstance(found, str) else fault(found, want)
            verdict = "passed" if why is None else "rejected" if why is found else "wrong"
            counts[verdict] += 1
            if why:
                kinds = dict.fromkeys(node.op_type for node in result.model.graph.node)
                print(f"{verdict} {name} [{' '.join(kinds)}]: {why}", flush=True)
    print(dict(counts))
    return int(bool(counts["wrong"] or counts["rejected"]))


if __name__ == "__main__":
    raise SystemExit(main())
