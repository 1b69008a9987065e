"""The benchmark must keep running. What it measures in time is not held here."""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "forest.py"


def test_it_prints_the_compile_time_and_both_ratios():
    words = [sys.executable, BENCHMARK, "--trees", "3", "--depth", "4"]
    printed = subprocess.check_output(words, text=True)
    assert re.match(r"compiled 3 trees of depth 4 in \d+\.\d s\n", printed)
    assert re.findall(r"batch (\d+): \d+\.\d\d times", printed) == ["1", "1000"]
