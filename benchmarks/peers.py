"""`--simplify` beside onnxsim and onnxslim, for `run.py --peers`."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import heading, name_of, process, row

# A child's peak memory starts at its parent's, so onnx is loaded in a process of its own.
_COUNT = """
import onnx, sys
def count(graph):
    inner = sum(count(each.g) for node in graph.node for each in node.attribute)
    return inner + sum(node.op_type != "Constant" for node in graph.node)
print(count(onnx.load(sys.argv[1], load_external_data=False).graph))
"""


def operators_in(model: Path) -> int:
    return int(subprocess.check_output([sys.executable, "-c", _COUNT, model]))


def simplify_table(models: list[Path], peers: Path) -> None:
    heading("Model", "Operators", "onnxc", "onnxsim", "onnxslim")
    ratios = []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            out, scores = Path(folder, "out.onnx"), []
            for python, *words in (
                (sys.executable, "-m", "onnxc", model, "--simplify", "-o", out),
                (peers / "bin/python", "-m", "onnxsim", model, out),
                (peers / "bin/python", "-m", "onnxslim", model, out),
            ):
                cost = process(*words, python=python)
                scores.append(cost and (operators_in(out), *cost))
        cells = (f"{s[0]:,} in {s[1]:.1f} s, {s[2]:,.0f} MB" if s else "failed" for s in scores)
        row(name_of(model), f"{operators_in(model):,}", *cells)
        ours, *theirs = scores
        if ours and any(theirs):
            ratios.append([mine / min(s[n] for s in theirs if s) for n, mine in enumerate(ours)])
    for what, column in zip(("operators", "time", "memory"), zip(*ratios)):
        print(f"\n{what}: {statistics.geometric_mean(column):.2f} of the better peer's", end="")
    print()
