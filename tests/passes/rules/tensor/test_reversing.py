import pytest

from harness import check, noise


@pytest.mark.parametrize("shape", ["N,M,K", "3,3,2"])
@pytest.mark.parametrize("time", [0, 1])
def test_each_sequence_has_its_own_length(shape, time):
    text = f"""(float[{shape}] x, int64[B] n) => (float[{shape}] y) {{
        y = ReverseSequence<time_axis={time}, batch_axis={1 - time}>(x, n) }}"""
    check(text, {"x": noise(3, 3, 2), "n": [3, 1, 2]}, targets=[9, 7])
