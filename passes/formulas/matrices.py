"""What the formulas with matrix products share."""

from __future__ import annotations

from onnxc.passes.rewriting import Expr


def transposed(x: Expr) -> Expr:
    """Swaps the last two axes."""
    return x.moveaxis(-1, -2) if x.rank > 1 else x
