"""Three ways to run a model: onnxruntime, ONNX's reference evaluator, and the user's own."""

from __future__ import annotations

import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import ModelProto

from onnxc.checking.loading import Feed, load_npz, save_npz
from onnxc.diagnostics import OptionError
from onnxc.ir.dtypes import DType
from onnxc.lowering.writing import PROTOBUF_LIMIT

Values: TypeAlias = dict[str, Any]
Runner: TypeAlias = Callable[[Feed], Values]
Engine: TypeAlias = Callable[[ModelProto, Path], Runner]
"""Loads a model. It may keep files in the folder."""
CheckWith: TypeAlias = str | Callable[[Path, Feed], Mapping[str, Any] | Sequence[Any]]

# How onnxruntime says that it lacks a kernel, a numpy type, an opset or an IR version.
_LACKS = re.compile("NOT_IMPLEMENTED|Numpy.type|ValidateOpset|Unsupported model IR version")


class RunError(Exception):
    """The model did not load, or did not run on these inputs."""


class NoKernelError(RunError):
    """The engine lacks something. That says nothing against the model."""


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (RunError, OptionError):
        raise
    except Exception as error:  # Engines raise whatever they like.
        message = " ".join(str(error).split())[:400] or type(error).__name__
        raise (NoKernelError if _LACKS.search(message) else RunError)(message) from None


def onnxruntime(model: ModelProto, folder: Path) -> Runner:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    # Its optimizer has faults of its own, and would hide which of the two models is wrong.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    path = _saved(model, folder)

    def load() -> Any:
        with _failures():
            return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    sessions = [load()]
    is_random = any(node.op_type.startswith(("Random", "Bernoulli")) for node in model.graph.node)

    def run(feed: Feed) -> Values:
        # A session's generators move on with each run, and the two sides make different numbers.
        session = load() if is_random else sessions[0]
        with _failures():
            return _named(model, session.run(None, _fitted(feed, model)))

    return run


def reference(model: ModelProto, folder: Path) -> Runner:
    from onnx.reference import ReferenceEvaluator

    def load() -> ReferenceEvaluator:
        with _failures():
            return ReferenceEvaluator(model)

    def run(feed: Feed) -> Values:
        with _failures(), np.errstate(all="ignore"):
            return _named(model, load().run(None, _fitted(feed, model)))

    load()
    return run


def own_runtime(check_with: CheckWith) -> Engine:
    function = _command(check_with) if isinstance(check_with, str) else check_with

    def engine(model: ModelProto, folder: Path) -> Runner:
        path = _saved(model, folder)

        def run(feed: Feed) -> Values:
            with _failures():
                return _named(model, function(path, _fitted(feed, model)))

        return run

    return engine


def _command(command: str) -> Callable[[Path, Feed], Values]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise OptionError(f"cannot split the command {command!r}: {error}") from None
    if not words:
        raise OptionError("the command to check with is empty")

    def run(model: Path, feed: Feed) -> Values:
        inputs, outputs = model.with_name("inputs.npz"), model.with_name("outputs.npz")
        save_npz(inputs, feed)
        outputs.unlink(missing_ok=True)
        try:
            done = subprocess.run(
                [*words, model, inputs, outputs], capture_output=True, check=False
            )
        except OSError as error:
            raise NoKernelError(f"cannot start '{words[0]}': {error.strerror}") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
            raise RunError(f"'{words[0]}' ended with status {done.returncode}: {said}")
        try:
            return load_npz(outputs)
        except OptionError as error:
            raise NoKernelError(f"'{words[0]}' left no outputs: {error}") from None

    return run


def _saved(model: ModelProto, folder: Path) -> Path:
    path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")
    is_large = sum(each.ByteSize() for each in model.graph.initializer) > 0.9 * PROTOBUF_LIMIT
    if is_large:
        model, original = ModelProto(), model  # Saving takes the weights out of its argument.
        model.CopyFrom(original)
    try:
        onnx.save(model, path, save_as_external_data=is_large)
    except OSError as error:
        raise NoKernelError(f"cannot write to {folder}: {error.strerror}") from None
    return path


def _fitted(feed: Feed, model: ModelProto) -> Feed:
    """The feed in this model's element types, which differ from the other's if it was narrowed."""
    dtypes = {each.name: DType(each.type.tensor_type.elem_type) for each in model.graph.input}
    return {
        name: data.astype(dtypes[name].numpy) if dtypes.get(name) else data
        for name, data in feed.items()
    }


def _named(model: ModelProto, outputs: Any) -> Values:
    """Outputs by name, from a list, from a mapping, or from numpy's `arr_0`, `arr_1`, ..."""
    names = [each.name for each in model.graph.output]
    if not isinstance(outputs, Mapping):
        return dict(zip(names, outputs))
    return {name: outputs.get(name, outputs.get(f"arr_{n}")) for n, name in enumerate(names)}
