"""Reads target files."""

from __future__ import annotations

import tomllib
from functools import cache
from pathlib import Path

from onnxc.ir.dtypes import DType
from onnxc.target.consumer import Consumer, Kernel


@cache
def current_onnxruntime() -> Consumer:
    data = tomllib.loads((Path(__file__).parent / "consumers/onnxruntime-1.32.0.toml").read_text())
    kernels = {
        name: Kernel(
            {v: frozenset(DType[t.upper()] for t in ts) for v, ts in row.get("types", {}).items()}
        )
        for name, row in data["operators"].items()
    }
    return Consumer(data["name"], data["opset"], data["ir_version"], kernels, True)
