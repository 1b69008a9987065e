"""onnxc: the same results at another opset, or a refusal that names every blocker.

docs/api.md lists what is public. Importing this package loads neither onnx nor numpy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnxc.diagnostics import CompileError, Diagnostic, OptionError

if TYPE_CHECKING:
    from onnxc.api import Result, compile, lift, lower, run_pass

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Diagnostic",
    "OptionError",
    "Result",
    "compile",
    "lift",
    "lower",
    "run_pass",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'onnxc' has no attribute '{name}'")
    from onnxc import api

    return getattr(api, name)
