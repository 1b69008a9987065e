"""Looks through an optional to its element."""

from __future__ import annotations

from onnxc.ir.types import OptionalType
from onnxc.passes.rewriting import Expr, require


def contents_of(x: Expr) -> list[Expr]:
    """The element of an optional, or nothing. Any other value is its own element."""
    if not isinstance(x.type, OptionalType):
        return [x]
    contents = x.source("Optional")
    require(contents is not None, "whether the optional holds an element is not fixed")
    return contents or []
