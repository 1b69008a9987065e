"""Runs models on OpenCV's dnn module."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np


def load(model: str) -> Any:
    return import_module("cv2").dnn.readNetFromONNX(model)


def run(net: Any, feed: dict[str, Any]) -> dict[str, Any]:
    matrix = import_module("cv2").Mat
    for name, data in feed.items():
        # Without the flag, the bindings take the last axis of three for an image's channels.
        net.setInput(matrix(np.atleast_1d(data).astype(np.float32), wrap_channels=False), name)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names)))


if __name__ == "__main__":
    from serving import serve

    serve(load, run)
