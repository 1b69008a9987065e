"""Result shapes with symbolic arithmetic, where ONNX's inference loses them or gets them wrong.

A shape function raises Unknown to fall back on ONNX's. Every file here is loaded.
"""

import importlib
import pkgutil

from onnxc.ir.inference.shapes.registry import SHAPES

__all__ = ["SHAPES"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
