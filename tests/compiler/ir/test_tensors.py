import numpy as np
import pytest

from onnxc.ir.dtypes import UINT8, DType
from onnxc.ir.tensors import Tensor


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [(DType.INT4, [1, -1, -8]), (DType.UINT2, [1, 0, 3, 3, 0, 2]), (DType.UINT16, [0x08F1])],
)
def test_a_tensor_on_the_bytes_of_another(dtype, numbers):
    octets = Tensor(UINT8, (2,), lambda: np.array([0xF1, 0x08], np.uint8))
    view = Tensor(dtype, (len(numbers),), octets)
    assert view.array().astype(int).tolist() == numbers
    assert b"".join(view.chunks()) == b"\xf1\x08"
