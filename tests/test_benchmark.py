"""The benchmark must keep running. What it measures in time is not held here."""

import re
import subprocess
import sys
from pathlib import Path

import onnx

from harness import weighty

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "run.py"


def test_the_tables_have_a_row_for_the_model(tmp_path):
    onnx.save(weighty(14), tmp_path / "small.onnx")
    words = [sys.executable, BENCHMARK, "small.onnx", "--targets", "13", "--only"]
    printed = subprocess.check_output([*words, "compile", "output"], cwd=tmp_path, text=True)
    assert re.search(r"\| small \| 0 MB \| \d+\.\d\d \| \d+ MB \| \d+ MB \|", printed)
    assert re.search(r"\| small \| \d+\.\d\d \|\n", printed)
    assert "| **Nodes**, geometric mean | 1.50 |" in printed  # HardSwish becomes two operators.
