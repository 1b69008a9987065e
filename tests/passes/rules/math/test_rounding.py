import numpy as np
import pytest

from harness import MAX, MIN, check
from unary import assert_function


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize(("kind", "function"), [("Round", np.rint), ("Sign", np.sign)])
def test_exact_on_every_float(kind, function, dtype):
    assert_function(kind, function, dtype, ulps=0, targets=[10, 7])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("int64", [MIN, -1, 0, MAX]), ("int8", [-128, 0, 127]), ("uint64", [0, 1, 2**64 - 1])],
)
def test_sign_of_integers(dtype, values):
    check(f"({dtype}[N] x) => ({dtype}[N] y) {{ y = Sign(x) }}", {"x": values}, targets=[9, 7])
