"""A weight in another element type. The numbers are converted only when the model is written."""

from __future__ import annotations

from weakref import WeakValueDictionary

import numpy as np

from onnxc.ir.dtypes import Array, DType
from onnxc.ir.tensors import Tensor

_CONVERTED: WeakValueDictionary[tuple[Tensor, DType], Tensor] = WeakValueDictionary()
"""A weight with several users, such as a tied embedding, must still be written only once."""


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    """What does not fit becomes the type's limit."""
    fresh = Tensor(dtype, tensor.shape, lambda: _numbers(tensor, dtype))
    return _CONVERTED.setdefault((tensor, dtype), fresh)


def _numbers(tensor: Tensor, dtype: DType) -> Array:
    data = tensor.array()
    if dtype.bits < tensor.dtype.bits or tensor.dtype is DType.UINT64:
        data = np.where(np.isinf(data), data, np.clip(data, *dtype.limits))
    elif dtype.is_float or tensor.dtype.bits < 8:  # numpy lacks most direct conversions.
        data = data.astype(np.float32 if dtype.is_float else np.int8)
    return data.astype(dtype.numpy, copy=False)
