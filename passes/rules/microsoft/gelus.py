"""The Gelus that onnxruntime's optimizer writes, as ONNX's own."""

from __future__ import annotations

from onnxc.passes.rewriting import Builder, Expr, Match, decomposes


@decomposes("com.microsoft.BiasGelu com.microsoft.Gelu")
def exact_gelu(op: Match, b: Builder) -> Expr:
    x, *bias = op.inputs
    return b.Gelu(x + bias[0] if bias else x)


@decomposes("com.microsoft.FastGelu")
def tanh_gelu(op: Match, b: Builder) -> Expr:
    (x,), bias = op.inputs, op.optional("bias")
    return b.Gelu(x if bias is None else x + bias, approximate="tanh")


@decomposes("com.microsoft.QuickGelu")
def scaled_swish(op: Match, b: Builder) -> Expr:
    (x,) = op.inputs
    return x * b.Sigmoid(x * op.attrs["alpha"])
