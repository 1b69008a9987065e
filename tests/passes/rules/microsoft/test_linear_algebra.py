import numpy as np
import pytest

from harness import check, noise

CLOSE = {"rtol": 1e-4, "atol": 1e-5, "without": "com.microsoft", "targets": (21, 11, 7)}


@pytest.mark.parametrize("type", ["float", "double"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric, type):
    text = f"""({type}[N,3] x, {type}[M,3] z) => ({type}[N,M] y) {{
        y = com.microsoft.CDist<metric="{metric}">(x, z) }}"""
    feeds = {"x": noise(4, 3), "z": noise(2, 3)}, {"x": [[1, 2, 3]], "z": [[1, 2, 3]]}
    check(text, *feeds, rule="linear_algebra.distances_by_a_product", **CLOSE)


@pytest.mark.parametrize(("declared", "order"), [("3", 3), ("6", 6), ("M", 4)])
def test_inverse_pivots_around_zeros(declared, order):
    shape = f"[N,{declared},{declared}]"
    text = f"(float{shape} x) => (float{shape} y) {{ y = com.microsoft.Inverse(x) }}"
    x = np.stack([noise(order, order), np.roll(np.diag(np.arange(order) + 1), 1, 0)])
    check(text, {"x": x}, rule="linear_algebra.by_gauss_and_jordan", **CLOSE)
