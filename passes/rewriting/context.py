"""What every pass is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from onnxc.ir.dtypes import Array
from onnxc.ir.graph import Module, Op, Value
from onnxc.ir.ranges import Range
from onnxc.passes.rewriting.estimates import Estimate
from onnxc.passes.rewriting.exactness import Exactness
from onnxc.passes.rewriting.proving import Prover
from onnxc.passes.rewriting.rule_set import RuleSet
from onnxc.passes.rewriting.trace import Trace
from onnxc.reports.quantization import Quantization
from onnxc.support.diagnostics import Kind, Log
from onnxc.support.options import Options
from onnxc.support.progress import Progress, silent
from onnxc.target.choosing import fixes_shapes, preferred_part
from onnxc.target.legality import Target

Run: TypeAlias = Callable[[int, Mapping[str, Array]], list[Array]]
"""The results of a graph, given the number of a sample and any further inputs."""


class Samples(Protocol):
    """The inputs that the user gave with `--inputs`. They are read one at a time."""

    def count(self, module: Module) -> int: ...

    def arrays(self, module: Module) -> Mapping[Value, Sequence[Array]]:
        """For each of the module's inputs that is a tensor of numbers."""

    def ranges(self, module: Module) -> Mapping[Value, Range]:
        """What they promise of the module's inputs."""

    def floats(
        self,
        module: Module,
        target: Target,
        wanted: Collection[Value] | None = None,
        chosen: Sequence[int] | None = None,
    ) -> Iterator[tuple[Value, Array]]:
        """Runs a legal module on the `chosen` samples, and streams floats as they are computed.

        By default those are all of its main graph. The `wanted` ones may be inside an If or a Loop.
        """

    def running(
        self, module: Module, target: Target, extra: Sequence[Value], like: Sequence[Value]
    ) -> AbstractContextManager[Run]:
        """Loads a legal module, which has these inputs besides those of the samples.

        Its results are padded as the values that they are `like`, and are given without that.
        """


class RuleRegistry(NamedTuple):
    """Every rule that a run may apply, by the pass that applies it."""

    conversions: RuleSet
    """The greedy driver takes its version steps from these too."""
    clean_up: RuleSet
    simplify: RuleSet
    layers: RuleSet
    """The part of `simplify` that folds into a layer."""
    float16: RuleSet
    widening: RuleSet
    absorbing: RuleSet
    fusing: RuleSet
    padding: RuleSet


@dataclass(eq=False)
class Context:
    module: Module
    options: Options
    target: Target
    registry: RuleRegistry
    watched: str | None = None
    """The source node whose fate is to be explained."""
    samples: Samples | None = None
    exactness: Exactness = field(default_factory=Exactness)
    """A driver finds it before it starts, and keeps it true."""
    source_estimate: Estimate | None = None
    """What the model cost just before its conversion."""
    source_share: float | None = None
    """Of a quantized source's work, the share in integers."""
    quantization: Quantization | None = None
    """What `--quantize` did."""
    explanation: list[str] = field(default_factory=list)
    progress: Progress = silent

    @property
    def log(self) -> Log:
        return self.module.log

    @cached_property
    def preferred(self) -> Target:
        """The part of the target in which rules try to stay."""
        return preferred_part(self.target)

    @cached_property
    def fixes_shapes(self) -> bool:
        """Then shape arithmetic is folded, and an If on a known condition is inlined."""
        return fixes_shapes(self.options, self.target.consumers)

    @cached_property
    def prover(self) -> Prover:
        return Prover(self.module)

    @cached_property
    def sample_prover(self) -> Prover:
        """It takes the inputs to be like the samples. It is the last resort before a refusal."""
        samples = self.samples
        return self.prover.supposing(samples.ranges(self.module)) if samples else self.prover

    def proves(
        self, holds: Callable[[Prover], bool], note: Callable[[Kind, str, str], None]
    ) -> bool:
        """Where that takes the samples, it says so by `note`."""
        if holds(self.prover):
            return True
        if is_promised := self.samples is not None and holds(self.sample_prover):
            message = "{node} relies on inputs like the samples: finite, and of about their size"
            note("advice", "like-the-samples", message)
        return is_promised

    def is_watching(self, op: Op) -> bool:
        return self.watched is not None and self.watched in (op.origin.name, op.origin.first_output)

    def record(self, op: Op, trace: Trace) -> None:
        """A driver has finished with an operator."""
        if self.is_watching(op):
            self.explanation += trace.root.lines()
