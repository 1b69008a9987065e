"""GatherBlockQuantized and GatherPacked. Only the rows that are asked for get dequantized."""

from __future__ import annotations

from collections.abc import Callable

from onnxc.ir.dtypes import FLOAT, FLOAT16, INT8, INT64, UINT8, DType
from onnxc.passes.formulas.indices import from_the_front
from onnxc.passes.rewriting import Builder, Expr, MalformedError, Match, decomposes, require
from onnxc.passes.rules.microsoft.quantized.packed_weights import (
    byte_table,
    dequantized_blocks,
    dequantized_groups,
    levels_of,
    looked_up,
    stored,
    viewed,
)

_PLAIN_FORMATS = {0: FLOAT, 1: FLOAT16, 30: DType.BFLOAT16}
_GGUF_FORMATS = {
    2: "q4_0", 6: "q5_0", 8: "q8_0", 13: "q5_k", 14: "q6_k", 16: "iq2_xxs", 17: "iq2_xs",
    18: "iq3_xxs", 20: "iq4_nl", 22: "iq2_s", 23: "iq4_xs", 42: "q2_0",
}  # fmt: skip


def _in_range(indices: Expr, low: Expr | int, size: Expr) -> tuple[Expr, Expr | None]:
    """The indices with 0 for those out of range, and which are in range if not all must be."""
    least = indices.b.expr(low)
    if least.bounds[1] <= indices.bounds[0] and indices.bounds[1] < size.bounds[0]:
        return indices, None
    indices = indices.cast(INT64)
    is_inside = ~(indices < least) & (indices < size)
    inside = indices * is_inside.cast(INT64)
    return inside.within(least.bounds[0], size.bounds[1]), is_inside


def _whole_bytes(x: Expr) -> Expr:
    """Gather moves none of the narrow types."""
    return x.cast(FLOAT if x.dtype.is_float else INT8 if x.dtype.is_signed_integer else UINT8)


# GatherBlockQuantized.


def _gathered(
    op: Match,
    rows: Callable[[Expr, Expr | int, Expr, bool], Expr],
    take: Callable[[Expr, Expr, int], Expr] = Expr.take,
) -> Expr:
    """`rows(table, length, indices, centred)` gathers levels from rows of that length."""
    (data, _, scales), zeros = op.inputs, op.optional("zero_points")
    axis, blocked = (data.axis(op.attrs[f"{each}_axis"]) for each in ("gather", "quantize"))
    block = op.attrs["block_size"]
    if block < (0 if data.dtype.is_float else 1):
        raise MalformedError(f"its block_size is {block}")
    indices, is_inside = _places(op, axis)
    chosen = _blocks_of(indices, block) if axis == blocked else indices
    per_byte = 8 // op.attrs["bits"] if data.dtype is UINT8 else 1
    levels = rows(data, data.dim(-1) * per_byte, indices, zeros is None)
    zeros = None if zeros is None else rows(zeros, scales.dim(-1), chosen, False)
    if data.dtype.is_float and scales.shape[axis] != data.shape[axis]:  # One scale may serve all.
        chosen = chosen * (scales.dim(axis) > 1).cast(INT64)
    scales = viewed(scales, scales.dtype, shape) if (shape := scales.value.static_shape) else scales
    scales = take(scales, chosen, axis)

    if axis == blocked:
        numbers = levels.cast(FLOAT) if zeros is None else levels.cast(FLOAT) - zeros.cast(FLOAT)
        result = (numbers * scales.cast(FLOAT)).cast(scales.dtype)
    else:
        blocked += (indices.rank - 1) * (blocked > axis)
        result = _numbers(levels, scales, zeros, blocked, block)
    return _or_zeros(op, result, is_inside, axis)


def _blocks_of(places: Expr, block: int) -> Expr:
    return places / block if block else places * 0


def _numbers(levels: Expr, scales: Expr, zeros: Expr | None, axis: int, block: int) -> Expr:
    """Narrow floats have no zero point, and their scales may broadcast."""
    if levels.dtype.is_integer:
        return dequantized_blocks(levels, scales, zeros, axis, block)
    groups = _blocks_of(levels.b.iota(levels.dim(axis)), block)
    return dequantized_groups(levels, scales, None, axis, groups)


def _places(op: Match, axis: int) -> tuple[Expr, Expr | None]:
    size = op.inputs[0].dim(axis)
    indices, is_inside = _in_range(op.inputs[1], -size, size)
    return from_the_front(indices, size).within(0), is_inside


def _or_zeros(op: Match, result: Expr, is_inside: Expr | None, axis: int) -> Expr:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    if is_inside is None:
        return result
    return op.b.Where(is_inside.unsqueeze(*range(axis + 1 - op.inputs[0].rank, 0)), result, 0)


def from_a_quantized_weight(op: Match) -> Expr:
    """A plain Gather, for the passes that choose how weights are stored."""
    (data, _, scales), zeros, block = op.inputs, op.optional("zero_points"), op.attrs["block_size"]
    require(stored(data).const and scales.is_const and (block > 0 or data.dtype.is_float))
    axis, blocked = (data.axis(op.attrs[f"{each}_axis"]) for each in ("gather", "quantize"))
    levels = data
    if data.dtype is UINT8:
        _require_packed_rows(op)
        (*rows, size), bits = data.lengths, op.attrs["bits"]
        levels = levels_of(data, bits, [*rows, size * 8 // bits], centred=zeros is None)
        zeros = None if zeros is None else levels_of(zeros, bits, scales.lengths)
    indices, is_inside = _places(op, axis)
    table = _numbers(levels, scales, zeros, blocked, block)
    return _or_zeros(op, table.take(indices, axis), is_inside, axis)


def _require_packed_rows(op: Match) -> None:
    data, bits = op.inputs[0], op.attrs["bits"]
    require(data.dtype is UINT8)
    axes = [data.axis(op.attrs[f"{each}_axis"]) for each in ("gather", "quantize")]
    is_defined = axes == [0, data.rank - 1] and data.rank > 1
    require(
        is_defined, "uint8 data is defined only with rows to gather and blocks on the last axis"
    )
    require(bits in (2, 4, 8), f"it has {bits} bits, and onnxruntime defines only 2, 4 and 8")


@decomposes("com.microsoft.GatherBlockQuantized")
def tied_to_a_product(op: Match, b: Builder) -> Expr:
    """A MatMulNBits on the same bytes is about to transpose them, and one copy serves both.

    Not where it becomes a DequantizeLinear of blocks: onnxruntime fuses no weight that is shared.
    """
    _require_packed_rows(op)
    weight = stored(op.inputs[0])
    products = [user for user in weight.uses if user.kind == "com.microsoft.MatMulNBits"]
    require(weight.const and not all(map(op.target.accepts, products)))
    dequantize = op.target.schema("DequantizeLinear")
    require(op.inputs[0].rank == 2 and not (dequantize and "block_size" in dequantize.attributes))

    def columns(table: Expr, indices: Expr, _: int = 0) -> Expr:
        table = table.transpose(1, 0)
        whole = table if table.dtype.bits >= 8 else _whole_bytes(table)
        return whole.take(indices, 1).moveaxis(0, -1)

    def rows(table: Expr, length: Expr | int, indices: Expr, centred: bool) -> Expr:
        levels = levels_of(table, op.attrs["bits"], [*table.dims[:-1], length], centred)
        return columns(levels, indices)

    return _gathered(op, rows, columns)


@decomposes("com.microsoft.GatherBlockQuantized")
def rows_of_bytes(op: Match, b: Builder) -> Expr:
    _require_packed_rows(op)

    def rows(table: Expr, length: Expr | int, indices: Expr, centred: bool) -> Expr:
        octets = table.take(indices)
        levels = levels_of(octets, op.attrs["bits"], [*octets.dims[:-1], length], centred)
        return _whole_bytes(levels)

    return _gathered(op, rows)


@decomposes("com.microsoft.GatherBlockQuantized")
def slices_of_a_narrow_type(op: Match, b: Builder) -> Expr:
    """A constant is gathered as bytes if no byte spans two slices, and nothing else needs it."""
    require(op.dtype is not UINT8)
    axis, per_byte = op.inputs[0].axis(op.attrs["gather_axis"]), 8 // op.dtype.bits

    def rows(table: Expr, _: Expr | int, indices: Expr, __: bool) -> Expr:
        tensor = table.value.const
        splits_bytes = per_byte > 1 and axis == table.rank - 1
        if not tensor or splits_bytes or tensor.shape[-1] % per_byte or len(table.value.uses) > 1:
            return _whole_bytes(table).take(indices, axis)
        octets = viewed(table, UINT8, (*tensor.shape[:-1], tensor.shape[-1] // per_byte))
        chosen = octets.take(indices, axis)
        if per_byte == 1:
            return b.constant(byte_table(op.dtype).ravel()).take(chosen.cast(INT64))
        return looked_up(chosen, byte_table(op.dtype))

    return _gathered(op, rows)


# GatherPacked.


def _row_numbers(op: Match) -> Expr:
    """An index that is negative or too large reads the first row."""
    data, indices = op.inputs
    return _in_range(indices, 0, data.dim(0))[0]


def _decoded(op: Match, octets: Expr, rows: int) -> Expr:
    number = op.attrs["packed_type"]
    require(number in _GGUF_FORMATS, f"onnxc does not know the packed_type {number}")
    name, shape = f"gguf:{_GGUF_FORMATS[number]}", [rows, op.attrs["K"]]
    return op.b.DequantizePacked(octets, format=name, shape=shape)


@decomposes("com.microsoft.GatherPacked")
def rows_of_floats(op: Match, b: Builder) -> Expr:
    require(op.attrs["packed_type"] in _PLAIN_FORMATS)
    data, dtype = op.inputs[0], _PLAIN_FORMATS[op.attrs["packed_type"]]
    table = viewed(data, dtype, (data.length(0), op.attrs["K"]))
    return table.take(_row_numbers(op)).cast(op.result.dtype)


@decomposes("com.microsoft.GatherPacked")
def rows_of_gguf_blocks(op: Match, b: Builder) -> Expr:
    """DequantizePacked has a fixed shape, so a number of rows that varies takes a loop."""
    require(op.attrs["packed_type"] not in _PLAIN_FORMATS and not op.options.unrounds(op.raw.names))
    (data, indices), numbers = op.inputs, _row_numbers(op).flatten()
    if numbers.value.static_shape:
        rows = _decoded(op, data.take(numbers).flatten(), numbers.length(0))
    else:
        (rows,) = b.loop(
            numbers.dim(0), [], lambda n: [_decoded(op, data.take(numbers.take(n)), 1)]
        )
    return rows.reshape(*indices.dims, op.attrs["K"]).cast(op.result.dtype)


@decomposes("com.microsoft.GatherPacked")
def rows_of_the_decoded_table(op: Match, b: Builder) -> Expr:
    """For the way back to floats, for a target without Loop, and for the formats that are decoded
    only from a constant."""
    require(op.attrs["packed_type"] not in _PLAIN_FORMATS)
    data = op.inputs[0]
    octets = viewed(data, UINT8, (data.length(0) * data.length(1),))
    return _decoded(op, octets, data.length(0)).take(_row_numbers(op)).cast(op.result.dtype)
