"""Runs a source and its compiled form side by side, and says where they part."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnxc.checking.budgets import by_the_budget
from onnxc.checking.comparing import PRECISIONS, as_table, compare, in_its_rank, unlike, worst
from onnxc.checking.inputs.generating import Row
from onnxc.checking.inputs.lengthening import with_a_second_size
from onnxc.checking.interpreters import toolchain_at
from onnxc.checking.judging import Judge
from onnxc.checking.locating import differences, inner_values
from onnxc.checking.oracle import Oracle, find_oracle
from onnxc.checking.reach import unrun_branches, why_idle
from onnxc.checking.true_float16 import in_true_float16
from onnxc.driver.compilation import Compilation
from onnxc.ir.dtypes import UNDEFINED, DType
from onnxc.lifting.reading import Source
from onnxc.passes.interface.score_tables import LABELS_KEY
from onnxc.reports.checks import Check, OutputError
from onnxc.running.archives import save_npz
from onnxc.running.commands import Command, Function, own_runtime, words_of
from onnxc.running.engines import (
    NoKernelError,
    RunError,
    Values,
    fitted,
    onnxruntime,
    reference,
    session_of,
)
from onnxc.running.models import ModelFile, name_nodes_apart, source_model
from onnxc.running.padding import fronts, new_padding, with_shapes_of
from onnxc.support.options import CheckOptions, Options
from onnxc.support.progress import Advance, Progress, silent
from onnxc.target.consumer import Consumer
from onnxc.target.names import dtype_named

_MOST_SLACK = 0.2
_SATURATES = "sums of uint8 times int8 saturate on this processor"


def runner_of(options: CheckOptions, runtime: str | None) -> tuple[Function | None, list[Consumer]]:
    """What runs the output, if onnxruntime does not, and the table of a toolchain found."""
    if options.check_on is not None:
        command, consumer = toolchain_at(options.check_on, runtime, options.call_limit)
        return command, [consumer]
    if isinstance(options.check_with, str):
        return Command(words_of(options.check_with), options.call_limit), []
    return options.check_with, []


def run_check(
    source: Source,
    compiled: Compilation | Source,
    options: CheckOptions,
    progress: Progress = silent,
) -> Check:
    with ExitStack() as resources, progress("checking", 3) as advance:
        checker = _Checker(compiled, options, resources)
        checker.run(source, advance)
        return checker.outcome


def precision_of(options: Options, consumers: Iterable[Consumer]) -> str:
    """That of the coarsest float type that the user asked for, or that a consumer computes in."""
    ports = (*options.input_types.values(), *options.output_types.values())
    asked = {str(dtype_named(each)) for each in ports} | ({"float16"} if options.float16 else set())
    asked |= {each.precision for each in consumers}
    return max(asked & PRECISIONS.keys(), key=PRECISIONS.__getitem__, default="float32")


class _Checker:
    def __init__(
        self, compiled: Compilation | Source, options: CheckOptions, resources: ExitStack
    ) -> None:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="onnxc-")))
        self.options, self.folder, self.outcome = options, folder, Check()
        self.tolerance = options.rtol, options.atol
        context = compiled.context if isinstance(compiled, Compilation) else None
        asked = context.options if context else Options()
        runner, consumers = runner_of(options, asked.runtime)
        for name in (each.name for each in consumers if each.provenance.simulated):
            self.outcome.notes.append(f"this check is on the simulator of {name}, not on a device")
        if isinstance(runner, Command):
            resources.enter_context(runner)
        consumers += context.target.consumers if context and runner else ()
        self.precision = options.precision or precision_of(asked, consumers)
        self.engine = own_runtime(runner) if runner else onnxruntime
        if isinstance(compiled, Compilation):
            self.compilation: Compilation | None = compiled
            self.saved = ModelFile(Path(tempfile.mkdtemp(dir=folder), "model.onnx"))
            compiled.save(self.saved.path)
        else:
            self.compilation, model = None, source_model(compiled)
            name_nodes_apart(model)
            self.saved = ModelFile.of(model, folder)
        self.output = self.saved.determined()

    def run(self, source: Source, advance: Advance) -> None:
        outcome, inputs = self.outcome, self.options.inputs
        advance(1)
        try:
            oracle, rows = find_oracle(
                source, self.compilation, self.saved.proto, inputs, self.folder
            )
        except RunError as error:
            outcome.notes.append(f"the source does not run: {error}")
            return
        padding = new_padding(oracle.model.proto, self.saved.proto)
        if self.options.check_on or (padding and not self.options.any_rank):  # A fit picks its own.
            rows = with_a_second_size(rows, self.saved.proto, oracle.run)
        outcome.notes += oracle.notes
        advance(1)
        if self.engine is onnxruntime:
            self._compute_in_halves(oracle, rows)
        found: list[Values] = []
        try:
            self._run_output(rows, found)
        except RunError as error:
            outcome.status = "not-run" if isinstance(error, NoKernelError) else "mismatch"
            outcome.notes.append(f"the output does not run: {error}")
            self._keep(rows[len(found)])
            return
        if self.options.any_rank or self.options.check_on:
            shapes = [with_shapes_of(self.saved.proto) if padding else want for _, want in rows]
            found = list(map(self._in_their_ranks, found, shapes))

        def real(found: Iterable[Values]) -> list[Values]:
            pairs = zip(found, rows)
            return [fronts(got, row[1], self.saved.proto) if padding else got for got, row in pairs]

        outcome.runs = [
            {n: list(getattr(v, "shape", ())) for n, v in feed.items()} for feed, _ in rows
        ]
        if self.compilation and self.compilation.context.quantization:
            self._judge_by_the_budget(rows, real(found), real(self._on_onnxruntime(rows)))
        else:
            self._judge(oracle, rows, real(found))
        advance(1)

    def _compute_in_halves(self, oracle: Oracle, rows: list[Row]) -> None:
        """Unless the source's own halves do not bear it. Then the output would fail for those."""
        if (rounding := in_true_float16(self.output)) is self.output:
            return
        with suppress(RunError):
            if (source := in_true_float16(oracle.model)) is not oracle.model:
                run = oracle.engine(source)
                for feed, want in rows:
                    for name, got in run(feed).items():
                        if not compare(name, got, want[name], self.tolerance, "float16").within:
                            note = f"true halves change the source's own '{name}'"
                            self.outcome.notes.append(f"{note}, so neither model ran in them")
                            return
        self.output = rounding

    def _run_output(self, rows: list[Row], found: list[Values]) -> None:
        """Adds each result as it comes, so that a failure shows which inputs caused it."""
        try:
            if self.output is not self.saved and self.engine is onnxruntime:
                session_of(self.saved)
            run = self.engine(self.output)
            found.extend(self._labelled(run(feed)) for feed, _ in rows)
        except NoKernelError:
            if self.engine is not onnxruntime:
                raise
            self.engine, found[:] = reference, []
            note = "onnxruntime lacks the output's opset or a kernel, so ONNX's reference ran it"
            self.outcome.notes.append(note)
            try:
                self._run_output(rows, found)
            except RunError as error:
                raise NoKernelError(str(error)) from None

    def _labelled(self, values: Values) -> Values:
        """A table of scores that stands for the source's maps is compared as those."""
        notes = {each.key: each.value for each in self.saved.proto.metadata_props}
        for name, table in values.items():
            if (labels := notes.get(LABELS_KEY.format(output=name))) and np.ndim(table) == 2:
                values[name] = [dict(zip(json.loads(labels), row)) for row in table]
        return values

    def _in_their_ranks(self, got: Values, want: Values) -> Values:
        ranked = {name: in_its_rank(value, want.get(name)) for name, value in got.items()}
        for name in (name for name in got if ranked[name] is not got[name]):
            note = f"the runtime gives '{name}' with other axes of length one"
            self.outcome.notes += [note] * (note not in self.outcome.notes)
        return ranked

    def _on_onnxruntime(self, rows: list[Row]) -> list[Values]:
        """The output's results there, if another runtime is being checked."""
        with suppress(RunError):
            if self.engine not in (onnxruntime, reference):
                run = onnxruntime(self.output)
                return [self._labelled(run(feed)) for feed, _ in rows]
        return []

    def _judge_by_the_budget(
        self, rows: list[Row], found: list[Values], usual: list[Values]
    ) -> None:
        outcome, wanted = self.outcome, [want for _, want in rows]
        assert self.compilation
        outcome.outputs = by_the_budget(self.compilation.context, wanted, found, usual)
        outcome.notes.append("the output is quantized, so it is held to its budget of noise")
        outcome.status = "passed" if all(each.within for each in outcome.outputs) else "mismatch"
        if not outcome.passed:
            self._keep(rows[0])

    def _judge(self, oracle: Oracle, rows: list[Row], found: list[Values]) -> None:
        outcome = self.outcome
        show = partial(inner_values, (self.engine, self.output))
        judge = Judge(oracle, self.tolerance, self.precision, show)
        table = judge.table(rows, found)
        if self.engine not in (onnxruntime, reference) and not _are_within(table):
            table = self._as_saturating(judge, rows, found) or table
        outcome.notes += [
            f"rounding decided a tie in '{name}' the other way" for name in judge.tied
        ]
        retyped = self._retyped_outputs(oracle.model.proto)
        outcome.outputs = [retyped.get(column[0].name) or worst(column) for column in zip(*table)]
        if all(each.within for each in outcome.outputs):
            if self.options.trace:
                self._trace(oracle, rows[0])
            self._warn(judge, rows, table)
            outcome.status = (
                "inconclusive" if self.options.strict and outcome.warnings else "passed"
            )
            return
        outcome.status = "mismatch"
        failed = (row for row, errors in zip(rows, table) if not all(e.within for e in errors))
        self._keep(row := next(failed, rows[0]))
        if self.options.locate:
            self._trace(oracle, row)
        outcome.first_difference = next(
            (each.name for each in outcome.along if not each.within), None
        )

    def _as_saturating(
        self, judge: Judge, rows: list[Row], found: list[Values]
    ) -> list[list[OutputError]] | None:
        """The user's runtime may be as inexact on the output as onnxruntime is on the source."""
        if not any(map(judge.roundings.reach, rows[0][1])):
            return None
        oracle = replace(judge.oracle, engine=partial(onnxruntime, optimize=True, saturate=True))
        try:
            exact = onnxruntime(oracle.model, optimize=True)
            theirs = [(feed, oracle.run(feed)) for feed, _ in rows]
            moves = (
                compare(name, data, want[name], self.tolerance)
                for feed, want in theirs
                for name, data in exact(feed).items()
            )
            if all(each.within for each in moves):
                return None
            judge = Judge(oracle, self.tolerance, self.precision)
            table = judge.table(theirs, found)
        except RunError:
            return None
        if not _are_within(table):
            self.outcome.notes.append(f"{_SATURATES}, which may be the cause")
            return None
        self.outcome.warn(f"{_SATURATES}, in the source as in the output")
        return table

    def _trace(self, oracle: Oracle, row: Row) -> None:
        sides = (oracle.engine, oracle.model), (self.engine, self.output)
        found = differences(*sides, row[0], self.tolerance, self.precision)
        self.outcome.along = [replace(error, name=node) for node, error in found]

    def _retyped_outputs(self, source: ModelProto) -> dict[str, OutputError]:
        """Those whose element type changed, although the compiler did not say so."""
        diagnostics = self.compilation.diagnostics if self.compilation else ()
        told = {name for d in diagnostics if d.code == "interface-changed" for name in d.nodes}
        old, new = (
            {each.name: DType(each.type.tensor_type.elem_type) for each in model.graph.output}
            for model in (source, self.saved.proto)
        )
        return {
            name: unlike(name, f"it is {new[name]} where the source's is {dtype}")
            for name, dtype in old.items()
            if dtype and new.get(name, dtype) not in (dtype, UNDEFINED) and name not in told
        }

    def _warn(self, judge: Judge, rows: list[Row], table: list[list[OutputError]]) -> None:
        outcome = self.outcome
        with suppress(RunError):
            for branch in unrun_branches(judge.oracle.model, [feed for feed, _ in rows]):
                outcome.warn(f"{branch} never ran")
        for column in zip(*table):
            name = column[0].name
            if why := why_idle([want[name] for _, want in rows]):
                outcome.warn(f"the output '{name}' was {why} in every run")
            elif name in judge.cascades:
                moves = f"moves the source's own '{name}' by {judge.cascades[name]:.0%}"
                outcome.warn(f"one flipped step {moves}, so little could have failed")
            elif (slack := _slack(column, judge)) > _MOST_SLACK:
                share = f"{slack:.2g} times the spread of '{name}'"
                outcome.warn(f"the tolerance is {share}, so little could have failed")

    def _keep(self, row: Row) -> None:
        """A folder that holds something gets a new one inside it, so nothing is overwritten."""
        if (parent := self.options.keep_failed) is None:
            return
        try:
            folder = Path(parent)
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                folder = Path(tempfile.mkdtemp(prefix="failed-", dir=folder))
            for path in self.saved.path.parent.iterdir():
                if path.name.startswith(("model.onnx", "weights")):
                    shutil.copy(path, folder)
            save_npz(folder / "inputs.npz", fitted(row[0], self.saved.proto))
            save_npz(folder / "expected.npz", {n: as_table(v) for n, v in row[1].items()})
        except (OSError, ValueError) as error:
            self.outcome.notes.append(f"cannot keep the failed run in {parent}: {error}")
        else:
            self.outcome.notes.append(
                f"the model, its inputs and the right results are in {folder}"
            )


def _are_within(table: list[list[OutputError]]) -> bool:
    return all(each.within for errors in table for each in errors)


def _slack(column: Sequence[OutputError], judge: Judge) -> float:
    """That of the tightest run, unless one passed only thanks to the source's noise."""
    return max(min(each.slack for each in column), judge.slack.get(column[0].name, 0))
