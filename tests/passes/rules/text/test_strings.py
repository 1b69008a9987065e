import numpy as np
import pytest

from harness import check, refusal

WORDS = {"x": [["cat", "", "Cat", "dog", "cats"]]}


def unary(call, result="string[1,K]"):
    return f'(string[1,N] x) => ({result} y) <string nothing = {{""}}> {{ y = {call} }}'


@pytest.mark.parametrize("pattern", ["cat|dog", "cat|"])
def test_a_pattern_of_plain_words(pattern):
    check(unary(f'RegexFullMatch<pattern="{pattern}">(x)', "bool[1,N]"), WORDS, targets=[19, 7])


def test_joining_with_nothing():
    check(unary("StringConcat(nothing, x)"), WORDS, targets=[7])


def test_joining_constants():
    text = """(bool c) => (string[2] y) <string[2] a = {"a", "b"}, string b = {"é"}> {
        y = StringConcat(a, b) }"""
    check(text, {"c": True}, want=[[["aé", "bé"]]], targets=[7])


def test_stop_words_may_leave_one_empty_string():
    text = unary('StringNormalizer<is_case_sensitive=1, stopwords=["cat", "dog"]>(x)')
    want = [[[["", "Cat", "cats"]]], [[[""]]]]
    check(text, WORDS, {"x": [["dog"]]}, want=want, targets=[9, 7])


def test_no_words_become_one_empty_string():
    want = [[WORDS["x"]], [[[""]]]]
    check(unary("StringNormalizer(x)"), WORDS, {"x": [[]]}, want=want, targets=[9, 7])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (unary("StringConcat(x, x)"), "join two strings"),
        (unary('RegexFullMatch<pattern="a+">(x)', "bool[1,N]"), "plain words"),
        (unary('StringNormalizer<case_change_action="LOWER">(x)'), "the case of a string"),
        ("(string[N] x) => (string[N,K] y) { y, n = StringSplit(x) }", "take a string apart"),
        ("(uint8[N] x) => (uint8[H,W,3] y) { y = ImageDecoder(x) }", "decodes images"),
    ],
)
def test_what_cannot_be_expressed_is_named(text, cause):
    assert cause in refusal(text, 9)


def test_splitting_no_strings():
    text = "(string[0] x) => (string[0,0] y, int64[0] n) { y, n = StringSplit(x) }"
    want = [[np.empty((0, 0)), []]]
    check(text, {"x": []}, targets=[13], want=want, rule="strings.nothing_to_split")
