"""From ONNX, in a file or in memory, to the IR."""

from __future__ import annotations

import os
from typing import TypeAlias

import onnx

from onnxc.ir.graph import Module
from onnxc.lifting.graphs import lift_model
from onnxc.lifting.reading import read

Source: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]


def lift(model: Source) -> Module:
    """Reads a ModelProto, the bytes of a model or the file at a path. The source is not changed."""
    return lift_model(*read(model))
