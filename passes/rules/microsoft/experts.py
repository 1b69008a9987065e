"""MoE, QMoE and MoEGroupRouter: each token passes through the few networks that a router picks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from onnxc.ir.dtypes import FLOAT, UINT8, DType
from onnxc.passes.formulas.axes import transposed
from onnxc.passes.formulas.searching import true_positions
from onnxc.passes.rewriting import Builder, Decline, Expr, Match, decomposes, present, require
from onnxc.passes.rewriting.builder import pinned
from onnxc.passes.rules.microsoft.activations import silu
from onnxc.passes.rules.microsoft.quantized.packed_weights import first, levels_of

Pick: TypeAlias = Callable[[Expr], Expr]
"""Takes the wanted experts out of a tensor that has all of them along its first axis."""

_PLAIN, _QUANTIZED = "com.microsoft.MoE", "com.microsoft.QMoE"
_KINDS = f"{_PLAIN} {_QUANTIZED}"
_NEGLIGIBLE = 1e-8
"""QMoE leaves out an expert whose share is no greater."""
_LEAST_SCORE = 1e-20


def among_the_best(scores: Expr, count: int, *, last_wins: bool = False) -> Expr:
    """Marks the `count` highest scores in each row of a matrix. In a tie the first one wins."""
    b, width = scores.b, scores.dim(1)
    places = width - 1 - b.iota(width) if last_wins else b.iota(width)
    _, best = b.multi("TopK", 2, scores.take(places, 1) if last_wins else scores, [count])
    return (best.unsqueeze(2) == places).cast(FLOAT).sum(1) > 0


def _require_a_cpu_form(op: Match) -> None:
    """What only other providers compute has nothing to be checked against."""
    if op.kind == _QUANTIZED:
        format = op.attrs["quant_type"]
        require(format == "int", f"its weights are {format}, and onnxc reads only integers")
        require(op.attrs["weights_prepacked"] != 1, "its weights are laid out for one provider")
    for name in op.schema.positions:
        is_foreign = name.startswith("fc3") or name.endswith("_scale")
        if is_foreign and op.optional(name) is not None:
            raise Decline(f"onnxruntime's CPU kernel does not compute it with {name}")
    for name in ("use_sparse_mixer", "swiglu_limit_after_activation"):
        require(not op.attrs[name], f"onnxruntime's CPU kernel does not compute it with {name}")
    if op.attrs["activation_type"] == "swiglu":
        reason = "onnxruntime's CPU kernel has SwiGLU only interleaved, with swiglu_fusion=1"
        require(op.attrs["swiglu_fusion"] == 1, reason)
    else:
        require(not op.attrs["swiglu_fusion"], "it has a swiglu_fusion, and no SwiGLU")


def _shares(op: Match) -> Expr:
    """How much each expert adds to each token, as [tokens, experts]. Most shares are zero.

    `router_probs` holds logits. QMoE takes their softmax over the chosen experts alone.
    """
    b, logits, given = op.b, op.inputs[1].at_least_float(), op.optional("router_weights")
    is_quantized = op.kind == _QUANTIZED
    chosen = among_the_best(logits, op.attrs["k"], last_wins=True)
    shares = b.Where(chosen, b.Softmax(logits) if given is None else given.at_least_float(), 0)
    if op.attrs["normalize_routing_weights"] == 1 or (is_quantized and given is None):
        total = shares.sum(1, keepdims=True)
        shares = shares / total if given is None else b.Where(abs(total) > 0, shares / total, 0)
    return b.Where(shares > (_NEGLIGIBLE if is_quantized else 0), shares, 0)


def _is_a_weight(op: Match, octets: Expr, bits: int) -> bool:
    """Whether the target reads these bytes as levels, so that no run has to unpack them."""
    dtype = {2: DType.INT2, 4: DType.INT4, 8: DType.INT8}.get(bits)
    return octets.is_const and dtype is not None and op.target.has("DequantizeLinear", dtype)


def _unpacked(op: Match, octets: Expr, count: Expr, bits: int, centred: bool = False) -> Expr:
    """The first `count` codes in each row of bytes. The low bits come first."""
    if _is_a_weight(op, octets, bits):
        sizes = [*octets.dims[:-1], octets.dim(-1) * (8 // bits)]
        return first(levels_of(octets, bits, sizes, centred), count)
    return octets if bits == 8 else op.b.Unpack(octets, count, bits=bits, axis=octets.rank - 1)


def _dequantized(op: Match, layer: str, pick: Pick, depth: Expr) -> Expr:
    """A layer's weights, in rows of `depth`. Each row has one scale, or one for each block."""
    b, block = op.b, op.attrs["block_size"]
    bits = op.attrs[f"{layer}_expert_weight_bits"] or op.attrs["expert_weight_bits"]
    octets, scales, zeros = (
        None if (each := op.optional(f"{layer}_{name}")) is None else pick(each)
        for name in ("experts_weights", "scales", "zero_points")
    )
    require(bits in (2, 3, 4, 8), f"its weights have {bits} bits")
    octets, scales = present(octets), present(scales, f"it has no {layer}_scales")
    require(octets.dtype is UINT8, f"its weights are {octets.dtype}")

    count = b.product(scales.dims[:2])
    rows = octets.reshape(count, b.product(octets.dims) / count)
    is_centred = zeros is None and _is_a_weight(op, rows, bits)
    codes = _unpacked(op, rows, depth, bits, is_centred)
    if zeros is not None:
        require(zeros.rank == scales.rank, "its zero points and its scales differ in rank")
        zeros = _unpacked(op, zeros, scales.dim(-1), bits).cast(codes.dtype)
    elif not is_centred:
        zeros = b.full(scales.dims, 2 ** (bits - 1), UINT8)
    shape = count, *scales.dims[2:]
    scales = scales.cast(FLOAT).reshape(*shape)
    zeros = None if zeros is None else zeros.reshape(*shape)
    if scales.rank == 1:
        return b.DequantizeLinear(codes, scales, zeros, axis=0)
    require(block, "it has scales for blocks, and no block_size")
    if bits in (2, 8) and not op.options.unrounds(op.raw.names):
        error = "it computes in float, and onnxruntime's CPU kernel with activations of 8 bits"
        op.approximate("float-activations", error)
    return b.DequantizeLinear(codes, scales, zeros, axis=1, block_size=block)


def _weights(op: Match, layer: str, pick: Pick, depth: Expr) -> Expr:
    """Older models declare them as [experts, in, out], but all store them [out, in]."""
    stored = pick(present(op.optional(f"{layer}_experts_weights")))
    weights = _dequantized(op, layer, pick, depth) if op.kind == _QUANTIZED else stored
    count = stored.dim(0)
    return weights.reshape(count, op.b.product(weights.dims) / (count * depth), depth)


def _layer(op: Match, layer: str, pick: Pick, columns: Expr) -> Expr:
    weights, bias = _weights(op, layer, pick, columns.dim(-2)), op.optional(f"{layer}_experts_bias")
    y = op.b.MatMul(weights.at_least_float(), columns)
    return y if bias is None else y + pick(bias).at_least_float().unsqueeze(2)


def _activated(op: Match, x: Expr) -> Expr:
    b, name = op.b, op.attrs["activation_type"]
    match name:
        case "identity":
            return x
        case "relu":
            return b.Relu(x)
        case "gelu":
            return b.Gelu(x, approximate="tanh")
        case "silu":
            return silu(x)
        case "swiglu":
            gate, linear = x.slice(1, 0, step=2), x.slice(1, 1, step=2)
            if (limit := op.attrs["swiglu_limit"]) is not None:
                gate, linear = b.Min(gate, limit), b.Clip(linear, -limit, limit)
            alpha, beta = (float(op.attrs[f"activation_{each}"]) for each in ("alpha", "beta"))
            return gate * b.Sigmoid(gate * alpha) * (linear + beta)
    raise Decline(f"onnxruntime's CPU kernel has no activation '{name}'")


def _answers(op: Match, tokens: Expr, pick: Pick) -> Expr:
    """What the picked experts make of the tokens, as [experts, tokens, hidden].

    The tokens become columns, so that no weight has to be transposed.
    """
    inner = _activated(op, _layer(op, "fc1", pick, transposed(tokens)))
    return transposed(_layer(op, "fc2", pick, inner))


def _tokens(op: Match) -> Expr:
    x = op.inputs[0].at_least_float()
    return x.reshape(op.b.product(x.dims[:-1]), x.dim(-1))


@decomposes(_KINDS)
def expert_by_expert(op: Match, b: Builder) -> Expr:
    """Loops over the experts that have tokens. No other's weights are read, or dequantized."""
    require(op.target.has("Loop") and op.target.has("NonZero"))
    _require_a_cpu_form(op)
    tokens, shares = _tokens(op), _shares(op)
    busy = true_positions(shares.sum(0) > 0)

    def add_one(step: Expr, total: Expr) -> list[Expr]:
        expert = busy.take(step)
        share = shares.take(expert, 1)
        rows = true_positions(share > 0).within(0)
        answers = _answers(op, tokens.take(rows), lambda each: each.take(expert.unsqueeze(0)))
        sums = total.take(rows) + answers.squeeze(0) * share.take(rows).unsqueeze(1)
        return [b.ScatterND(total, rows.unsqueeze(1), sums).shaped(total.shape)]

    (total,) = b.loop(busy.dim(0), [b.full(tokens.dims, 0, tokens.dtype)], add_one)
    return total.reshape(*op.inputs[0].dims).cast(op.dtype)


@decomposes(_KINDS)
def all_experts_at_once(op: Match, b: Builder) -> Expr:
    """Every expert sees every token. What one without a share makes of it may not be finite."""
    _require_a_cpu_form(op)
    shares = transposed(_shares(op)).unsqueeze(2)
    parts = b.Where(shares > 0, _answers(op, _tokens(op), lambda each: each) * shares, 0)
    return parts.sum(0).reshape(*op.inputs[0].dims).cast(op.dtype)


def as_a_plain_mixture(op: Match) -> Expr:
    """A QMoE as a MoE, for the passes that choose how weights are stored."""
    _require_a_cpu_form(op)
    require(op.optional("router_weights") is None)
    x, logits = op.inputs[:2]
    inner = _weights(op, "fc1", lambda each: each, present(op.optional("fc2_scales")).dim(1))
    outer = _weights(op, "fc2", lambda each: each, inner.dim(1) / (1 + op.attrs["swiglu_fusion"]))
    biases = [op.optional(f"{layer}_experts_bias") for layer in ("fc1", "fc2")]
    operands = x, logits, inner.cast(x.dtype), biases[0], outer.cast(x.dtype), biases[1]
    attrs = {name: op.attrs[name] for name in pinned(_PLAIN).attributes}
    return op.b.op(_PLAIN, *operands, **attrs | {"normalize_routing_weights": 1})


def _in_the_best_groups(op: Match, biased: Expr, size: int) -> Expr:
    """A group is as good as the sum of its few best experts."""
    b, groups = op.b, op.attrs["n_group"]
    grouped = biased.reshape(biased.dim(0), groups, size)
    best, _ = b.multi("TopK", 2, grouped, [min(op.attrs["group_topk"], size)])
    return among_the_best(best.sum(2), op.attrs["topk_group"]).take(b.iota(groups * size) / size, 1)


@decomposes("com.microsoft.MoEGroupRouter")
def best_of_the_best_groups(op: Match, b: Builder) -> list[Expr | None]:
    (x, bias), projection = op.inputs, op.optional("projection_weight")
    logits = x.cast(FLOAT).reshape(b.product(x.dims[:-1]), x.dim(-1))
    if projection is not None:
        logits = b.Gemm(logits, projection.cast(FLOAT), transB=1)
    scores = b.Sigmoid(logits)
    biased = scores + bias.flatten()
    if not op.wants(0):
        return [None, biased, scores]
    groups, kept, count = op.attrs["n_group"], op.attrs["topk_group"], op.attrs["top_k"]
    require(0 < kept <= groups, f"it keeps {kept} of {groups} groups")
    candidates = biased
    if kept < groups:
        size = biased.length(1) // groups
        candidates = b.Where(_in_the_best_groups(op, biased, size), biased, -math.inf)
        count = min(count, kept * size)
    logarithms = b.Log(b.Max(scores, _LEAST_SCORE))
    routed = b.Where(among_the_best(candidates, count), logarithms, op.attrs["router_sentinel"])
    return [routed.cast(op.dtype), biased, scores]
