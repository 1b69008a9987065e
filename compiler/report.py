"""The record of one run, and its JSON form. docs/command.md has the format."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxc import __version__
from onnxc.diagnostics import Diagnostic
from onnxc.ir.graph import Module

if TYPE_CHECKING:
    from onnxc.checking.outcome import Check
    from onnxc.compilation import Compilation

FORMAT = 1


@dataclass
class Side:
    """The source or the output. Constants are values in the IR, and do not count as operators."""

    path: str | None
    opset: int | None
    ir_version: int
    operators: dict[str, int]


class Report:
    def __init__(self, source_path: str) -> None:
        self.status = "compiled"
        self.source: Side | None = None
        self.output: Side | None = None
        self.diagnostics: tuple[Diagnostic, ...] = ()
        self.lowest_opset: int | None = None
        self.check: Check | None = None
        self._source_path = source_path

    def read(self, module: Module) -> None:
        opset, ir_version = module.opsets.get(""), module.envelope.ir_version
        self.source = Side(self._source_path, opset, ir_version, _census(module))

    def compiled(self, compilation: Compilation) -> None:
        module, target = compilation.module, compilation.target
        self.diagnostics = compilation.diagnostics
        if not module.log.has_errors:
            self.output = Side(None, target.opset, target.ir_version, _census(module))

    def checked(self, check: Check) -> None:
        self.check = check
        if not check.passed:
            self.status = "mismatch" if check.status == "mismatch" else "not-checked"

    def written(self, path: Path) -> None:
        assert self.output
        self.status, self.output.path = "written", str(path)

    def fail(self, status: str, diagnostics: Iterable[Diagnostic]) -> None:
        self.status = status
        self.diagnostics = tuple(dict.fromkeys((*self.diagnostics, *diagnostics)))

    def json(self) -> str:
        from importlib.metadata import version

        packages = {name: version(name) for name in ("onnx", "onnxscript", "onnxruntime")}
        document = {
            "format": FORMAT,
            "status": self.status,
            "versions": {"onnxc": __version__, **packages},
            "source": self.source and asdict(self.source),
            "output": self.output and asdict(self.output),
            "lowest_opset": self.lowest_opset,
            "diagnostics": [asdict(each) | {"message": each.headline} for each in self.diagnostics],
            "check": self.check and asdict(self.check, dict_factory=_without_infinity),
        }
        return json.dumps(document, indent=2, allow_nan=False)


def _census(module: Module) -> dict[str, int]:
    return dict(sorted(Counter(op.kind for op in module.graph.walk()).items()))


def _without_infinity(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has none, so an error that cannot be measured is null."""
    return {key: None if value == math.inf else value for key, value in items}


def is_report_or_nothing(path: Path) -> bool:
    """Whether replacing this file loses nothing but an earlier report."""
    try:
        if not path.is_file():
            return True
        with path.open("rb") as stream:
            return re.match(rb'\s*($|\{\s*["}]|<!doctype html>)', stream.read(64)) is not None
    except OSError:
        return False
