"""Reads Einsum's equation, which gives the shape of its result."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op
from onnxc.ir.parameters import shape_of
from onnxc.ir.shapes import Shapes, broadcast_shapes, shapes
from onnxc.ir.types import Shape

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the back, which is how they broadcast."""
    if not (found := _TERM.fullmatch(term)):
        raise MalformedError(f"'{term}' is not a term of an equation")
    before, ellipsis, after = found.groups()
    hidden = rank - len(before + after) if ellipsis else 0
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and for each axis of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    given = [_labels(term, rank) for term, rank in zip(terms, ranks)]
    if len(terms) != len(ranks) or list(map(len, given)) != list(ranks):
        raise MalformedError(f"'{equation}' does not fit operands of the ranks {list(ranks)}")
    counts = Counter(label for labels in given for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(n for n in counts if n.isalpha() and counts[n] == 1))
    wanted = _labels(right, sum(map(str.isdigit, counts)) + sum(map(str.isalpha, right)))
    if len(set(wanted)) != len(wanted) or not set(wanted) <= set(counts):
        raise MalformedError(f"the result of '{equation}' repeats a label or has a new one")
    return given, wanted


@shapes("Einsum")
def _einsum(op: Op) -> Shapes:
    operands = list(map(shape_of, op.inputs))
    given, wanted = subscripts(op.attr("equation"), list(map(len, operands)))
    lengths: dict[str, list[Shape]] = defaultdict(list)
    for labels, shape in zip(given, operands):
        for label, size in zip(labels, shape):
            lengths[label].append((size,))
    merged = {label: broadcast_shapes(sizes)[0] for label, sizes in lengths.items()}
    return [tuple(merged[label] for label in wanted)]
