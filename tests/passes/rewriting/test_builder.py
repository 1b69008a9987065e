import numpy as np
import pytest

from onnxc.ir.dims import new_size
from onnxc.ir.dtypes import FLOAT, INT8, INT64
from onnxc.ir.errors import Decline
from onnxc.ir.graph import Origin, Value
from onnxc.ir.types import TensorType
from onnxc.passes.rewriting.builder import Builder
from onnxc.passes.rewriting.expr import Expr


def variable(dtype, *shape):
    return Expr(Builder(Origin()), Value(TensorType(dtype, shape)))


def test_constants_fold_and_floor_as_in_python():
    b = Builder(Origin())
    a, d = b.constant([-7, 7, -7, 6]), b.constant([2, -2, -2, 3])
    assert ((a // d).const.tolist(), (a % d).const.tolist()) == ([-4, -4, 3, 2], [1, -1, -1, 0])
    assert b.ops == []


def test_a_literal_takes_the_other_type_and_must_fit():
    x = variable(INT8, 3)
    assert (x + 100).dtype is INT8
    with pytest.raises(Decline):
        x + 200


def test_an_expression_has_no_truth_value():
    with pytest.raises(TypeError):
        bool(variable(FLOAT) == 0)


def test_fixed_sizes_are_constants_and_symbolic_ones_are_tracked():
    n = new_size("n")
    x = variable(FLOAT, n, 6)
    assert x.dim(1).const == 6
    assert x.reshape(x.dim(0) * 2, 3).shape == (n * 2, 3)
    assert x.b.iota(x.dim(0)).bounds[0] == 0


def test_bounds_are_dropped_where_an_integer_may_wrap():
    x = variable(INT8, 3)
    assert (x.cast(INT64) * 2).bounds == (-256, 254)
    assert (x * 2).bounds == (-128, 127)
    assert np.isnan(variable(FLOAT, 3).bounds[0])
