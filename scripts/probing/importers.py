"""Runs a model on OpenVINO or OpenCV. It needs nothing but numpy and that package.

python importers.py RUNTIME MODEL INPUTS.npz OUTPUTS.npz     as a command for --check-with
python importers.py RUNTIME                                  the same three paths, a line each
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import numpy as np


def openvino(model: str, feed: dict[str, Any]) -> dict[str, Any]:
    core = import_module("openvino.runtime").Core()
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    ports = {name for port in compiled.inputs for name in port.names}
    results = compiled({name: data for name, data in feed.items() if name in ports})
    return {f"arr_{number}": results[port] for number, port in enumerate(compiled.outputs)}


def opencv(model: str, feed: dict[str, Any]) -> dict[str, Any]:
    cv2 = import_module("cv2")
    net = cv2.dnn.readNetFromONNX(model)
    for name, data in feed.items():
        # Without the flag, the bindings take the last axis of three for an image's channels.
        net.setInput(cv2.Mat(np.atleast_1d(data).astype(np.float32), wrap_channels=False), name)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names)))


def run(runtime: str, model: str, inputs: str, outputs: str) -> None:
    engine = openvino if runtime.startswith("openvino") else opencv
    np.savez(outputs, **engine(model, dict(np.load(inputs))))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        run(*sys.argv[1:])
        sys.exit()
    for line in sys.stdin:
        try:
            run(sys.argv[1], *line.rstrip("\n").split("\t"))
            print("ok", flush=True)
        except Exception as error:
            print(" ".join(str(error).split())[-300:] or "failed", flush=True)
