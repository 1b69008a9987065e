"""The class labels of a classifier or a ZipMap, under whichever name it keeps them."""

from __future__ import annotations

import numpy as np

from onnxc.ir.dtypes import STRING, Array
from onnxc.ir.graph import Op


def class_labels(op: Op) -> Array:
    """Strings or int64. The list is empty if the operator has none."""
    if strings := op.attr("classlabels_strings"):
        return np.array(strings, STRING.numpy)
    return np.array(op.attr("classlabels_int64s") or op.attr("classlabels_ints") or (), np.int64)
