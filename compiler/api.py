from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnxc.ir.graph import Value
from onnxc.ir.rewriter import redirect
from onnxc.ir.schemas import ML
from onnxc.ir.verifier import verify
from onnxc.lifting import lift
from onnxc.lowering.emitting import emit
from onnxc.lowering.writing import write
from onnxc.passes.type_inference import settle_outputs
from onnxc.pipeline import PASSES
from onnxc.progress import silent
from onnxc.target import Target


class Result:
    def __init__(self, module, target):
        self.s, self.m, self.diagnostics = emit(module, target), module, tuple(module.log)

    @cached_property
    def model(self):
        return self.s.filled()

    def save(self, path):
        write(self.s, Path(path), bool(self.m.data_files), self.m.path, self.m.data_files, silent)


def compile(model, target_opset, without=()):
    module, target = lift(model), Target.of(target_opset)
    target = replace(
        target, without=frozenset(without), ml_opset=min(target.ml_opset, module.opsets.get(ML, 9))
    )
    if target.ir_version < 4:
        for v, t in module.defaults.items():
            module.graph.inputs.remove(v)
            redirect(v, Value.constant(t))
        module.defaults = {}
    for name, run in PASSES.items():
        if name == "clean-up":
            module.log.raise_errors()
        run(module, target)
        verify(module)
    settle_outputs(module, False)
    return Result(module, target)
