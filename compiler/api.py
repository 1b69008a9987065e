"""The Python API. docs/api.md lists what is public."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from onnxc import lifting, pipeline
from onnxc.diagnostics import CompileError, Diagnostic, OptionError
from onnxc.ir.graph import Module
from onnxc.ir.schemas import NEWEST_OPSET, OLDEST_TARGET
from onnxc.ir.verifier import verify
from onnxc.lifting import Source
from onnxc.lowering.emitting import Skeleton, emit
from onnxc.lowering.writing import PROTOBUF_LIMIT, inline_size, write
from onnxc.options import Options, suggestion
from onnxc.passes.clean_up import separate_results
from onnxc.passes.type_inference import infer_module, settle_outputs
from onnxc.progress import Progress, silent
from onnxc.target import Target


class Result:
    """A compiled model. Its large weights stay in the source's files until they are needed."""

    def __init__(self, module: Module, target: Target, options: Options) -> None:
        self.diagnostics: tuple[Diagnostic, ...] = module.log.findings(options.strict)
        self.opset, self.ir_version = target.opset, target.ir_version
        self.lowest_opset: int | None = None
        self._module, self._target, self._options = module, target, options

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model with its weights inline. Changing it does not change what `save` writes."""
        return self._skeleton.filled()

    def save(self, path: str | os.PathLike[str], external_data: bool | None = None) -> None:
        """Writes the model atomically, and its weights to `<path>.data` if they are external."""
        self._save(Path(path), external_data, silent)

    def _save(self, path: Path, external_data: bool | None, progress: Progress) -> None:
        module, skeleton = self._module, self._skeleton
        external = self._options.external_data if external_data is None else external_data
        inline_only = [each.name for each in self._target.consumers if each.inline_weights]
        if external and inline_only:
            raise OptionError(f"{inline_only[0]} cannot read external data")
        if external is None and not inline_only:
            external = bool(module.data_files) or inline_size(skeleton) > PROTOBUF_LIMIT
        write(skeleton, path, bool(external), module.path, module.data_files, progress)

    def _raise_errors(self) -> None:
        if any(each.severity == "error" for each in self.diagnostics):
            raise CompileError(self.diagnostics)

    @cached_property
    def _skeleton(self) -> Skeleton:
        self._raise_errors()
        with pipeline.without_garbage_collection():
            return emit(self._module, self._target)


def compile(
    model: Source, target_opset: int | None = None, *, dry_run: bool = False, **options: Any
) -> Result:
    """Compiles a ModelProto, a path or bytes for a target, or raises CompileError.

    With `dry_run`, blockers are returned in the result, beside the lowest opset that has none.
    """
    chosen = Options(target_opset, **options)
    result = compile_module(lift(model), chosen)
    if dry_run:
        result.lowest_opset = lowest_opset(model, chosen)
    else:
        result._raise_errors()
    return result


def compile_module(
    module: Module, options: Options, after: Callable[[str, Module], None] = lambda *_: None
) -> Result:
    """Runs every pass. The result may hold errors."""
    target = pipeline.prepared_target(module, options)
    pipeline.run_passes(module, target, after)
    return _finished(module, target, options)


def lowest_opset(model: Source, options: Options) -> int | None:
    for opset in range(OLDEST_TARGET, NEWEST_OPSET + 1):
        try:
            compile_module(lift(model), replace(options, target_opset=opset))._raise_errors()
        except CompileError:
            continue
        except OptionError:  # Past what the runtime takes.
            break
        return opset
    return None


def lift(model: Source) -> Module:
    """Reads a model into the IR. `str()` of the module is its text form."""
    with pipeline.without_garbage_collection():
        return lifting.lift(model)


def run_pass(
    module: Module, name: str, target_opset: int | None = None, **options: Any
) -> tuple[Diagnostic, ...]:
    """Runs one pass in place, and returns all of the module's diagnostics so far."""
    if name not in pipeline.PASSES:
        raise OptionError(f"there is no pass '{name}'{suggestion(name, pipeline.PASSES)}")
    chosen = _or_own_opset(module, Options(target_opset, **options))
    target = pipeline.prepared_target(module, chosen)
    if not module.inferred and name != "type-inference":
        infer_module(module)
    pipeline.PASSES[name](module, target)
    verify(module)
    findings = module.log.findings(chosen.strict)
    if any(each.severity == "error" for each in findings):
        raise CompileError(findings)
    return findings


def lower(module: Module, target_opset: int | None = None, **options: Any) -> Result:
    """Lowers a module whose operators are already legal at the target, or raises CompileError."""
    chosen = _or_own_opset(module, Options(target_opset, **options))
    target = pipeline.prepared_target(module, chosen)
    if not module.inferred:
        infer_module(module)
    separate_results(module, target)
    for op in module.graph.walk():
        if not target.accepts(op):
            details = [target.objection(op) or ""]
            message = f"{{node}} is not legal at {target}"
            module.log.add(
                "blocker", "not-legal", message, op.origin.node, details, "run the passes"
            )
    result = _finished(module, target, chosen)
    result._skeleton  # noqa: B018  (Emit now: the caller still holds the module.)
    return result


def _or_own_opset(module: Module, options: Options) -> Options:
    named = options.target_opset, options.runtime, options.target_file, options.ir_version
    if any(each is not None for each in named):
        return options
    return replace(options, target_opset=max(module.opsets.get("", 0), OLDEST_TARGET))


def _finished(module: Module, target: Target, options: Options) -> Result:
    if not module.log.has_errors:
        settle_outputs(module, fill_sizes=target.folds_shapes)
        with pipeline.without_garbage_collection():
            pipeline.verify_legal(module, target)
    return Result(module, target, options)
