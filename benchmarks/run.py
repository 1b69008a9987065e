"""Measures onnxc side by side with what it competes with. Every figure is a ratio.

    python benchmarks/run.py [--target N] MODEL...    compiling and running these models
    python benchmarks/run.py --scaling                time against the size of the graph
    python benchmarks/run.py --huge                   memory on 3 GB of external weights

A model runs on `feeds_1.npz` beside it if there is one, and otherwise on generated inputs.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_ROUND_TRIP = "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"
_CONVERTER = (
    "import onnx, sys; model = onnx.load(sys.argv[1]); "
    "onnx.save(onnx.version_converter.convert_version(model, int(sys.argv[3])), sys.argv[2])"
)
_COMPILES, _RUNS = 3, 11


def process(*words: object) -> tuple[float, float] | None:
    """The wall seconds and peak megabytes of a Python process, or None if it fails."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *map(str, words)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    return None if status else (time.perf_counter() - start, usage.ru_maxrss / 1024)


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compile_cells(model: Path, target: int) -> list[str]:
    """Whole processes against a bare load and save. Each writes into an empty folder."""

    def timed(words: Callable[[Path], tuple[object, ...]]) -> tuple[float, float] | None:
        with tempfile.TemporaryDirectory() as folder:
            return process(*words(Path(folder, "out.onnx")))

    def ratio(words: Callable[[Path], tuple[object, ...]]) -> tuple[str, str]:
        ratios, peak = [], 0.0
        for _ in range(_COMPILES):
            ours, bare = timed(words), timed(lambda out: ("-c", _ROUND_TRIP, model, out))
            if ours is None or bare is None:
                return "fails", "-"
            ratios.append(ours[0] / bare[0])
            peak = max(peak, ours[1])
        return f"{statistics.median(ratios):.2f}", f"{peak:.0f} MB"

    compiled = ratio(lambda out: ("-m", "onnxc", model, "--target-opset", target, "-o", out))
    return [*compiled, ratio(lambda out: ("-c", _CONVERTER, model, out, target))[0]]


def output_cells(model: Path, target: int, folder: Path) -> list[str]:
    """The output against the source: latency on one thread with every optimization, and size."""
    import numpy as np
    import onnx
    import onnxruntime

    import onnxc
    from onnxc.checking.generating import generated_feeds

    try:
        onnxc.compile(model, target).save(out := folder / "out.onnx")
    except onnxc.CompileError:
        return ["refused"] * 3
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    ours, source = (onnxruntime.InferenceSession(path, options) for path in (out, model))
    protos = [onnx.load(path, load_external_data=False) for path in (out, model)]
    feed: dict[str, Any]
    if (stored := model.with_name("feeds_1.npz")).exists():
        feed = dict(np.load(stored))
    else:
        feed = generated_feeds(protos[1], lambda f: dict(enumerate(source.run(None, f))))[-1][0]
    latencies = [
        cpu_seconds(lambda: ours.run(None, feed)) / cpu_seconds(lambda: source.run(None, feed))
        for _ in range(_RUNS)
    ]
    nodes = [len(each.graph.node) for each in protos]
    sizes = [sum(f.stat().st_size for f in p.parent.glob(f"{p.name}*")) for p in (out, model)]
    latency = statistics.median(latencies[2:])
    return [f"{latency:.2f}", f"{nodes[0] / nodes[1]:.2f}", f"{sizes[0] / sizes[1]:.3f}"]


def models(paths: list[Path], target: int) -> None:
    # A child's peak memory starts at its parent's, so compile before anything heavy is imported.
    compiled = [compile_cells(path, target) for path in paths]
    print("| Model | Compile | Peak memory | version_converter | Latency | Nodes | Size |")
    print("|---" * 7 + "|")
    for path, cells in zip(paths, compiled):
        with tempfile.TemporaryDirectory() as folder:
            name = path.parent.name if path.stem == "model" else path.stem
            print(f"| {' | '.join([name, *cells, *output_cells(path, target, Path(folder))])} |")


def scaling(target: int) -> None:
    import onnx.parser

    import onnxc

    def seconds(blocks: int) -> float:
        body = " ".join(f"h{n} = Gelu(x{n})  x{n + 1} = Add(h{n}, x{n})" for n in range(blocks))
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20]> '
            f"g (float[N] x0) => (float[N] x{blocks}) {{ {body} }}"
        )
        return min(cpu_seconds(lambda: onnxc.compile(model, target).model) for _ in range(2))

    print(f"ten times the graph costs {seconds(25_000) / seconds(2_500):.1f} times as much")


def huge(target: int) -> None:
    import onnx.parser

    for gigabytes in (0.003, 3):
        with tempfile.TemporaryDirectory() as name:
            folder, columns = Path(name), int(gigabytes * 1e9) // 4096
            model = onnx.parser.parse_model(
                '<ir_version: 9, opset_import: ["": 20]> '
                "g (float[N,1024] x) => (float[N,?] y) { h = MatMul(x, w)  y = Gelu(h) }"
            )
            weight = model.graph.initializer.add(name="w", data_type=1, dims=[1024, columns])
            weight.data_location = weight.EXTERNAL
            weight.external_data.add(key="location", value="w.bin")
            (folder / "m.onnx").write_bytes(model.SerializeToString())
            with (folder / "w.bin").open("wb") as stream:
                stream.truncate(4096 * columns)
            found = process("-m", "onnxc", folder / "m.onnx", "--target-opset", target)
            print(f"{gigabytes} GB of weights: {f'peak {found[1]:.0f} MB' if found else 'fails'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--target", type=int, default=13)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--huge", action="store_true")
    arguments = parser.parse_args()
    if arguments.huge:
        huge(arguments.target)
    if arguments.models:
        models(arguments.models, arguments.target)
    if arguments.scaling:
        scaling(arguments.target)
