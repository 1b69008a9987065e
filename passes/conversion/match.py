"""An operator as a rule sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxc.diagnostics import Kind
from onnxc.ir.builder import Builder
from onnxc.ir.dtypes import DType
from onnxc.ir.errors import Decline
from onnxc.ir.expr import Expr, Operand
from onnxc.ir.graph import Op, Region
from onnxc.target import Target


class Revision(NamedTuple):
    """The inputs and attributes that an operator has at the neighbouring version."""

    inputs: Sequence[Operand | None] | None
    attrs: dict[str, Any]


@dataclass
class Attempt:
    """One try at one source operator. Its notes reach the user only if it succeeds."""

    target: Target
    source: Op
    exact: bool
    notes: list[tuple[Kind, str, str]] = field(default_factory=list)
    met_inexact_rule: bool = False


class Match:
    __slots__ = ("_attempt", "b", "raw")

    def __init__(self, op: Op, b: Builder, attempt: Attempt) -> None:
        self.raw, self.b, self._attempt = op, b, attempt

    @property
    def kind(self) -> str:
        return self.raw.kind

    @property
    def target(self) -> Target:
        return self._attempt.target

    @property
    def source(self) -> Op:
        """The operator of the graph on whose behalf this one is being rewritten."""
        return self._attempt.source

    @property
    def inputs(self) -> list[Expr]:
        """The inputs that the schema requires, variadic ones included."""
        return [Expr(self.b, v) for formal, v in self.raw.typed_inputs() if not formal.optional]

    @property
    def operands(self) -> list[Expr | None]:
        """Every input by its position, with None for one that is left out."""
        return [value and Expr(self.b, value) for value in self.raw.inputs]

    def optional(self, name: str) -> Expr | None:
        """An input by its name in the schema. None if it is left out, or this version lacks it."""
        value = self.raw.input(name)
        return value and Expr(self.b, value)

    @property
    def attrs(self) -> dict[str, Any]:
        """Every attribute of this version: as given, or its default, or None."""
        assert self.raw.schema
        return self.raw.schema.defaults | self.raw.attrs

    @property
    def regions(self) -> dict[str, Region]:
        return self.raw.regions

    @property
    def dtype(self) -> DType:
        """The element type of the first input."""
        return self.inputs[0].dtype

    @property
    def result(self) -> Expr:
        """The first output, for what inference knows of it. It is no operand for the rule."""
        return Expr(self.b, self.raw.results[0])

    @property
    def output_count(self) -> int:
        return len(self.raw.outputs)

    def wants(self, index: int) -> bool:
        """Whether an optional output is needed."""
        return index < len(self.raw.outputs) and self.raw.outputs[index] is not None

    def position(self, name: str) -> int:
        assert self.raw.schema
        return self.raw.schema.positions[name]

    def excused(self, feature: str, *inputs: Operand) -> Expr:
        """The operator again, with the promise that the rule mends what `feature` spoils."""
        origin = self.b.origin
        self.b.origin = origin._replace(excused=(*origin.excused, feature))
        try:
            return self.again(*(inputs or self.operands))
        finally:
            self.b.origin = origin

    def again(self, *inputs: Operand | None, **attrs: Any) -> Expr:
        """The same operator at the same version on other inputs, with some attributes changed."""
        return self.again_multi(1, *inputs, **attrs)[0]

    def again_multi(self, outputs: int, /, *inputs: Operand | None, **attrs: Any) -> list[Expr]:
        assert self.raw.schema
        return self.b.multi(self.raw.schema, outputs, *inputs, **(self.raw.attrs | attrs))

    def revised(self, inputs: Sequence[Operand | None] | None = None, **attrs: Any) -> Revision:
        """A step's answer: new inputs if any, and attributes to set, or with None drop."""
        return Revision(inputs, attrs)

    def assume(self, code: str, assumption: str) -> None:
        """The rule holds only under this assumption. It is used only where no exact rule is."""
        self._inexact("assumption", code, f"{{node}} assumes that {assumption}")

    def approximate(self, code: str, error: str) -> None:
        """The rule is off by more than rounding. It is used only where no exact rule is."""
        self._inexact("approximation", code, f"approximated {{node}}: {error}")

    def note(self, kind: Kind, code: str, message: str) -> None:
        """Reports an assumption that the user asked for."""
        self._attempt.notes.append((kind, code, message))

    def _inexact(self, kind: Kind, code: str, message: str) -> None:
        if self._attempt.exact:
            self._attempt.met_inexact_rule = True
            raise Decline
        self.note(kind, code, message)
