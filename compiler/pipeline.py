"""The passes, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable

from onnxc.ir.graph import Module
from onnxc.passes import (
    clean_up,
    comparison_legalization,
    opset_downgrade,
    scalar_promotion,
    type_inference,
)
from onnxc.target import Target

PASSES: dict[str, Callable[[Module, Target], None]] = {
    "type-inference": type_inference.run,
    "scalar-promotion": scalar_promotion.run,
    "comparison-legalization": comparison_legalization.run,
    "opset-downgrade": opset_downgrade.run,
    "clean-up": clean_up.run,
}
