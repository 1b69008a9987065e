"""Activation functions."""

from __future__ import annotations

from onnxc.passes.conversion import keeps_meaning

keeps_meaning("Relu", 13, 14)
keeps_meaning("Sigmoid Tanh", 13)
