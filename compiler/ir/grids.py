"""What is known of a quantized value: the numbers that its levels stand for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from onnxc.ir.dtypes import Array, DType


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers `(level - zero) * scale`, for each level of the storage type `dtype`.

    Both parameters are scalars, or lists along `axis`. With a `block`, they have the tensor's own
    rank, and each serves so many elements along the axis. The zero points are int32.
    """

    dtype: DType
    scale: Array
    zero: Array
    axis: int | None = None
    block: int = 0

    @staticmethod
    def single(dtype: DType, scale: float, zero: int) -> Grid:
        return Grid(dtype, np.array(scale, np.float32), np.array(zero, np.int32))

    @staticmethod
    def fitting(dtype: DType, scale: Array, zero: Array) -> Grid | None:
        """From parameters for each element. None if they vary along several axes."""
        varying = [
            axis
            for axis in range(scale.ndim)
            if any((each != each.take([0], axis)).any() for each in (scale, zero))
        ]
        if len(varying) > 1:
            return None
        line = tuple(slice(None) if axis in varying else 0 for axis in range(scale.ndim))
        return Grid(dtype, np.array(scale[line]), np.array(zero[line]), *varying)

    def same(self, other: Grid | None) -> bool:
        return (
            other is not None
            and (self.dtype, self.axis, self.block) == (other.dtype, other.axis, other.block)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero, other.zero)
        )

    @property
    def is_symmetric(self) -> bool:
        return not self.zero.any()

    @property
    def steps(self) -> tuple[int, int]:
        """How far the lowest and the highest level are from the only zero point."""
        low, high = self.dtype.limits
        return low - int(self.zero), high - int(self.zero)

    def shifted(self, dtype: DType) -> Grid:
        """The same numbers in the type of the other sign."""
        return replace(self, dtype=dtype, zero=self.zero + (dtype.limits[0] - self.dtype.limits[0]))

    def spread(self, parameter: Array, shape: tuple[int, ...]) -> Array:
        """Something that is laid out like the scale, as it broadcasts against the tensor."""
        if self.axis is None:
            return parameter
        if self.block:
            return parameter.take(np.arange(shape[self.axis]) // self.block, self.axis)
        return parameter.reshape(-1, *(1,) * (len(shape) - self.axis - 1))

    def numbers(self, levels: Array) -> Array:
        scale, zero = (self.spread(each, levels.shape) for each in (self.scale, self.zero))
        steps = levels if self.dtype.is_float else levels.astype(np.int32) - zero
        steps = steps.astype(np.float32)
        return np.asarray(steps * scale.astype(np.float32), scale.dtype)

    def levels(self, numbers: Array) -> Array:
        """The nearest ones, with ties to even, as QuantizeLinear finds them."""
        scale, zero = (self.spread(each, numbers.shape) for each in (self.scale, self.zero))
        quotient = (numbers.astype(scale.dtype) / scale).astype(np.float64)
        if self.dtype.is_float:
            return np.asarray(quotient.clip(*self.dtype.limits), self.dtype.numpy)
        nearest = np.rint(quotient) + zero
        return np.asarray(nearest.clip(*self.dtype.limits).astype(np.int32), self.dtype.numpy)
