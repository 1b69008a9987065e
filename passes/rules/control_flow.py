"""If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxc.ir.dtypes import BOOL, INT64, STRING
from onnxc.ir.graph import Region
from onnxc.ir.inference.control_flow import known_branch
from onnxc.ir.types import TensorType
from onnxc.passes.conversion import (
    Builder,
    Expr,
    Match,
    Revision,
    decomposes,
    keeps_meaning,
    lowers,
    require,
)

keeps_meaning("If Loop", 11, 13, 16, 19, 21, 23, 24, 25)

VERSIONS = (1, 11, 13, 16, 19, 21, 23, 24, 25)


def branches(op: Match) -> tuple[Region, Region]:
    return op.regions["then_branch"], op.regions["else_branch"]


@lowers("If", 11)
def branches_of_one_shape(op: Match, b: Builder) -> Revision:
    """Before, inference takes what it knows of one branch's shapes to hold for the other too."""
    for first, second in zip(*(branch.results for branch in branches(op))):
        require(first.shape is not None and first.type == second.type)
    return op.revised()


@decomposes("If", *VERSIONS)
def the_branch_taken(op: Match, b: Builder) -> list[Expr]:
    branch = known_branch(op.raw)
    require(branch)
    assert branch
    return b.inline(branch, [])


@decomposes("If", *VERSIONS)
def loops_that_run_at_most_once(op: Match, b: Builder) -> list[Expr]:
    """A carried value may change its shape. Each branch overwrites it, if its Loop runs at all."""
    require(all(value.dtype for branch in branches(op) for value in branch.results))
    dtypes = [value.dtype for value in branches(op)[0].results]
    taken = op.inputs[0].scalar().cast(INT64)
    results = [b.constant([""] if dtype is STRING else [0], dtype) for dtype in dtypes]
    types = [TensorType(INT64, ()), TensorType(BOOL, ()), *map(TensorType, dtypes)]
    for branch, trips in zip(branches(op), (taken, 1 - taken)):
        body = b.region(types, _ignoring_the_carried(b, branch))
        results = b.multi("Loop", len(results), trips, True, *results, body=body)
    return results


def _ignoring_the_carried(b: Builder, branch: Region) -> Callable[..., Sequence[Expr]]:
    return lambda _, go_on, *carried: [go_on, *b.inline(branch, [])]


@decomposes("Loop", *VERSIONS)
def with_an_idle_value(op: Match, b: Builder) -> list[Expr]:
    """The first version insists on a carried value."""
    body, idle = op.regions["body"], b.constant([0.0])
    require(len(body.inputs) == 2)

    def iteration(counter: Expr, go_on: Expr, carried: Expr) -> list[Expr]:
        condition, *stacked = b.inline(body, [counter.within(0), go_on])
        return [condition, carried, *stacked]

    region = b.region([*(value.type for value in body.inputs), idle.type], iteration)
    limits = op.optional("M"), op.optional("cond")
    return b.multi("Loop", op.output_count + 1, *limits, idle, body=region)[1:]
