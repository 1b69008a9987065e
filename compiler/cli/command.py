"""What the command does once its arguments are read."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from onnxc import api, progress
from onnxc.cli.summary import dry_run_lines, summary_lines
from onnxc.compilation import Compilation, lowest_opset
from onnxc.diagnostics import CompileError, OptionError, failure, plain
from onnxc.ir.graph import Module
from onnxc.lowering.writing import write_text
from onnxc.options import Options
from onnxc.pipeline import pass_named
from onnxc.report import Report

WRITTEN, FAILED, USAGE, MISMATCH, NOT_CHECKED = range(5)
_STATUS = {"refused": FAILED, "usage": USAGE, "mismatch": MISMATCH, "not-checked": NOT_CHECKED}
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".txt", ".pb")


def run(arguments: Namespace) -> int:
    report = Report(str(arguments.model))
    command = _Command(arguments, report)
    try:
        command.run()
    except CompileError as error:
        report.fail("refused", error.diagnostics)
        _say(str(error))
    except OptionError as error:
        report.fail("usage", failure("usage", str(error)).diagnostics)
        _say(f"error: {plain(str(error))}")
    try:
        if arguments.report == "-":
            print(report.json())
        elif arguments.report is not None and not command.report_would_overwrite():
            write_text(report.json() + "\n", Path(arguments.report))
    except CompileError as error:
        _say(str(error))
        return FAILED
    return _STATUS.get(report.status, WRITTEN)


class _Command:
    def __init__(self, arguments: Namespace, report: Report) -> None:
        self.arguments, self.report = arguments, report
        given = {each.name: getattr(arguments, each.name) for each in fields(Options)}
        given.update(input_shapes=dict(arguments.input_shapes), dims=dict(arguments.dims))
        self.options = Options(**given)
        shows_progress = sys.stderr.isatty() and not arguments.quiet
        self.progress: progress.Progress = (
            progress.on_terminal if shows_progress else progress.silent
        )
        self.files = [arguments.model, arguments.output, arguments.target_file, arguments.inputs]

    def run(self) -> None:
        arguments, report = self.arguments, self.report
        for name in arguments.print_after:
            pass_named(name)
        module = api.lift(arguments.model)
        self.files += module.data_files
        if self.report_would_overwrite():
            raise OptionError(f"the report would overwrite {arguments.report}")
        report.read(module)
        compilation = Compilation.of(module, self.options, self.print_after, arguments.explain)
        result = api.Result(compilation)
        report.compiled(compilation)
        if arguments.explain is not None:
            _say("\n".join(compilation.context.explanation))
        if arguments.dry_run:
            report.lowest_opset = lowest_opset(arguments.model, self.options)
            self.tell(*dry_run_lines(report))
        compilation.raise_errors()
        self.tell(*(str(each) for each in result.diagnostics if each.severity == "warning"))
        if (arguments.check and not self.check(result)) or arguments.dry_run:
            return
        if arguments.emit == "ir":
            self.emit_ir(module)
            return
        path = arguments.output or _default_output(arguments.model, result.opset)
        self.files.append(path)
        compilation.save(path, None, self.progress)
        report.written(path)
        self.tell(*summary_lines(report))

    def check(self, result: api.Result) -> bool:
        from onnxc.checking.check import run_check

        arguments = self.arguments
        tolerance = arguments.rtol, arguments.atol
        outcome = run_check(
            arguments.model,
            result,
            arguments.inputs,
            tolerance,
            arguments.check_with,
            self.progress,
        )
        self.report.checked(outcome)
        if outcome.passed:
            self.tell(str(outcome))
        else:
            _say(f"{outcome}\nnothing was written")
        return outcome.passed

    def emit_ir(self, module: Module) -> None:
        path = self.arguments.output
        if path is None:
            print(module, flush=True)
        elif _is_among(path, [self.arguments.model, *module.data_files]):
            raise OptionError(f"the IR's text would overwrite {path}")
        else:
            write_text(f"{module}\n", path)

    def print_after(self, name: str, module: Module) -> None:
        if name in self.arguments.print_after:
            _say(f"# after {name}\n{module}")

    def tell(self, *lines: str) -> None:
        if lines and not self.arguments.quiet:
            _say("\n".join(lines))

    def report_would_overwrite(self) -> bool:
        name = self.arguments.report
        return name not in (None, "-") and _is_among(Path(name), self.files)


def _is_among(path: Path, others: list[Path | None]) -> bool:
    return path.resolve() in (each.resolve() for each in others if each)


def _default_output(source: Path, opset: int) -> Path:
    stem = source.stem if source.suffix.lower() in _MODEL_SUFFIXES else source.name
    return source.with_name(f"{stem}.opset{opset}.onnx")


def _say(text: str) -> None:
    print(text, file=sys.stderr)
