"""Numbers of a few bits that are packed into bytes, with a scale for each block of them.

A constant is not read here. It becomes another tensor, which is computed when the model is written.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from onnxc.dialects.onnx.traits import RESHAPES
from onnxc.ir.dtypes import FLOAT, INT8, INT32, UINT8, Array, DType
from onnxc.ir.graph import Value
from onnxc.ir.tensors import Tensor
from onnxc.passes.rewriting import Expr, MalformedError, require

_UNSIGNED = {2: DType.UINT2, 4: DType.UINT4, 8: UINT8}
_SIGNED = {2: DType.INT2, 4: DType.INT4, 8: INT8}
_TOP_BITS = {2: 0xAA, 4: 0x88, 8: 0x80}

_DERIVED: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()
"""A weight with several users, such as a tied embedding, must still be written only once."""


def stored(x: Expr) -> Value:
    """The value whose elements `x` has, before any reshaping."""
    return x.value.before(RESHAPES)


def viewed(x: Expr, dtype: DType, shape: tuple[int, ...]) -> Expr:
    """The same bytes as another tensor. Only a constant can change its type."""
    if (tensor := stored(x).const) is None:
        require(dtype is x.dtype, "it needs its packed data to be constant")
        return x.reshape(*shape)
    return x.b.constant(_view(tensor, dtype, shape))


def _view(tensor: Tensor, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    view = Tensor(dtype, shape, tensor)
    if view.nbytes != tensor.nbytes:
        raise MalformedError(f"an operand has {tensor.nbytes:,} bytes, and needs {view.nbytes:,}")
    if (dtype, shape) == (tensor.dtype, tensor.shape):
        return tensor
    return _DERIVED.setdefault((tensor, dtype, shape), view)


def looked_up(octets: Expr, table: Array) -> Expr:
    """Replaces each byte with its row of the table, which makes the last axis longer."""
    numbers = octets.b.constant(table).take(octets.cast(INT32))
    return numbers.reshape(*octets.dims[:-1], octets.dim(-1) * table.shape[1])


def byte_table(dtype: DType) -> Array:
    """For each byte, the numbers of this type that it holds, in a type that every target has."""
    numbers = Tensor(dtype, (256, 8 // dtype.bits), bytes(range(256))).array()
    wider = FLOAT if dtype.is_float else INT8 if dtype.is_signed_integer else UINT8
    return numbers.astype(wider.numpy)


def levels_of(octets: Expr, bits: int, sizes: Sequence[Expr | int], centred: bool = False) -> Expr:
    """The unsigned numbers in the bytes, lowest bits first. Each row starts at a new byte.

    `centred` takes half their range away, so that they need no zero point. That flips their top
    bits, and leaves signed numbers.
    """
    require(bits in _UNSIGNED, f"it has {bits} bits, and onnxruntime defines only 2, 4 and 8")
    b, per_byte, tensor = octets.b, 8 // bits, stored(octets).const
    if tensor is not None:
        shape = tuple(b.vector(*sizes).ints("the shape of its weights"))
        return b.constant(_constant_levels(tensor, bits, shape, centred))
    length = b.expr(sizes[-1])
    levels = octets.reshape(*sizes[:-1], (length + (per_byte - 1)) / per_byte)
    if centred:
        levels = looked_up(levels, byte_table(_SIGNED[bits])[np.arange(256) ^ _TOP_BITS[bits]])
    elif bits < 8:
        levels = looked_up(levels, byte_table(_UNSIGNED[bits]))
    return first(levels, length)


def _constant_levels(octets: Tensor, bits: int, shape: tuple[int, ...], centred: bool) -> Tensor:
    dtype, length = (_SIGNED if centred else _UNSIGNED)[bits], shape[-1]
    flipped = Tensor(UINT8, octets.shape, lambda: octets.array() ^ np.uint8(_TOP_BITS[bits]))
    filled = (*shape[:-1], length + -length % (8 // bits))
    rows = _view(flipped if centred else octets, dtype, filled)
    levels = rows if filled == shape else Tensor(dtype, shape, lambda: rows.array()[..., :length])
    return _DERIVED.setdefault((octets, dtype, shape, centred), levels)


def first(x: Expr, count: Expr | int) -> Expr:
    """The start of the last axis."""
    (size,) = x.b.vector(count).elements or [None]
    if size == x.shape[-1]:
        return x
    if (tensor := x.value.const) and isinstance(size, int) and size < tensor.shape[-1]:
        start = Tensor(x.dtype, (*tensor.shape[:-1], size), lambda: tensor.array()[..., :size])
        return x.b.constant(start)
    return x.slice(-1, 0, count)


def dequantized_blocks(
    levels: Expr, scales: Expr, zeros: Expr | None, axis: int, block: int
) -> Expr:
    """The zero points may be of any type, and so may lie between the levels."""
    b = levels.b
    # DequantizeLinear takes a list of one scale for the whole tensor's, and then refuses blocks.
    if levels.rank > 1 and (zeros is None or zeros.dtype is levels.dtype):
        return b.DequantizeLinear(levels, scales, zeros, axis=axis, block_size=block)
    return dequantized_groups(levels, scales, zeros, axis, b.iota(levels.dim(axis)) / block)


def dequantized_groups(
    levels: Expr, scales: Expr, zeros: Expr | None, axis: int, groups: Expr
) -> Expr:
    """`groups` tells for each place along the axis which scale and zero point it has."""
    numbers = levels.cast(FLOAT)
    if zeros is not None:
        numbers = numbers - zeros.cast(FLOAT).take(groups, axis)
    return (numbers * scales.cast(FLOAT).take(groups, axis)).cast(scales.dtype)
