"""Matrix products."""

from __future__ import annotations

from onnxc.passes.conversion import keeps_meaning

keeps_meaning("MatMul", 9, 13)
