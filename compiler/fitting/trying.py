"""Holds a table against the real toolchain: compiles ONNX's tests for it, and runs the outputs."""

from __future__ import annotations

from typing import Literal, NamedTuple

import onnxc
from onnxc.fitting.operator_tests import OperatorTest, frozen
from onnxc.fitting.workers import Worker, difference


class Trial(NamedTuple):
    verdict: Literal["passed", "refused", "rejected", "wrong"]
    """It is onnxc that refuses, and the toolchain that rejects."""
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.verdict in ("rejected", "wrong")


def tried(test: OperatorTest, runtime: str, worker: Worker) -> Trial:
    """Parameters are made constants, as they are in most models."""
    source = frozen(test.model, test.inputs, keep=lambda n, array: n == 0 or array.ndim > 1)
    try:
        model = onnxc.compile(source, runtime=runtime).model
    except onnxc.CompileError as error:
        return Trial("refused", " ".join(str(error).split()))
    kinds = f"[{' '.join(dict.fromkeys(node.op_type for node in model.graph.node))}]"
    feed = {each.name: test.inputs[each.name] for each in source.graph.input}
    if isinstance(found := worker.run(model.SerializeToString(), feed), str):
        return Trial("rejected", f"{kinds} {found}")
    outputs = []
    for number, (info, right) in enumerate(zip(source.graph.output, test.outputs)):
        got = found.get(info.name, found.get(f"arr_{number}"))
        is_padded = runtime.startswith("opencv") and right.ndim < 2  # It has no such tensors.
        if is_padded and got is not None and got.size == right.size:
            got = got.reshape(right.shape)
        outputs.append(got)
    why = difference(outputs, test.outputs)
    return Trial("wrong", f"{kinds} {why}") if why else Trial("passed")
