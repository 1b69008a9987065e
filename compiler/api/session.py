"""One run, for the API and for the command: read, fit or compile, check, and save."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnxc.driver.compilation import Compilation, lift_module, lowest_opset
from onnxc.driver.pipeline import Observer
from onnxc.ir.graph import Module
from onnxc.lifting.reading import Source
from onnxc.lowering.writing import same_file
from onnxc.passes.rewriting.integer_share import integer_share
from onnxc.reports.checks import Check
from onnxc.reports.report import Report, Side
from onnxc.support.diagnostics import OptionError
from onnxc.support.options import CheckOptions, FitOptions, Options
from onnxc.support.progress import Progress, silent

if TYPE_CHECKING:
    from onnxc.fitting.fit import Fitter


class Session:
    """Checking and fitting are imported when they are used, since compiling needs no runtime."""

    compilation: Compilation

    def __init__(
        self, source: Source | Module, options: Options, progress: Progress = silent
    ) -> None:
        self._source, self.options, self.progress = source, options, progress
        module = source if isinstance(source, Module) else lift_module(source, options.definitions)
        path = source if isinstance(source, str | os.PathLike) else module.path
        self.module = module
        self.read = [*filter(None, [module.path]), *module.data_files]
        self.written: list[Path] = []
        self.outcome: Check | None = None
        self.lowest_opset: int | None = None
        side = _side(module, module.opsets, module.envelope.ir_version)
        self._facts = Report(
            replace(side, path=str(path) if path else None, bytes=_size(self.read))
        )

    @property
    def source(self) -> Source:
        assert not isinstance(self._source, Module)
        return self._source

    def compile(self, after: Observer | None = None, watched: str | None = None) -> Compilation:
        """The compilation may hold errors."""
        return self.adopt(
            Compilation.of(self.module, self.options, after, watched, progress=self.progress)
        )

    def adopt(self, compilation: Compilation) -> Compilation:
        module, target = compilation.module, compilation.target
        opsets = {**module.opsets, **target.opsets}
        output = None if module.log.has_errors else _side(module, opsets, target.ir_version)
        source, saturates = self._facts.source, target.convention.saturates
        shares = compilation.context.source_share, integer_share(module.graph, saturates)
        if source and output and shares != (None, None):
            source, output = (
                replace(side, integer_share=share or 0.0)
                for side, share in zip((source, output), shares)
            )
        self._facts = replace(
            self._facts, source=source, output=output, diagnostics=compilation.diagnostics
        )
        self._facts = replace(self._facts, quantization=compilation.context.quantization)
        self.compilation = compilation
        return compilation

    def fit(
        self, check: CheckOptions, own: FitOptions, tell: Callable[[str], None] = lambda _: None
    ) -> Fitter:
        """Afterwards the options are those that give the fitted model."""
        from onnxc.fitting.fit import Fitter

        if own.save_target is not None:  # It may replace the file that it starts from.
            others = replace(self.options, target_file=None).files
            protect("the target file", own.save_target, [*self.read, *others])
        fitter = Fitter(self.source, self.options, check, own, tell, self.progress)
        compilation, self.outcome = fitter.run()
        self.options = self.adopt(compilation).context.options
        return fitter

    def find_lowest_opset(self) -> None:
        self.lowest_opset = lowest_opset(self.source, self.options)

    def check(self, options: CheckOptions) -> Check:
        from onnxc.checking.check import run_check

        self.outcome = run_check(self.source, self.compilation, options, self.progress)
        return self.outcome

    def save(self, path: Path, external_data: bool | None = None) -> None:
        self.written = self.compilation.save(path, external_data, self.progress)
        assert self._facts.output
        output = replace(self._facts.output, path=str(path), bytes=_size(self.written))
        self._facts = replace(self._facts, output=output, status="written")

    def report(self, check: Check | None = None) -> Report:
        check = self.outcome if check is None else check
        report = replace(self._facts, lowest_opset=self.lowest_opset, check=check)
        if check is None or check.passed:
            return report
        return replace(report, status="mismatch" if check.status == "mismatch" else "not-checked")


def protect(what: str, path: str | os.PathLike[str], files: Iterable[Path]) -> None:
    if any(same_file(Path(path), each) for each in files):
        raise OptionError(f"{what} would overwrite {path}")


def _side(module: Module, opsets: Mapping[str, int], ir_version: int) -> Side:
    ops = list(module.graph.walk())
    domains = sorted({"", *(op.domain for op in ops)} & opsets.keys())
    return Side(
        None,
        opsets.get(""),
        ir_version,
        dict(sorted(Counter(op.kind for op in ops).items())),
        {value.name: str(value.type) for value in module.graph.inputs},
        {port.name: str(port.type) for port in module.outputs},
        {domain or "ai.onnx": opsets[domain] for domain in domains},
    )


def _size(files: Iterable[Path]) -> int | None:
    """None for a pipe or the like."""
    return sum(each.stat().st_size for each in set(files) if each.is_file()) or None
