"""Where rules register: steps between neighbouring versions, and decompositions."""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

from onnxc.ir.builder import Builder
from onnxc.ir.expr import Expr
from onnxc.passes.conversion.match import Match, Revision

Results: TypeAlias = Expr | Sequence[Expr | None]
Formula: TypeAlias = Callable[[Match, Builder], Results]
Step: TypeAlias = Callable[[Match, Builder], Revision]
_Formula = TypeVar("_Formula", bound=Formula)


class Decomposition(NamedTuple):
    formula: Formula
    versions: tuple[int, ...]


# A step is keyed by its operator and the newer of its two versions.
STEPS_DOWN: dict[tuple[str, int], Step] = {}
STEPS_UP: dict[tuple[str, int], Step] = {}
SAME_MEANING: set[tuple[str, int]] = set()
DECOMPOSITIONS: dict[str, list[Decomposition]] = defaultdict(list)
DETOURS: dict[str, Decomposition] = {}


def keeps_meaning(kinds: str, *versions: int) -> None:
    """Lists versions as reviewed: each means what the one before did, and at most adds to it.

    It may add types, outputs, optional inputs, and attributes whose default is the old behaviour.
    The driver steps down only an operator that uses none of them. `lowers` and `raises` override
    this in one direction.
    """
    SAME_MEANING.update((kind, version) for kind in kinds.split() for version in versions)


def lowers(kinds: str, version: int) -> Callable[[Step], Step]:
    """Registers the step from `version` to the one before. The results must stay as they are."""
    return _step(STEPS_DOWN, kinds, version)


def raises(kinds: str, version: int) -> Callable[[Step], Step]:
    """Registers the step to `version` from the one before. The results must stay as they are."""
    return _step(STEPS_UP, kinds, version)


def _step(table: dict[tuple[str, int], Step], kinds: str, version: int) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        for kind in kinds.split():
            assert (kind, version) not in table, f"two rules step {kind}-{version}"
            table[kind, version] = step
        return step

    return register


def decomposes(kinds: str, *versions: int) -> Callable[[_Formula], _Formula]:
    """Registers a formula for an operator. Those for one operator are tried in this order.

    `versions` are those that the formula can read; the driver first steps to one of them. With
    none, it reads any.
    """

    def register(formula: _Formula) -> _Formula:
        for kind in kinds.split():
            DECOMPOSITIONS[kind].append(Decomposition(formula, versions))
        return formula

    return register


def detours(*features: str) -> Callable[[_Formula], _Formula]:
    """Registers a formula for any operator, at any version, that has a feature to avoid."""

    def register(formula: _Formula) -> _Formula:
        DETOURS.update(dict.fromkeys(features, Decomposition(formula, ())))
        return formula

    return register


@cache
def load_rules() -> None:
    package = importlib.import_module("onnxc.passes.rules")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
