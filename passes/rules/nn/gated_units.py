"""Gated linear units: an activation of one input, times the other."""

from __future__ import annotations

from onnxc.passes.rewriting import Builder, Expr, Match, decomposes


@decomposes("GeGLU", 29)
def gelu_gate(op: Match, b: Builder) -> Expr:
    """In a half, Gelu of a negative gate loses nearly all of its digits."""
    gate, value = (x.at_least_float() for x in op.inputs)
    return (b.Gelu(gate, approximate=op.attrs["approximate"]) * value).cast(op.dtype)


@decomposes("SwiGLU", 28)
def swish_gate(op: Match, b: Builder) -> Expr:
    gate, value = op.inputs
    return gate * b.Sigmoid(gate * op.attrs["alpha"]) * value
