"""Quantized tensors, their products and their packed formats."""
