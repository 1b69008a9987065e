"""Judges results that miss the plain tolerance: rounding noise and ties excuse what they reach."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, tee
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto

from onnxc.checking import ties
from onnxc.checking.comparing import (
    NOISE_FACTOR,
    PRECISIONS,
    SMALL_MOVE,
    Tolerance,
    compare,
    differing,
    in_its_rank,
    ordinary,
)
from onnxc.checking.inputs.generating import Row
from onnxc.checking.oracle import Oracle
from onnxc.checking.preparing import RENAMED
from onnxc.checking.rounding_error import RoundingRuns
from onnxc.checking.steps import Steps
from onnxc.dialects.onnx.traits import COMPARISONS
from onnxc.ir.dtypes import DType
from onnxc.reports.checks import OutputError
from onnxc.running.engines import RunError, Runner, Values
from onnxc.running.loading import Feed
from onnxc.running.models import all_nodes
from onnxc.running.rows import keep_their_axes

Show = Callable[[Feed, Values], Values]
"""Runs the output once more, for those of its values that have the names of these."""

_JUMPS = {*COMPARISONS, *ties.CHOOSERS}.union(
    "Binarizer Ceil Floor Hardmax Mod NonZero Shrink Sign ThresholdedRelu Unique".split()
)
_QUANTIZED_MOVE = 0.1
_MOST_ERROR, _MOST_QUANTIZED_ERROR = 0.1, 0.2
"""The relative error past which noise is no excuse."""
_LEAST_CASCADE = 0.05
"""The relative error that most of the source's own runs must show, for a cascade to count."""
_POOLED_SAMPLES = 4
"""Once flips have been measured on so many samples, that speaks for the others too."""
_TIED_SHARE, _TIED_PAIR = 0.2, 2
"""Of an output's elements, so many may each fall on the other side of a tie."""
_MORE_NUDGES = (8,) * 24
"""One run takes a given tie the other way about one time in three."""
_TIE_OF_RANGE, _TIE_OF_SIZE = 1e-4, 1e-5


class Judge:
    def __init__(
        self, oracle: Oracle, tolerance: Tolerance, precision: str, show: Show | None = None
    ) -> None:
        self.oracle, self.tolerance, self.precision, self.show = oracle, tolerance, precision, show
        self.noise, self.choosers = (
            RoundingRuns(oracle, precision),
            ties.choosers(oracle.model.proto),
        )
        names = (name for node in self.choosers.values() for name in (*node.input, *node.output))
        if not keep_their_axes(names, oracle.model.batch):
            self.choosers = {}
        self.slack: dict[str, float] = {}
        """For each output that needed the source's noise, the most that it was allowed."""
        self.cascades: dict[str, float] = {}
        """For each output that only a cascade of flips excused, the source's own relative error."""
        self.tied: dict[str, None] = {}
        """The values that fell on the other side of a tie."""
        self.roundings = self.noise.roundings
        self._moves: dict[str, list[list[OutputError]]] = defaultdict(list)
        """For each output that flips reach, the source's own errors on each measured sample."""
        self._drifts: dict[str, float] = defaultdict(float)
        """And the most that it drifted on any. A true bias shows on the first sample already."""
        self._has_jumps = any(map(_can_jump, all_nodes(oracle.model.proto)))

    def table(self, rows: list[Row], found: list[Values]) -> list[list[OutputError]]:
        """What flips do to the source on the later samples speaks for the earlier ones too."""
        table = [self.errors(row, got) for row, got in zip(rows, found)]
        return [
            self._as_usual(errors, got, want) or errors
            for errors, (_, want), got in zip(table, rows, found)
        ]

    def _as_usual(
        self, errors: Collection[OutputError], got: Values, want: Values
    ) -> list[OutputError] | None:
        if all(each.within or self._is_usual(each, got, want[each.name]) for each in errors):
            return [
                each if each.within else replace(each, within=True, detail="") for each in errors
            ]
        return None

    def errors(self, row: Row, got: Values) -> list[OutputError]:
        feed, want = row
        errors = {name: self._compare(name, got, right) for name, right in want.items()}
        if all(each.within for each in errors.values()) or self.tolerance[1] is not None:
            return list(errors.values())
        if usual := self._as_usual(errors.values(), got, want):
            return usual
        free = self.noise.results(feed)
        for name in filter(self.roundings.reach, want):
            moves = [compare(name, each[name], want[name], self.tolerance) for each in free]
            self._moves[name].append(moves)
            if steps := self._steps(name, got, want[name]):
                drift = steps.own_drift([each[name] for each in free])
                self._drifts[name] = max(drift, self._drifts[name])
        right, others = want, free
        with suppress(RunError):
            right, others = self._with_held_choices(feed, got) if self.choosers else (want, free)
        jumping = [name for name in want if self._has_jumps or self.roundings.reach(name)]
        further = tee(self.noise.with_nudged_inputs(feed, _MORE_NUDGES * bool(jumping)), len(want))
        for name, more in zip(want, further):
            if not errors[name].within:
                noise = [each[name] for each in others]
                errors[name] = self._with_noise(name, got, right[name], noise)
            if not errors[name].within and self.roundings.reach(name):
                errors[name] = self._with_cascades(errors[name], got, right[name], noise)
            if not errors[name].within and name in jumping:  # Last, since it takes many more runs.
                runs = [each[name] for each in free], (each[name] for each in more)
                if tied := self._with_ties(name, got, right[name], noise, *runs):
                    errors[name] = self._in_steps(tied, got, right[name])
        return list(errors.values())

    def _is_usual(self, error: OutputError, got: Values, right: Any) -> bool:
        """Whether flips have moved the source's own output as far, on other samples."""
        samples, steps = self._moves[error.name], self._steps(error.name, got, right)
        if len(samples) < _POOLED_SAMPLES or (steps and steps.bias(self._drifts[error.name])):
            return False
        own = [each for moves in samples for each in moves if each.relative_error < 1]
        return any(error.relative_error <= each.relative_error for each in own) and any(
            error.largest_error <= each.largest_error < math.inf for each in own
        )

    def _small(self, name: str) -> float:
        return _QUANTIZED_MOVE if self.roundings.reach(name) else SMALL_MOVE

    def _most_error(self, name: str) -> float:
        """Only a sum that cancels may be all noise, and only at its own precision."""
        if self.roundings.reach(name):
            return _MOST_QUANTIZED_ERROR
        return _MOST_ERROR if self._has_jumps or PRECISIONS[self.precision] else math.inf

    def _compare(self, name: str, got: Values, right: Any, noise: Any = ()) -> OutputError:
        """A quantized output may have a few flips more than the tolerance allows, but no bias."""
        standard = self.tolerance, self.precision
        error = compare(name, got.get(name), right, *standard)
        if error.within or self.tolerance[1] is not None:
            return self._in_steps(error, got, right)
        if (steps := self._steps(name, got, right)) is None:
            if not noise:
                return error
            return compare(name, got.get(name), right, *standard, noise, self._small(name))
        rest = compare(name, steps.unflipped(), right, *standard, noise, self._small(name))
        bias = None if PRECISIONS[self.precision] else steps.bias(self._drifts[name])
        is_right = rest.within and not bias
        detail = "" if is_right else "; ".join(filter(None, (error.detail, bias)))
        return steps.shown_in(replace(error, within=is_right, detail=detail, slack=rest.slack))

    def _steps(self, name: str, got: Values, right: Any) -> Steps | None:
        if not self.roundings.reach(name):  # Levels that were only read cannot flip.
            return None
        return Steps.between(got.get(name), right, self.roundings.step(name, right))

    def _in_steps(self, error: OutputError, got: Values, right: Any) -> OutputError:
        steps = self._steps(error.name, got, right)
        return steps.shown_in(error) if steps else error

    def _with_noise(self, name: str, got: Values, right: Any, noise: list[Any]) -> OutputError:
        plain = self._compare(name, got, right)
        if plain.within or plain.relative_error > self._most_error(name):
            return plain
        error = self._compare(name, got, right, noise)
        self.slack[name] = max(error.slack, self.slack.get(name, 0))
        return error

    def _with_cascades(
        self, error: OutputError, got: Values, right: Any, noise: list[Any]
    ) -> OutputError:
        """In a deep model one flip sets off others, which reach other elements in every run."""
        runs = [compare(error.name, each, right, self.tolerance).relative_error for each in noise]
        usual, steps = float(np.median(runs or 0)), self._steps(error.name, got, right)
        is_biased = steps and steps.bias(self._drifts[error.name])
        is_alike = error.largest_error < math.inf and error.relative_error <= 2 * usual
        if not (is_alike and _LEAST_CASCADE < usual < 1) or is_biased:
            return error
        self.cascades[error.name] = max(usual, self.cascades.get(error.name, 0))
        return replace(error, within=True, detail="")

    def _with_ties(
        self,
        name: str,
        got: Values,
        right: Any,
        noise: list[Any],
        runs: list[Any],
        more: Iterable[Any],
    ) -> OutputError | None:
        """It passes as one of the source's other runs, or with a few elements from those."""
        errors = chain(
            (self._compare(name, got, each) for each in runs),
            (
                self._with_noise(name, got, each, noise)
                for each in self._mixed(got.get(name), right, chain(runs, more))
            ),
        )
        if found := next((each for each in errors if each.within), None):
            self.tied[name] = None
        return found

    def _mixed(self, got: Any, right: Any, runs: Iterable[Any]) -> Iterable[Any]:
        """The right result, with ever more of the elements in which a run agrees with `got`."""
        if not isinstance(right, np.ndarray | np.generic) or np.shape(got) != right.shape:
            return
        differs = partial(
            differing, np.asarray(got), tolerance=self.tolerance, precision=self.precision
        )
        wrong = differs(np.asarray(right))
        if wrong.sum() > max(_TIED_SHARE * right.size, _TIED_PAIR):
            return
        for run in (np.asarray(each) for each in runs if np.shape(each) == right.shape):
            if (taken := wrong & ~differs(run)).any():
                right, wrong = np.where(taken, run, right), wrong & ~taken
                yield right

    # Operators that choose by score.

    @cached_property
    def _held(self) -> RoundingRuns:
        model = ties.with_choices_as_inputs(self.oracle.model)
        return RoundingRuns(Oracle(self.oracle.engine, model, []), self.precision)

    @cached_property
    def _run_showing_choices(self) -> Runner:
        shown = (ValueInfoProto(name=name) for name in self.choosers)
        return self.oracle.engine(self.oracle.model.showing(shown))

    def _with_held_choices(self, feed: Feed, got: Values) -> tuple[Values, list[Values]]:
        """The source's results with the output's choices, if ties allow those, and their noise.

        The choices stay as they are while that is measured, so that a tie adds nothing to it.
        """
        values = self._run_showing_choices(feed)
        own = {name: values[name] for name in self.choosers}
        with suppress(RunError):
            theirs = own | self._choices_of_the_output(feed, got, own)
            if moved := [name for name in own if not np.array_equal(own[name], theirs[name])]:
                right, others = self._run_held(feed, theirs)
                margin = cache(lambda name: self._margin(name, right, others))
                with np.errstate(all="ignore"):
                    are_ties = all(
                        ties.is_tie(node, theirs[name], right, margin, self._coarse_tie)
                        for name, node in self.choosers.items()
                    )
                if are_ties:
                    self.tied |= dict.fromkeys(name.removesuffix(RENAMED) for name in moved)
                    return right, others
        return self._run_held(feed, own)

    def _choices_of_the_output(self, feed: Feed, got: Values, own: Values) -> Values:
        names = {name.removesuffix(RENAMED): name for name in own}
        hidden = {name: own[names[name]] for name in names if name not in got}
        found = (self.show(feed, hidden) if hidden and self.show else {}) | got
        return {
            ours: in_its_rank(np.asarray(found[name]), own[ours])
            for name, ours in names.items()
            if found.get(name) is not None and np.asarray(found[name]).dtype.kind in "iuf"
        }

    def _run_held(self, feed: Feed, choices: Values) -> tuple[Values, list[Values]]:
        feed = feed | ties.as_inputs(choices)
        return self._held.oracle.run(feed), self._held.results(feed)

    @property
    def _coarse_tie(self) -> float:
        """One score is nearer to its true value than a whole output must be."""
        return PRECISIONS[self.precision] / 3

    def _margin(self, name: str, right: Values, runs: list[Values]) -> float:
        """It goes by the range of the scores, since an offset that they share ranks nothing."""
        scores, others = right[name], [each[name] for each in runs]
        plain = ordinary(scores) if ordinary(scores).any() else np.isfinite(scores)
        if scores.dtype.kind != "f" or not plain.any():
            return 0.0
        usual = scores[plain].astype(np.float64)
        moves = (np.abs(each[plain] - usual) for each in others if each.shape == scores.shape)
        noise = max((np.nan_to_num(each).max() for each in moves), default=0)
        width, last_bits = np.ptp(usual), max(4 * float(np.finfo(scores.dtype).eps), _TIE_OF_SIZE)
        return float(
            max(_TIE_OF_RANGE, self._coarse_tie) * width
            + min(NOISE_FACTOR * noise, self._small(name) * width)
            + last_bits * np.abs(usual).max()
        )


def _can_jump(node: NodeProto) -> bool:
    """Whether the last bit of an operand may move its result by much more."""
    if node.op_type == "Cast":
        return any(each.name == "to" and not DType(each.i).is_float for each in node.attribute)
    return node.op_type in _JUMPS
