"""Ways round the windows that a consumer's pools get wrong."""

from __future__ import annotations

from onnxc.passes.formulas.windows import windows
from onnxc.passes.rewriting import Builder, Expr, Match, require, works_around


@works_around("late-windows", kinds="AveragePool LpPool MaxPool")
def padded_instead_of_rounded_up(op: Match, b: Builder) -> list[Expr]:
    """With the right padding after each axis, rounding down gives the same windows."""
    require(not op.attrs.get("count_include_pad"))
    axes = [each.rounded_up() for each in windows(op)]
    require(all(each.after < each.kernel for each in axes))  # Runtimes insist on it.
    pads = [each.before for each in axes] + [each.after for each in axes]
    return op.again_multi(op.output_count, *op.inputs, pads=pads, auto_pad=None, ceil_mode=None)
