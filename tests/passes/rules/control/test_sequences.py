import pytest

from harness import MAX, check, noise, refusal

OLD = [10, 7]
SPLITS = ["<axis=-1, keepdims=0>(x)", "<axis=1>(x)", "<axis=1>(x, size)", "<axis=1>(x, sizes)"]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("shape", ["N,M", "2,5"])
def test_parts_are_read_at_run_time(split, shape):
    result = "A" if "keepdims" in split else "A,B"
    text = f"""(float[{shape}] x, int32 p, int64[K] sizes) => (float[{result}] y, int64 n)
        <int64 size = {{2}}> {{
        s = SplitToSequence{split} y = SequenceAt(s, p) n = SequenceLength(s) }}"""
    check(text, *({"x": noise(2, 5), "p": p, "sizes": [1, 0, 4]} for p in (0, 1, -1)), targets=OLD)


@pytest.mark.parametrize("split", SPLITS[::2])
@pytest.mark.parametrize("joining", ["axis=0", "axis=-1", "axis=-1, new_axis=1"])
def test_parts_are_joined_along_another_axis(split, joining):
    result = ",".join("ABCD"[: 3 - ("keepdims" in split) + ("new_axis" in joining)])
    text = f"""(float[N,M,K] x) => (float[{result}] y) <int64 size = {{2}}> {{
        s = SplitToSequence{split} y = ConcatFromSequence<{joining}>(s) }}"""
    check(text, {"x": noise(2, 6, 3)}, targets=[7])


def test_a_part_of_the_greatest_size_is_the_whole():
    text = f"""(float[N] x) => (float[N] y, int64 n) <int64 size = {{{MAX}}}, int64 p = {{-1}}> {{
        s = SplitToSequence(x, size) y = SequenceAt(s, p) n = SequenceLength(s) }}"""
    check(text, {"x": [1, 2]}, want=[[[1, 2], 1]], targets=OLD)


def test_edits_at_positions_given_at_run_time():
    text = """(float[N] a, float[M] b, float[1] c, int64 p, int64 q) => (float[K] y) {
        s = SequenceConstruct(a, b) t = SequenceInsert(s, c, p) u = SequenceErase(t, q)
        y = ConcatFromSequence<axis=0>(u) }"""
    tensors = {"a": [1, 2], "b": [3, 4, 5], "c": [6]}
    feeds = [tensors | {"p": p, "q": q} for p in (-2, -1, 1, 2) for q in (0, -2, 2)]
    check(text, *feeds, targets=OLD)


def test_edits_from_empty_to_empty_and_back():
    text = """(float[N] a, float[N] b) => (float[N,2] y) <int64 front = {0}> {
        e = SequenceEmpty() s = SequenceInsert(e, a) t = SequenceErase(s)
        u = SequenceInsert(t, a) v = SequenceInsert(u, b, front)
        y = ConcatFromSequence<axis=-1, new_axis=1>(v) }"""
    check(text, {"a": [1, 2], "b": [3, 4]}, targets=OLD)


def test_a_sequence_is_copied_without_identity():
    text = "(seq(string[N]) s) => (seq(string[N]) y) { y = Identity(s) }"
    check(text, {"s": [["a"], ["b", "c"]]}, targets=[13, 11])


def test_a_position_outside_is_named():
    text = """(float[2] a) => (float[2] y) <int64 p = {1}> {
        s = SequenceConstruct(a) y = SequenceAt(s, p) }"""
    assert "position 1 is outside a sequence of 1" in refusal(text, 10)
