"""What the user can ask for. The command and the API take the same options."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Options:
    """docs/api.md describes each."""

    target_opset: int | None = None
    runtime: str | None = None
    target_file: str | os.PathLike[str] | None = None
    ir_version: int | None = None
    without: str | Iterable[str] = ()
    without_types: str | Iterable[str] = ()
    assume_finite: bool = False
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    freeze_defaults: bool = False
    external_data: bool | None = None
    strict: bool = False
    definitions: Any = ()
    simplify: bool = False

    @property
    def files(self) -> list[Path]:
        """Those that the options name."""
        many = (
            self.definitions if isinstance(self.definitions, list | tuple) else [self.definitions]
        )
        return [
            Path(each) for each in (self.target_file, *many) if isinstance(each, str | os.PathLike)
        ]


def listed(names: str | Iterable[str]) -> list[str]:
    """Names given as a list, with commas between them, or both."""
    items = [names] if isinstance(names, str) else names
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest right one, or all of a few."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lower_case, n=1):
        return f"; did you mean '{by_lower_case[nearest[0]]}'?"
    names = ", ".join(f"'{name}'" for name in by_lower_case.values())
    return (
        f"; there {'are' if len(by_lower_case) > 1 else 'is'} {names}"
        if 0 < len(by_lower_case) <= 14
        else ""
    )
