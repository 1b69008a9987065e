"""MurmurHash3 and NGramHashMapping, in arithmetic that wraps around."""

from __future__ import annotations

from onnxc.ir.dtypes import INT32, INT64, STRING, UINT32, UINT64
from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, require


def _shifted(x: Expr, bits: int) -> Expr:
    return x.b.BitShift(x, bits, direction="RIGHT")


def _rotated(x: Expr, bits: int) -> Expr:
    """To the left. The two parts have no bit in common, so they can be added."""
    return x * (1 << bits) + _shifted(x, 32 - bits)


def _words(x: Expr) -> list[Expr]:
    """Each number's bytes as uint32, the low word first."""
    if x.dtype.is_float:
        x = x.b.BitCast(x, to=INT32 if x.dtype.bits == 32 else INT64)
    high = [_shifted(x.cast(UINT64), 32)] if x.dtype.bits == 64 else []
    return [each.cast(UINT32) for each in (x, *high)]


@decomposes("com.microsoft.MurmurHash3")
def murmur_hash(op: Match, b: Builder) -> Expr:
    """Austin Appleby's MurmurHash3_x86_32, of each element by itself."""
    require(op.dtype is not STRING, "no other operator reads a string's bytes: hash it beforehand")
    require(op.dtype.bits in (32, 64), f"onnxruntime does not hash {op.dtype}")
    state = b.constant(op.attrs["seed"] % 2**32, UINT32)
    for word in _words(op.inputs[0]):
        scrambled = _rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        state = _rotated(b.BitwiseXor(state, scrambled), 13) * 5 + 0xE6546B64
    state = b.BitwiseXor(state, op.dtype.bits // 8)
    for bits, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = b.BitwiseXor(state, _shifted(state, bits)) * factor
    return state.cast(op.result.dtype)


@decomposes("com.microsoft.NGramHashMapping")
def n_gram_hashes(op: Match, b: Builder) -> list[Expr]:
    """An n-gram's hash is that of the next shorter one, with one more earlier token mixed in."""
    (ids, multipliers, sizes), heads = op.inputs, op.attrs["n_head_per_ngram"]
    past, offsets, end, segments = map(
        op.optional, ("past_ids", "head_offsets", "eos_token_id", "segment_ids")
    )
    reach, (batch, length) = op.attrs["max_ngram_size"] - 1, ids.dims
    require(reach > 0 and heads > 0, "it has no n-grams to hash")
    filler = b.constant(op.attrs["pad_id"], op.dtype) if end is None else end.scalar()
    history = b.concat([b.full([batch, reach], filler) if past is None else past, ids], 1)

    places, is_cut = b.iota(length), b.constant(False)
    mix, mixes = ids * multipliers.take(0), []
    for distance in range(1, reach + 1):
        earlier = history.take(places + (reach - distance), 1)
        if end is not None and op.attrs["reset_on_eos"]:
            is_cut = (earlier == filler) | is_cut
        if segments is not None:  # What came before this call belongs to its first segment.
            is_cut = (segments.take(b.Max(places - distance, 0), 1) != segments) | is_cut
        earlier = earlier if is_cut.bounds == (0, 0) else b.Where(is_cut, filler, earlier)
        mix = b.BitwiseXor(mix, earlier * multipliers.take(distance))
        mixes.append(mix.unsqueeze(2))
    hashes = b.concat(mixes, 2).take(b.iota(reach * heads) / heads, 2) % sizes
    return [hashes if offsets is None else hashes + offsets, history.slice(1, -reach)]
