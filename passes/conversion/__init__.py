"""The rule driver, and all that a file of rules imports from it."""

from onnxc.ir.builder import Builder
from onnxc.ir.errors import Decline, MalformedError, require
from onnxc.ir.expr import Expr
from onnxc.passes.conversion.match import Match, Revision
from onnxc.passes.conversion.registry import decomposes, detours, keeps_meaning, lowers, raises

__all__ = [
    "Builder",
    "Decline",
    "Expr",
    "MalformedError",
    "Match",
    "Revision",
    "decomposes",
    "detours",
    "keeps_meaning",
    "lowers",
    "raises",
    "require",
]
