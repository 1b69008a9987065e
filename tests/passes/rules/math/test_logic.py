import pytest

from harness import check, operators


@pytest.mark.parametrize("unwanted", ["And", "Or", "Xor", "Not", "And,Or,Xor,Not"])
def test_truth_tables(unwanted):
    text = """(bool[N,1] x, bool[M] y) => (bool[N,M] a, bool[N,M] b, bool[N,M] c, bool[M] d) {
        a = And(x, y) b = Or(x, y) c = Xor(x, y) d = Not(y) }"""
    result = check(text, {"x": [[0], [1]], "y": [0, 1]}, targets=[21, 7], without=unwanted)
    assert not set(unwanted.split(",")) & set(operators(result.model))
