"""Work-arounds that give operators other shapes or neighbours, so that no optimizer fuses them."""

from __future__ import annotations

import math

from onnxc.passes.formulas.special_values import with_itself
from onnxc.passes.rewriting import Builder, Expr, Match, require, works_around
from onnxc.target.features.fusions import convolved_summand, is_expanded, temperature_of
from onnxc.target.features.kernels import list_of
from onnxc.target.features.outlines import misread_operand


@works_around("unusual-temperatures")
def factor_as_a_list_of_one(op: Match, b: Builder) -> Expr:
    factors, scalar = op.inputs[0].operands_of("Mul"), temperature_of(op.raw)
    return op.again(b.Mul(*(x.unsqueeze(0) if x.value is scalar else x for x in factors)))


@works_around("reshaped-batches")
def batch_as_rows(op: Match, b: Builder) -> Expr:
    x, weight = op.inputs
    rows = x.reshape(b.product(x.dims[:-1]), weight.dim(0))
    return b.MatMul(rows, weight).reshape(*x.dims[:-1], weight.dim(1))


@works_around("shaped-indices")
def reshaped_afterwards(op: Match, b: Builder) -> Expr:
    x, indices = op.inputs
    return op.again(x, indices.reshape(math.prod(indices.lengths))).reshape(*indices.lengths)


@works_around("near-misses", "broadcast-residuals", "norms-after-layers")
def behind_a_copy(op: Match, b: Builder) -> Expr:
    require(op.target.has("Identity"))
    fused = misread_operand(op.raw) or convolved_summand(op.raw) or op.raw.operands[0]
    return op.again(*(b.copy(x) if x is not None and x.value is fused else x for x in op.operands))


@works_around("square-heads", "transposed-inputs")
def with_a_fifth_axis(op: Match, b: Builder) -> Expr:
    order = [axis + 1 for axis in op.attrs["perm"]]
    return op.inputs[0].unsqueeze(0).transpose(0, *order).squeeze(0)


@works_around("shared-sums", "unusual-biases", kinds="Add")
def with_one_more_axis(op: Match, b: Builder) -> Expr:
    rank = op.result.rank + 1
    return op.again(*(x.unsqueeze(*range(rank - x.rank)) for x in op.inputs)).squeeze(0)


@works_around("ambiguous-broadcasts")
def with_fewer_axes(op: Match, b: Builder) -> Expr:
    """An axis of length one is left out. Without one, the operands are expanded and flattened."""
    sizes = op.result.lengths
    if 1 not in sizes:
        return op.again(*(b.Expand(x, sizes).flatten() for x in op.inputs)).reshape(*sizes)
    axis, aligned = sizes.index(1), (x.unsqueeze(*range(len(sizes) - x.rank)) for x in op.inputs)
    return op.again(*(x.squeeze(axis) for x in aligned)).unsqueeze(axis)


@works_around("tiny-floors", kinds="Max")
def least_of_the_negatives(op: Match, b: Builder) -> Expr:
    return -b.Min(*(-x for x in op.inputs))


@works_around("running-sums", kinds="Concat")
def each_sum_copied(op: Match, b: Builder) -> Expr:
    sums = (Expr(b, x.value.before(("Unsqueeze",))) for x in op.inputs)
    return op.again(*(with_itself(total).reshape(*x.dims) for total, x in zip(sums, op.inputs)))


@works_around("softsigns", kinds="Div")
def times_the_reciprocal(op: Match, b: Builder) -> Expr:
    require(op.dtype.is_float)
    return op.inputs[0] * b.Reciprocal(op.inputs[1])


@works_around("large-quotients", kinds="Div")
def by_a_computed_divisor(op: Match, b: Builder) -> Expr:
    x, divisor = op.inputs
    return op.again(x, x + -x + divisor)


@works_around("false-squeezes", "undone-merges")
def gathered_in_between(op: Match, b: Builder) -> Expr:
    """A copy or another Reshape would be folded away."""
    x = op.inputs[0]
    return op.again(x.take(b.iota(x.length(0))), *op.operands[1:])


@works_around("padded-corners")
def last_axis_by_itself(op: Match, b: Builder) -> Expr:
    """By a Concat, since two Pads would be merged again."""
    *others, last = list_of(op.raw, "pads")
    fill = op.attrs.get("value", op.optional("constant_value"))
    x = b.Pad(op.inputs[0], [*others, 0], fill)
    return b.concat([x, b.full([*x.dims[:-1], last], 0 if fill is None else fill, x.dtype)], -1)


@works_around("expanded-factors")
def repeats_written_out(op: Match, b: Builder) -> Expr:
    return op.again(*(with_itself(x) if is_expanded(x.value) else x for x in op.inputs))


@works_around("clamped-quotients", "constant-attention", "scaled-transposes")
def left_by_way_of_a_copy(op: Match, b: Builder) -> Expr:
    left, right = op.inputs
    return op.again(with_itself(left), right)


@works_around("int64-outputs")
def output_by_way_of_a_copy(op: Match, b: Builder) -> Expr:
    require(len(op.raw.outputs) == 1)
    return with_itself(op.again(*op.operands))
