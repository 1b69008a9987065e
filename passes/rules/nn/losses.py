"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

from __future__ import annotations

from onnxc.ir.dtypes import INT64
from onnxc.passes.rewriting import Builder, Expr, MalformedError, Match, decomposes, keeps_meaning

REVIEWED = (
    keeps_meaning("NegativeLogLikelihoodLoss", 13, 22),
    keeps_meaning("SoftmaxCrossEntropyLoss", 13),
)


@decomposes("NegativeLogLikelihoodLoss", 12, 13, 22)
def at_the_labels(op: Match, b: Builder) -> Expr:
    """An ignored label reads class 0, whose score may be infinite: select it away."""
    (scores, labels), weights = op.inputs, op.optional("weight")
    labels, ignored = labels.cast(INT64), op.attrs["ignore_index"]
    counts = None if ignored is None else labels != ignored
    if counts is not None:
        labels = labels * counts.cast(INT64)
    picked = b.GatherElements(scores, labels.unsqueeze(1).within(0), axis=1).squeeze(1)
    losses = -picked.at_least_float()
    if weights is not None:
        weights = weights.at_least_float().take(labels)
        losses = losses * weights
    if counts is not None:
        losses = b.Where(counts, losses, 0)
        weights = counts.cast(losses.dtype) if weights is None else b.Where(counts, weights, 0)
    return _reduced(losses, weights, op.attrs["reduction"]).cast(op.dtype)


def _reduced(losses: Expr, weights: Expr | None, reduction: str) -> Expr:
    b = losses.b
    match reduction:
        case "none":
            return losses
        case "sum":
            return b.ReduceSum(losses, keepdims=0)
        case "mean" if weights is None:
            return b.ReduceMean(losses, keepdims=0)
        case "mean":
            return b.ReduceSum(losses, keepdims=0) / b.ReduceSum(weights, keepdims=0)
    raise MalformedError(f"'{reduction}' is not a reduction of a loss")


@decomposes("SoftmaxCrossEntropyLoss", 12, 13)
def likelihood_of_the_softmax(op: Match, b: Builder) -> list[Expr]:
    (scores, labels), weights = op.inputs, op.optional("weights")
    logarithms = b.LogSoftmax(scores.at_least_float(), axis=1)
    weights = None if weights is None else weights.at_least_float()
    loss = b.NegativeLogLikelihoodLoss(logarithms, labels, weights, **op.attrs)
    return [loss.cast(op.dtype), logarithms.cast(op.dtype)]
