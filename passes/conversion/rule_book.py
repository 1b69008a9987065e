"""All the rules of conversion, as one set."""

from __future__ import annotations

from onnxc.passes import rules
from onnxc.passes.conversion import general
from onnxc.passes.rewriting.rule_set import RuleSet

CONVERSIONS = RuleSet.of(general, rules)
