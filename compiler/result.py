"""What the API gives back."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from onnxc.compilation import Compilation
from onnxc.diagnostics import Diagnostic, OptionError
from onnxc.lowering.writing import same_file, write_text
from onnxc.page import report_text
from onnxc.report import Report, description

if TYPE_CHECKING:
    from onnxc.checking.outcome import Check


class Result:
    """A compiled model. Its large weights stay in the source's files until they are needed."""

    def __init__(self, compilation: Compilation, report: Report) -> None:
        self.compilation, self._report = compilation, report
        report.compiled(compilation)
        self.diagnostics: tuple[Diagnostic, ...] = compilation.diagnostics
        self.opset, self.ir_version = compilation.target.opset, compilation.target.ir_version
        self.lowest_opset: int | None = None

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model with its weights inline. Changing it does not change what `save` writes."""
        return self.compilation.skeleton.filled()

    def save(self, path: str | os.PathLike[str], external_data: bool | None = None) -> None:
        """Writes the model atomically, and its weights to `<path>.data` if they are external."""
        self._report.written(self.compilation.save(Path(path), external_data))

    def save_report(self, path: str | os.PathLike[str], check: Check | None = None) -> None:
        """Writes a page if the name ends in `.html`, and else JSON."""
        module, report = self.compilation.module, self._report
        kept = [module.path, *module.data_files, report.output and report.output.path]
        if any(each and same_file(Path(path), Path(each)) for each in kept):
            raise OptionError(f"the report would overwrite {path}")
        report.lowest_opset = self.lowest_opset
        if check is not None:
            report.checked(check)
        write_text(report_text(report, Path(path)), Path(path))

    def describe(self) -> str:
        """The source's interface, operators, size and faults. It is meant for a dry run."""
        self._report.lowest_opset = self.lowest_opset
        return "\n".join(description(self._report))
