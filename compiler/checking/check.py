"""Runs a source and its compiled form side by side, and says where they part."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from onnxc import api
from onnxc.checking.comparing import OutputError, Tolerance, compare
from onnxc.checking.engines import (
    CheckWith,
    Engine,
    NoKernelError,
    RunError,
    Values,
    onnxruntime,
    own_runtime,
    reference,
)
from onnxc.checking.generating import generated_feeds
from onnxc.checking.loading import Feed, Inputs, given_feeds
from onnxc.checking.locating import first_difference
from onnxc.checking.models import runnable_copy, source_model
from onnxc.diagnostics import CompileError, plain
from onnxc.dialects.onnx.opsets import OLDEST_TARGET
from onnxc.lifting.reading import Source
from onnxc.progress import Progress, silent

Status = Literal["passed", "mismatch", "not-run"]
_HEADLINES = {
    "passed": "check passed",
    "mismatch": "error: the check failed",
    "not-run": "error: the check could not run",
}


@dataclass
class Check:
    """The outcome of a check. `outputs` holds each output's largest error over all runs."""

    status: Status = "not-run"
    runs: list[dict[str, list[int]]] = field(default_factory=list)
    outputs: list[OutputError] = field(default_factory=list)
    first_difference: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        count = f", on {len(self.runs)} set{'s' * (len(self.runs) > 1)} of inputs" * bool(self.runs)
        details = [*map(str, self.outputs), *self.notes]
        if self.first_difference:
            details.append(f"the first source node whose value differs is {self.first_difference}")
        lines = [_HEADLINES[self.status] + count, *(f"  {line}" for line in details)]
        return "\n".join(map(plain, lines))


def check(
    source: Source,
    result: api.Result | Source,
    *,
    inputs: Inputs | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    check_with: CheckWith | None = None,
) -> Check:
    """Compares a compiled model, as a Result or as a model, with its source."""
    return run_check(source, result, inputs, (rtol, atol), check_with, silent)


def run_check(
    source: Source,
    result: api.Result | Source,
    inputs: Inputs | None,
    tolerance: Tolerance,
    check_with: CheckWith | None,
    progress: Progress,
) -> Check:
    outcome = Check()
    with tempfile.TemporaryDirectory(prefix="onnxc-") as folder, progress("checking", 3) as advance:
        original = _original(source, result, outcome)
        compiled = runnable_copy(
            result.model if isinstance(result, api.Result) else source_model(result)
        )
        given = None if inputs is None else given_feeds(inputs, compiled)
        advance(1)
        try:
            oracle, rows = _expected(original, compiled, given, Path(folder), outcome)
        except RunError as error:
            outcome.notes.append(f"the source does not run: {error}")
            return outcome
        advance(1)
        try:
            engine = own_runtime(check_with) if check_with else onnxruntime
            engine, found = _actual(engine, compiled, rows, Path(folder), outcome)
        except RunError as error:
            outcome.status = "not-run" if isinstance(error, NoKernelError) else "mismatch"
            outcome.notes.append(f"the output does not run: {error}")
            return outcome
        _judge(outcome, rows, found, tolerance)
        if not outcome.passed:
            feed = next(
                feed
                for (feed, want), got in zip(rows, found)
                if not all(compare(n, got.get(n), want[n], tolerance).within for n in want)
            )
            sides = (oracle, original), (engine, compiled)
            outcome.first_difference = first_difference(*sides, feed, tolerance, Path(folder))
        advance(1)
    return outcome


def _original(source: Source, result: api.Result | Source, outcome: Check) -> ModelProto:
    """The source, or if that is not valid ONNX, the source as repaired at its own opset."""
    if isinstance(result, api.Result) and any(each.kind == "repair" for each in result.diagnostics):
        module = api.lift(source)
        own = max(module.opsets.get("", 0), OLDEST_TARGET)
        for opset in dict.fromkeys((own, max(own, result.opset))):
            try:
                repaired = api.compile(source, opset).model
            except CompileError:
                continue
            outcome.notes.append("the source needs repair, so this compares with it as repaired")
            return runnable_copy(repaired)
    model = runnable_copy(source_model(source))
    del model.graph.value_info[:]  # It may be stale, which onnxruntime would hold against it.
    return model


def _expected(
    original: ModelProto,
    compiled: ModelProto,
    given: list[Feed] | None,
    folder: Path,
    outcome: Check,
) -> tuple[Engine, list[tuple[Feed, Values]]]:
    """The engine that runs the source, and the feeds that it accepts with their results."""
    complaint = None
    for engine in (onnxruntime, reference):
        try:
            run = engine(original, folder)
        except RunError as error:
            complaint = complaint or error
            continue
        try:
            rows = [(f, run(f)) for f in given] if given else generated_feeds(compiled, run)
        except NoKernelError as error:
            complaint = complaint or error
            continue
        if engine is reference:
            outcome.notes.append("onnxruntime cannot run the source, so ONNX's reference ran it")
        return engine, rows
    assert complaint
    raise complaint


def _actual(
    engine: Engine,
    compiled: ModelProto,
    rows: list[tuple[Feed, Values]],
    folder: Path,
    outcome: Check,
) -> tuple[Engine, list[Values]]:
    try:
        run = engine(compiled, folder)
        return engine, [run(feed) for feed, _ in rows]
    except NoKernelError:
        if engine is not onnxruntime:
            raise
    outcome.notes.append(
        "onnxruntime lacks the output's opset or a kernel, so ONNX's reference ran it"
    )
    try:
        run = reference(compiled, folder)
        return reference, [run(feed) for feed, _ in rows]
    except RunError as error:
        raise NoKernelError(str(error)) from None


def _judge(
    outcome: Check, rows: list[tuple[Feed, Values]], found: list[Values], tolerance: Tolerance
) -> None:
    for name in rows[0][1]:
        errors = [
            compare(name, got.get(name), want[name], tolerance)
            for (_, want), got in zip(rows, found)
        ]
        outcome.outputs.append(max(errors, key=lambda each: (not each.within, each.largest_error)))
    outcome.runs = [{n: list(getattr(v, "shape", ())) for n, v in feed.items()} for feed, _ in rows]
    outcome.status = "passed" if all(each.within for each in outcome.outputs) else "mismatch"
