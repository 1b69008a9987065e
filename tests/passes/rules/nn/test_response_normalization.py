import numpy as np
import pytest

from harness import check, noise


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_an_even_window_reaches_further_ahead(size):
    text = f"(float[N,C,L] x) => (float[N,C,L] y) {{ y = LRN<size={size}, alpha=0.5>(x) }}"
    x = noise(2, 4, 3)
    windows = [x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(4)]
    squares = np.stack([(each**2).sum(1) for each in windows], 1)
    want = x / (1 + 0.5 / size * squares) ** 0.75
    check(text, {"x": x}, want=[[want]], targets=[13, 7], without=["LRN"], rtol=1e-5)
