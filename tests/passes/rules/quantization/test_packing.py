import numpy as np
import pytest

from harness import check, run_reference


@pytest.mark.parametrize("word", [("uint8", 2), ("uint32", 12)], ids=["bytes", "words"])
@pytest.mark.parametrize(
    ("layout", "radix"),
    [
        ("bits=3", 8),
        ("bits=4", 16),
        ("bits=8", 256),
        ("radix=3, group_size=5", 3),
        ("radix=5, group_size=3", 5),
        ("radix=233, group_size=8", 233),
    ],
)
def test_there_and_back_along_an_inner_axis(layout, radix, word):
    text = f"""(uint8[N,M,2] x, int64 count) => ({word[0]}[N,P,2] packed, uint8[N,C,2] y) {{
        packed = Pack<axis=-2, {layout}, output_type={word[1]}>(x)
        y = Unpack<axis=1, {layout}>(packed, count) }}"""
    x = np.random.default_rng(0).integers(0, radix, (2, 19, 2))
    x[0] = radix - 1
    feeds = [{"x": each, "count": each.shape[1]} for each in (x, x[:, :0], x[:0])]
    check(text, *feeds, opset=29, targets=[21, 9, 7], oracle=run_reference)
