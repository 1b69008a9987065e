import numpy as np
import pytest

import onnxc
from harness import check, noise, operators, parse, refusal

OWN = {"without": "com.microsoft", "targets": (21, 13, 9)}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_repeats_are_banned(size):
    text = f"""(int64[N,S] i, float[N,6] x) => (float[N,6] y) {{
        y = com.microsoft.NGramRepeatBlock<ngram_size={size}>(i, x) }}"""
    ids = np.array([[1, 2, 3, 1, 2, 3, 2, 0, 1, 2], [4, 4, 4, 5, 4, 0, 1, 3, 4, 4]])
    feeds = [{"i": ids[:, :length], "x": noise(2, 6)} for length in (10, 3, 1, 0)]
    check(text, *feeds, rule="tokens.without_repeats", **OWN)


@pytest.mark.parametrize("inputs", ["s, c, p", "s, c, p, q"])
def test_bifurcation(inputs):
    text = f"""(int64[S] s, int64[C] c, int64 p, int64[Q] q) => (int64[T] y, int64 k) {{
        y, k = com.microsoft.BifurcationDetector({inputs}) }}"""
    numbers, feeds = np.random.default_rng(0), []
    for _ in range(60):
        source, tokens = (numbers.integers(3, size=numbers.integers(1, most)) for most in (9, 4))
        start = numbers.integers(len(source) + 1)
        predicted = np.append(source[start:], 1)
        predicted[numbers.integers(len(predicted))] = 2
        feeds.append({"s": source, "c": tokens, "p": start, "q": predicted})
    check(text, *feeds, rule="tokens.accepted_and_located", **OWN)


def test_words_are_pooled_over_their_own_length():
    text = """(int32[N,5] i, float[3,1,2,4] w, float[3] c, float[6,4] t) => (float[N,3] y) {
        y = com.microsoft.WordConvEmbedding(i, w, c, t) }"""
    words = [[1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [5, 0, 2, 4, 0], [2, 2, 1, 0, 0]]
    feed = {"i": words, "w": noise(3, 1, 2, 4) / 2, "c": noise(3), "t": noise(6, 4)}
    check(text, feed, rule="tokens.pooled_characters", atol=1e-5, **OWN)
    check(text, feed | {"i": [[0, 99, 2, 0, 0]]}, want=[[[[0, 0, 0]]]], **OWN)


SEARCH = """(int32[N,S] i, int32[1] n) => (int32[N,T] y) {
    y = com.microsoft.GreedySearch<eos_token_id=1, pad_token_id=0,
    decoder=decoder (float[N,4] h) => (float[N,4] z) { z = HardSwish(h) }>(i, n) }"""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (SEARCH, "compile its decoder as a model of its own"),
        (
            """(string[N] x) => (string[N,T] y) { y = com.microsoft.Tokenizer
            <mark=0, mincharnum=1, pad_value="#", tokenexp="a+">(x) }""",
            "tokenize it before the model",
        ),
        (
            "(float[N,M] x) => (int32[2,T] y) { y = com.microsoft.DynamicTimeWarping(x) }",
            "align the tokens after the model",
        ),
    ],
)
def test_what_has_no_formula_is_refused_with_a_way_out(text, reason):
    assert reason in refusal(text, 13, without="com.microsoft")


def test_the_decoder_of_a_search_that_stays_is_converted():
    kinds = operators(onnxc.compile(parse(SEARCH), 13).model)
    assert kinds[0] == "GreedySearch" and "HardSwish" not in kinds
