from hypothesis import given, settings
from hypothesis import strategies as st

from onnxc.ir import dims


def test_polynomials_cancel_and_divide():
    n, m = dims.new_size("n"), dims.new_size("m")
    assert (n + m) * (n - m) + m * m == n * n
    assert n + 3 - n == 3
    assert dims.quotient(n * m * 12 + m * 4, m * 4) == n * 3 + 1


def test_a_name_makes_nothing_equal():
    assert dims.new_size("n") != dims.new_size("n")


def test_a_broadcast_vanishes_with_each_part():
    n, m = dims.new_size(), dims.new_size()
    both = dims.broadcast(n, m)
    assert both == dims.broadcast(m, both)
    assert dims.vanishes_with(both, n) and not dims.vanishes_with(n, both)


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4), st.integers(-5, 5), st.integers(0, 7))
def test_bounds_hold_for_every_value(factors, x, y):
    def polynomial(a, b):
        return a * b * factors[0] + a * a * factors[1] + b * factors[2] + factors[3]

    low, high = dims.bounds_of(polynomial(dims.new_integer((-5, 5)), dims.new_integer((0, 7))))
    assert low <= polynomial(x, y) <= high
