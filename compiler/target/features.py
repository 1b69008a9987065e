"""Ways of using an operator that a consumer may get wrong, by the names that target files use.

Each is undone by some rule, which asks `Match.avoids` or the predicate here.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxc.ir.graph import Op
from onnxc.ir.inference.bounds import bounds_of

INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")


def negative_indices(op: Op) -> bool:
    indices = op.input("indices") if op.kind in INDEXING else None
    return indices is not None and (bounds_of(indices) or (-1,))[0] < 0


FEATURES: dict[str, Callable[[Op], bool]] = {"negative-indices": negative_indices}
