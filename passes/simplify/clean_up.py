"""clean-up: folds, merges and simplifies what rules made, and drops dead code.

An operator of the source is left as it is, unless it is dead, or shapes are being folded.
"""

from __future__ import annotations

from onnxc.passes.rewriting.context import Context
from onnxc.passes.rewriting.greedy import apply_greedily
from onnxc.passes.rewriting.rule_set import RuleSet
from onnxc.passes.simplify import identities

IDENTITIES = RuleSet.of(identities)


def clean_up(context: Context) -> None:
    apply_greedily(context, IDENTITIES, lambda op: op.is_from_rule or context.fixes_shapes)
