"""Operators that make, rearrange, index or convert tensors."""
