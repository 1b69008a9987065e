import numpy as np
import pytest

from harness import check, noise, operators


def det(order, batch="B"):
    return f"(float[{batch},{order},{order}] x) => (float[{batch}] y) {{ y = Det(x) }}"


def matrices(order):
    """Generic ones, one with zeros on its diagonal, and two singular ones."""
    cycle = np.roll(np.eye(order), 1, 0)
    return np.stack([*noise(3, order, order), cycle, np.ones_like(cycle), np.zeros_like(cycle)])


@pytest.mark.parametrize("order", [0, 1, 2, 3, 4, 7])
def test_fixed_orders(order):
    x = matrices(order)
    want = [[np.linalg.det(x)]]
    result = check(det(order), {"x": x}, opset=22, want=want, targets=[10, 7], rtol=1e-4)
    assert ("Loop" in operators(result.model)) == (order > 4)


def test_symbolic_order():
    batches = [*map(matrices, (0, 1, 2, 6)), np.zeros((0, 2, 2))]
    want = [[np.linalg.det(x)] for x in batches]
    check(det("N"), *({"x": x} for x in batches), want=want, targets=[10, 7], rtol=1e-4)


@pytest.mark.parametrize("order", [2, "N"])
def test_products_that_overflow_may_cancel(order):
    check(det(order), {"x": np.full((1, 2, 2), 1e30)}, want=[[[0]]], targets=[9], atol=1e-30)
