"""Recipes for onnxruntime's own quantized operators.

Integer results must agree exactly, so their scales are powers of two. Signed weights stay within
seven bits, where no processor's kernel saturates.
"""

import numpy as np
from onnx import TensorProto, helper

from graphs import require
from growing import recipe


def levels(g, dtype, shape, bits=8):
    low = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    return np.asarray(g.numbers().integers(low, low + 2**bits, shape)).astype(dtype)


def scales(g, shape=(), low=-5, high=-1):
    return np.asarray(2.0 ** g.numbers().integers(low, high + 1, shape), np.float32)


def fixed(g, data):
    return g.given(data, symbolic=False)


def grid(g, dtype, optional=False):
    """A scale and a zero point."""
    zero = None if optional and g.chance(4) else fixed(g, levels(g, dtype, ()))
    return [fixed(g, scales(g, g.pick((), (), (1,)))), zero]


def activations(g, shape, dtype=None):
    return g.input(levels(g, dtype or g.pick(np.uint8, np.int8), shape))


def floats(g, shape, dtype=np.float32):
    return g.data(dtype, shape, tame=True)


@recipe("com.microsoft.MatMulNBits")
def n_bits(g, kind):
    bits, block, dtype = g.pick(4, 4, 8, 2), g.pick(16, 32), g.pick("float32", "float32", "float16")
    length, rows = g.pick(16, 32, 48, 64, 21, 40), g.between(1, 5)
    blocks = -(-length // block)
    x = g.input(floats(g, [*g.shape((0, 2)), length], dtype))
    packed = g.given(levels(g, np.uint8, (rows, blocks, block * bits // 8)))
    scale = fixed(g, floats(g, g.pick((rows, blocks), (rows * blocks,)), dtype) / 2**bits)
    zeros = g.pick(
        None, levels(g, np.uint8, (rows, -(-blocks * bits // 8))), floats(g, (rows, blocks), dtype)
    )
    groups = g.numbers().integers(blocks, size=length, dtype=np.int32)
    # Beside g_idx, the kernel ignores packed zero points.
    may_group = bits == 4 and (zeros is None or zeros.dtype != np.uint8)
    return g.add(
        kind, x, packed, scale, zero_points=zeros, exact=False,
        g_idx=groups if may_group and g.chance(3) else None,
        bias=g.pick(None, floats(g, [rows], dtype)),
        K=length, N=rows, bits=bits, block_size=block, accuracy_level=g.pick(None, 1),
    )  # fmt: skip


@recipe("com.microsoft.MatMulBnb4")
def bnb4(g, kind):
    length, rows, block = g.pick(16, 7, 32, 24), g.between(1, 5), g.pick(16, 32)
    x = g.input(floats(g, [*g.shape((0, 2)), length]))
    packed = g.given(levels(g, np.uint8, [(rows * length + 1) // 2]))
    scale = g.given(floats(g, [-(-rows * length // block)]))
    attributes = {"K": length, "N": rows, "block_size": block, "quant_type": g.pick(0, 1)}
    return g.add(kind, x, packed, scale, exact=False, **attributes)


def lookups(g, size):
    shape, reach = g.shape((0, 2)), size + g.pick(0, 2)
    return g.given(np.asarray(g.numbers().integers(-reach, reach, shape), g.pick("i4", "i8")))


@recipe("com.microsoft.GatherBlockQuantized")
def blocked_table(g, kind):
    shape, bits, zeros = g.shape((2, 3), empty=False), g.pick(4, 8, 2), None
    is_packed = g.opset < 21 or g.chance()
    axis, blocked = (0, len(shape) - 1) if is_packed else g.between(0, len(shape) - 1, 2)
    shape[blocked] = g.pick(16, 32, 48, 20)
    outline = [-(-size // 16) if n == blocked else size for n, size in enumerate(shape)]
    if is_packed:
        data = g.given(levels(g, np.uint8, [*shape[:-1], shape[-1] * bits // 8]))
        if g.chance():
            zeros = g.given(levels(g, np.uint8, [*outline[:-1], -(-outline[-1] * bits // 8)]))
    else:
        dtype = helper.tensor_dtype_to_np_dtype(g.pick(TensorProto.INT4, TensorProto.UINT4))
        bits, data = 4, g.constant(levels(g, np.uint8, shape, 4).astype(dtype))
        if g.chance():
            zeros = g.constant(levels(g, np.uint8, outline, 4).astype(dtype))
    scale = g.given(floats(g, outline, g.pick(np.float32, np.float16)))
    return g.add(
        kind, data, lookups(g, shape[axis]), scale, zeros, exact=False,
        bits=bits, block_size=16, gather_axis=axis, quantize_axis=blocked,
    )  # fmt: skip


@recipe("com.microsoft.GatherPacked")
def packed_table(g, kind):
    number, size = g.pick((0, 128), (1, 64), (2, 18), (6, 22), (8, 34), (20, 18))
    rows = g.between(1, 4)
    data = g.constant(levels(g, np.uint8, (rows, size), 6))  # No float is huge, or NaN.
    return g.add(kind, data, lookups(g, rows), K=32, packed_type=number, output_dtype=1)


def weights(g, left_type, shape):
    """Weights with their scale and zero point, for all columns or for each."""
    dtype = np.int8 if left_type == np.int8 else g.pick(np.uint8, np.int8)
    each = g.pick((), (1,), shape[-1:])
    parameters = scales(g, each, -8, -6), levels(g, dtype, each, 4)
    return g.given(levels(g, dtype, shape, 7)), *(fixed(g, data) for data in parameters)


@recipe("com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat")
def to_floats(g, kind):
    shape, columns = g.shape((1, 3), empty=False), g.between(1, 4)
    bias = g.pick(None, floats(g, [columns]))
    if kind.endswith("MatMul"):
        right, scale, zero = weights(g, np.uint8, [shape[-1], columns])
        x = g.input(floats(g, shape))
        return g.add(kind, x, right, scale, g.pick(zero, None), bias=bias, exact=False)
    x = activations(g, shape)
    right, scale, zero = weights(g, x.dtype, [shape[-1], columns])
    x_scale, x_zero = grid(g, x.dtype, optional=True)
    return g.add(kind, x, right, x_scale, scale, x_zero, g.pick(zero, None), bias=bias, exact=False)


@recipe("com.microsoft.MatMulInteger16")
def sixteen_bits(g, kind):
    x = g.input(g.data(np.int16, g.shape((1, 3), empty=False)))
    return g.add(kind, x, g.like(x, [x.shape[-1], *g.shape((0, 1), empty=False)], tame=True))


@recipe("com.microsoft.QGemm")
def gemm(g, kind):
    (rows, inner, columns), flips = g.shape((3, 3), empty=False), g.between(0, 1, 2)
    x = activations(g, [inner, rows] if flips[0] else [rows, inner])
    right, scale, zero = weights(g, x.dtype, [inner, columns])
    right = g.given(right.data.T.copy()) if flips[1] else right
    addend = g.given(levels(g, np.int32, g.broadcastable([rows, columns]), 12))
    result = grid(g, x.dtype) if g.chance() else []
    return g.add(
        kind, x, *grid(g, x.dtype), right, scale, zero, g.pick(addend, None), *result,
        transA=flips[0], transB=flips[1], alpha=g.pick(None, 0.5),
    )  # fmt: skip


@recipe("com.microsoft.DynamicQuantizeLSTM")
def lstm(g, kind):
    """One step on numbers that 8 bits hold, so that the kernel's own rounding changes nothing."""

    def on_a_grid(shape):
        data = levels(g, np.uint8, shape).astype(np.float32)
        data[..., 0] = 255
        return g.input(data / 256)

    direction = g.pick("forward", "reverse", "bidirectional")
    count, (batch, width, hidden) = 1 + (direction == "bidirectional"), g.between(1, 3, 3)
    dtype, each = g.pick(np.uint8, np.int8), g.pick([count], [count, 4 * hidden])
    w, r = (g.given(levels(g, dtype, [count, size, 4 * hidden], 7)) for size in (width, hidden))
    zero = np.full(each, 0 if dtype == np.int8 else 60, dtype)
    bias, cell, peepholes = (
        g.pick(None, g.given(floats(g, [count, *shape])))
        for shape in ([8 * hidden], [batch, hidden], [3 * hidden])
    )
    return g.add(
        kind, on_a_grid([1, batch, width]), w, r, bias, None,
        g.pick(None, on_a_grid([count, batch, hidden])), cell, peepholes,
        *(fixed(g, data) for _ in "WR" for data in (scales(g, each, -7, -5), zero)),
        outputs=g.between(1, 3), exact=False, direction=direction, hidden_size=hidden,
    )  # fmt: skip


@recipe("com.microsoft.DequantizeLinear com.microsoft.QuantizeLinear")
def conversion(g, kind):
    shape, dtype = g.shape((1, 3), empty=False), g.pick(np.uint8, np.int8, np.uint16, np.int16)
    axis = g.pick(None, g.axis(len(shape)))
    each = [] if axis is None else [shape[axis]]
    x = levels(g, dtype, shape) if "Dequantize" in kind else floats(g, shape)
    zero = g.pick(None, fixed(g, levels(g, dtype, each)))
    return g.add(kind, g.input(x), fixed(g, scales(g, each)), zero, axis=axis)


@recipe("com.microsoft.QLinearAdd com.microsoft.QLinearMul")
def arithmetic(g, kind):
    x = activations(g, g.shape((0, 3), empty=False))
    y = g.given(levels(g, x.dtype, g.broadcastable(x.shape)))
    left, right, result = (grid(g, x.dtype, optional=True) for _ in range(3))
    return g.add(kind, x, *left, y, *right, *result)


@recipe("com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid")
def activation(g, kind):
    """onnxruntime crashes on a node that ends before its last zero point."""
    x = activations(g, g.shape((0, 3)))
    given, result = grid(g, x.dtype, optional=True), grid(g, x.dtype)
    if kind.endswith("Sigmoid"):
        result[0] = fixed(g, np.array(1 / 16, np.float32))
    return g.add(kind, x, *given, *result, alpha=g.pick(None, 0.25))


@recipe("com.microsoft.QLinearSoftmax")
def softmax(g, kind):
    x = activations(g, [g.between(2, 4) for _ in range(g.between(1, 3))])
    scale = fixed(g, np.array(g.pick(1 / 64, 1 / 62.5), np.float32))
    result = scale, fixed(g, levels(g, x.dtype, (), 4))
    axis = g.pick(None, g.axis(x.rank))
    return g.add(kind, x, *grid(g, x.dtype), *result, axis=axis, opset=g.pick(11, 13))


@recipe("com.microsoft.QLinearConcat")
def concat(g, kind):
    shape, dtype, operands = g.shape((1, 3), empty=False), g.pick(np.uint8, np.int8), []
    axis = g.axis(len(shape))
    for _ in range(g.between(1, 3)):
        shape[axis] = g.between(1, 3)
        operands += [activations(g, shape, dtype), *grid(g, dtype)]
    return g.add(kind, *grid(g, dtype), *operands, axis=axis)


@recipe("com.microsoft.QLinearWhere")
def where(g, kind):
    """The kernel reads outside its tables for int8, and crashes on some run-time parameters."""
    shape = g.shape((1, 3), empty=False)
    x, y = (activations(g, g.broadcastable(shape), np.uint8) for _ in range(2))
    left, right, result = (
        [g.constant(scales(g)), g.constant(levels(g, np.uint8, ()))] for _ in range(3)
    )
    return g.add(kind, g.input(g.data(bool, shape)), x, *left, y, *right, *result)


@recipe("com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool")
@recipe("com.microsoft.NhwcMaxPool com.microsoft.QLinearConv")
def windowed(g, kind):
    rank, channels = g.between(1, 3), g.between(1, 3)
    is_last = kind.endswith("MaxPool") or g.chance()
    sizes, kernel = g.between(3, 5, rank), g.between(1, 3, rank)
    x = activations(g, [2, *sizes, channels] if is_last else [2, channels, *sizes])
    padding = g.pick(None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    strides = [g.between(1, size) for size in kernel]
    attributes = {
        "kernel_shape": kernel, "strides": strides, "auto_pad": padding,
        "pads": None if padding else [g.between(0, size - 1) for size in kernel * 2],
        "ceil_mode": g.pick(0, 1), "count_include_pad": g.pick(0, 1), "channels_last": int(is_last),
    }  # fmt: skip
    if kind.endswith("MaxPool"):
        return g.add(kind, x, **attributes)
    if kind.endswith("Pool"):
        require("Global" in kind or kernel != sizes)  # It rounds ties otherwise for fixed sizes.
        return g.add(kind, x, *grid(g, x.dtype), *grid(g, x.dtype), **attributes)
    w, *parameters = weights(g, x.dtype, [2, channels, *kernel, 1])
    operands = *grid(g, x.dtype), g.constant(w.data[..., 0]), *parameters, *grid(g, x.dtype)
    bias = g.pick(None, g.given(levels(g, np.int32, [2], 12)))
    return g.add(kind, x, *operands, bias, **attributes)
