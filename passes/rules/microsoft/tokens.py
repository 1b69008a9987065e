"""Operators that compare or embed the tokens of a text, and those that generate one."""

from __future__ import annotations

import math
from typing import NoReturn

from onnxc.ir.dtypes import FLOAT, INT64
from onnxc.passes.rewriting import Builder, Decline, Expr, Match, decomposes, require


def _repeats_the_end(text: Expr, starts: Expr, tokens: Expr, count: int) -> Expr:
    """For each start in a text, whether the last `count` of the tokens follow it there."""
    b, axis = text.b, text.rank - 1
    # The zeros keep the indices valid where there are too few tokens, and the answer is not used.
    tokens = b.concat([b.full([*tokens.dims[:-1], count], 0), tokens], axis)
    found = b.full([*text.dims[:-1], starts.dim(0)], True)
    for place in range(count):
        wanted = tokens.take(b.vector(tokens.dim(axis) + (place - count)), axis)
        found = found & (text.take(starts + place, axis) == wanted)
    return found


def _starts(text: Expr, count: int) -> Expr:
    """Where a run of `count` tokens can start."""
    return text.b.iota(text.b.Max(text.dim(-1) - (count - 1), 0))


@decomposes("com.microsoft.NGramRepeatBlock")
def without_repeats(op: Match, b: Builder) -> Expr:
    """Bans each token that has already followed what the text now ends with."""
    (ids, scores), size = op.inputs, op.attrs["ngram_size"]
    require(size > 0, "its ngram_size must be positive")
    starts = _starts(ids, size)
    repeats = _repeats_the_end(ids, starts, ids, size - 1)
    followers = (ids.take(starts + (size - 1), 1) * repeats.cast(INT64)).within(0)
    zeros = b.full(scores.dims, 0.0)
    bans = b.ScatterElements(zeros, followers, repeats.cast(FLOAT), axis=1, reduction="add")
    return b.Where(bans > 0, -math.inf, scores)


@decomposes("com.microsoft.BifurcationDetector")
def accepted_and_located(op: Match, b: Builder) -> list[Expr]:
    """Appends the prediction up to where it leaves the source, then seeks that end in the source.

    The longest end that occurs decides: the place after it if it occurs once, or else -1. An end
    that closes the source stops the search.
    """
    (source, tokens, previous), predicted = op.inputs, op.optional("pred_tokens")
    if predicted is not None:
        differs = source.slice(0, previous.scalar()) != predicted.slice(0, 0, -1)
        fork = b.ArgMax(b.concat([differs.cast(FLOAT), b.constant([1.0])], 0), keepdims=0)
        tokens = b.concat([tokens, predicted.slice(0, 0, fork + 1)], 0)
    place, goes_on = b.constant(-1), b.constant(True)
    for size in range(op.attrs["min_ngram_size"], op.attrs["max_ngram_size"] + 1):
        starts = _starts(source, size)
        found = _repeats_the_end(source, starts, tokens, size).cast(INT64)
        count = found.sum(0)
        after = b.Where(count == 1, (found * starts).sum(0) + size, -1)
        goes_on = (count > 0) & (tokens.dim(0) >= size) & goes_on
        place = b.Where(goes_on, after, place)
        goes_on = goes_on & (after < source.dim(0))
    return [tokens, place.reshape(*previous.dims)]


@decomposes("com.microsoft.WordConvEmbedding")
def pooled_characters(op: Match, b: Builder) -> Expr:
    """Convolves each word's characters and keeps the maxima.

    A word that starts with 0 is empty. The kernel leaves its row unwritten, and here it is zero.
    """
    characters, weights, bias, table = op.inputs
    width, is_present = weights.dim(2), characters > 0
    is_word = is_present.take([0], 1)
    lengths = b.Max(is_present.cast(INT64).sum(1, keepdims=True), width)
    is_read = is_word & (b.iota(characters.dim(1)) < lengths)
    embedded = table.take(characters.cast(INT64) * is_read.cast(INT64))
    features = b.Tanh(b.Conv(embedded.unsqueeze(1), weights, bias.flatten())).squeeze(3)
    fits = (b.iota(features.dim(2)) + width <= lengths).unsqueeze(1)
    return b.Where(is_word, b.ReduceMax(b.Where(fits, features, -1), [2], keepdims=0), 0)


@decomposes("com.microsoft.BeamSearch com.microsoft.WhisperBeamSearch")
@decomposes("com.microsoft.GreedySearch com.microsoft.Sampling")
def no_search(op: Match, b: Builder) -> NoReturn:
    raise Decline(
        "it is a whole loop of text generation: compile its decoder as a model of its own, "
        "and call that in a loop"
    )


@decomposes("com.microsoft.Tokenizer")
def no_tokenizer(op: Match, b: Builder) -> NoReturn:
    raise Decline("no other operator splits text by a pattern: tokenize it before the model")


@decomposes("com.microsoft.DynamicTimeWarping")
def no_alignment(op: Match, b: Builder) -> NoReturn:
    raise Decline("it searches for a path, cell by cell: align the tokens after the model")
