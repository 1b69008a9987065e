"""The ways in which an operator can be illegal at a target."""

from __future__ import annotations

from dataclasses import dataclass

from onnxc.target.constraints import Constraint


@dataclass(frozen=True)
class Violation:
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Missing(Violation):
    """The target lacks the operator."""


@dataclass(frozen=True)
class OtherVersion(Violation):
    """The target has another version of it."""


@dataclass(frozen=True)
class WrongType(Violation):
    """The target does not take the type of one of its operands or results."""


@dataclass(frozen=True)
class WrongForm(Violation):
    """It fits its schema, and would be rejected all the same."""


@dataclass(frozen=True)
class Broken(Violation):
    """It breaks a constraint."""

    constraint: Constraint
