"""Every change to a graph's structure goes through here, and keeps the lists of uses true."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onnxc.ir.graph import Op, Region, Value
from onnxc.ir.schemas import Trait


class Replacement(NamedTuple):
    """Detached operators, and the values that stand for the outputs of the one they replace."""

    ops: list[Op]
    values: Sequence[Value | None]


def attach(op: Op) -> None:
    """Records the definitions and uses of an operator, and of all that is nested in it."""
    for each in op.walk() if op.regions else (op,):
        for value in each.inputs:
            if value is not None:
                value.uses[each] = None
        for value in each.outputs:
            if value is not None:
                value.op = each


def detach(op: Op) -> None:
    for each in op.walk() if op.regions else (op,):
        for value in each.inputs:
            if value is not None:
                value.uses.pop(each, None)


def set_inputs(op: Op, inputs: Sequence[Value | None]) -> None:
    for value in op.operands:
        value.uses.pop(op, None)
    op.inputs = list(inputs)
    for value in op.operands:
        value.uses[op] = None


def replace_operand(users: Iterable[Op], old: Value, new: Value) -> None:
    for user in list(users):
        set_inputs(user, [new if each is old else each for each in user.inputs])


def redirect(old: Value, new: Value) -> None:
    """Makes every user of `old` use `new`, which takes over the name if it has none."""
    for user in old.uses:
        user.inputs = [new if value is old else value for value in user.inputs]
    new.uses.update(old.uses)
    old.uses = {}
    if old.extent and not new.extent and new.shape == old.shape:
        new.extent = old.extent
    if not new.name and new.type.key == old.type.key:
        new.name, new.declared = old.name, old.declared


def rewrite(region: Region, visit: Callable[[Op], Replacement | None], again: bool = False) -> None:
    """Visits the region's own operators in order, and splices in each replacement.

    With `again`, the operators of a replacement are visited in their turn.
    """
    ops: list[Op] = []
    pending = region.ops[::-1]
    while pending:
        op = pending.pop()
        replacement = visit(op)
        if replacement is None:
            ops.append(op)
            continue
        detach(op)
        for each in replacement.ops:
            attach(each)
        if again:
            pending += reversed(replacement.ops)
        else:
            ops += replacement.ops
        for old, new in zip(op.outputs, replacement.values):
            if old is not None and new is not None and new is not old:
                redirect(old, new)
    region.ops = ops


def rewrite_throughout(region: Region, visit: Callable[[Op], Replacement | None]) -> None:
    """The same at any depth. An operator's regions come before the operator itself."""

    def nested(op: Op) -> Replacement | None:
        for inner in op.regions.values():
            rewrite(inner, nested)
        return visit(op)

    rewrite(region, nested)


def extend(region: Region, before: list[Op], after: list[Op], results: Sequence[Value]) -> None:
    """Adds operators at the region's two ends, and sets its results."""
    for op in before + after:
        attach(op)
    region.ops = before + region.ops + after
    set_inputs(region.exit, results)


def remove_dead_code(region: Region) -> None:
    live: list[Op] = []
    for op in reversed(region.ops):
        if any(value is not None and value.uses for value in op.outputs):
            live.append(op)
            for inner in op.regions.values():
                remove_dead_code(inner)
        else:
            detach(op)
    region.ops = live[::-1]


def drop_unused_outputs(op: Op) -> None:
    """Leaves out the optional outputs that nobody reads."""
    if op.schema is None or op.has(Trait.COUNTS_OUTPUTS):
        return
    for index, value in enumerate(op.outputs):
        if value and not value.uses and op.schema.output(index).optional:
            op.outputs[index] = None
    while op.outputs[-1] is None:
        op.outputs.pop()


def free_values(ops: Iterable[Op]) -> list[Value]:
    """What the operators and their regions read, and do not define. Constants are among it."""
    nested = [each for op in ops for each in op.walk()]
    own = {value for op in nested for value in op.results}
    own.update(value for op in nested for each in op.regions.values() for value in each.inputs)
    return list(dict.fromkeys(v for op in nested for v in op.operands if v not in own))


def sources(values: Iterable[Value], given: Iterable[Value] = ()) -> set[Value]:
    """The inputs that they are computed from, other than by way of those that are `given`."""
    seen, pending, found = set(given), list(values), set[Value]()
    while pending:
        if (value := pending.pop()) not in seen and value.const is None:
            seen.add(value)
            if value.op:
                pending += free_values([value.op])
            else:
                found.add(value)
    return found


def end_at(region: Region, results: Sequence[Value]) -> None:
    """Makes these the region's results, and drops all that they do not depend on."""
    set_inputs(region.exit, results)
    remove_dead_code(region)


def extract(
    ops: Sequence[Op], results: Sequence[Value], substitutes: Mapping[Value, Value]
) -> Region:
    """A copy that shares no value with the original. Its values are yet to be named and inferred.

    Each free value needs a substitute. Those that are no constants become the copy's inputs.
    """
    copies = dict(substitutes)

    def copied(values: Iterable[Value | None]) -> list[Any]:
        return [value and copies.setdefault(value, Value()) for value in values]

    def copied_op(op: Op) -> Op:
        copy = op.like(copied(op.inputs), copied(op.outputs))
        copy.regions = {
            name: Region(name, copied(r.inputs), list(map(copied_op, r.ops)), copied(r.results))
            for name, r in op.regions.items()
        }
        attach(copy)
        return copy

    inputs = [value for value in substitutes.values() if not value.is_literal]
    region = Region("", inputs, list(map(copied_op, ops)), [])
    end_at(region, copied(results))
    return region
