"""Numbers strings, so that tensor operators can work on them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxc.passes.rewriting import Expr


def numbered(x: Expr, words: Sequence[str]) -> Expr:
    """For each string, its place among distinct words, or their count if it is none of them."""
    if not words:
        return x.b.full(x.b.Shape(x), 0)
    attrs = {"cats_strings": words, "cats_int64s": range(len(words)), "default_int64": len(words)}
    numbers = x.b.op("ai.onnx.ml.CategoryMapper", x, **attrs).within(0, len(words))
    return numbers if x.value.shape is None else numbers.shaped(x.shape)
