"""The passes, and the order in which they run."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnxc.ir.graph import Module
from onnxc.ir.schemas import ML
from onnxc.ir.verifier import VerificationError, verify
from onnxc.options import PASS_NAMES, Options
from onnxc.passes import (
    clean_up,
    comparison_legalization,
    interface,
    opset_downgrade,
    scalar_promotion,
    type_inference,
)
from onnxc.target import Target
from onnxc.target.choosing import choose_target

_MODULES = type_inference, scalar_promotion, comparison_legalization, opset_downgrade, clean_up
PASSES: dict[str, Callable[[Module, Target], None]] = {
    name: module.run for name, module in zip(PASS_NAMES, _MODULES, strict=True)
}


def prepared_target(module: Module, options: Options) -> Target:
    """The target that the options mean for this module, whose inputs are then made to fit."""
    target = choose_target(options, module.opsets.get(""), module.opsets.get(ML))
    interface.prepare(module, options, target)
    return target


def run_passes(
    module: Module, target: Target, after: Callable[[str, Module], None] = lambda *_: None
) -> None:
    """Every pass runs even after an error, so that a refusal names all that is in the way."""
    with without_garbage_collection():
        for name, run in PASSES.items():
            if name != "clean-up" or not module.log.has_errors:
                run(module, target)
                after(name, module)


def verify_legal(module: Module, target: Target) -> None:
    verify(module)
    for op in module.graph.walk():
        if not target.accepts(op):
            raise VerificationError(f"{op!r} is not legal: {target.objection(op)}")


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Each full collection walks the whole graph, which makes large ones cost more than linear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
