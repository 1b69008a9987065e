"""The few lines with which the command ends."""

from __future__ import annotations

from collections import Counter

from onnxc.diagnostics import plain
from onnxc.report import Report

_NAMED = 6
_VERBS = {
    "decompose": "rewrote",
    "widen": "retyped",
    "narrow": "narrowed",
    "fold": "folded",
    "inline": "inlined",
    "freeze": "froze",
    "step": "converted",
    "simplify": "simplified",
}


def summary_lines(report: Report) -> list[str]:
    assert report.source and report.output
    before, after = (sum(side.operators.values()) for side in (report.source, report.output))
    lines = [
        f"wrote {report.output.path}: opset {report.source.opset} to {report.output.opset}, "
        f"IR version {report.output.ir_version}, {before} to {after} operators"
    ]
    for code, verb in _VERBS.items():
        counts: Counter[str] = Counter()
        for each in report.diagnostics:
            if each.kind == "rewrite" and each.code == code:
                counts[each.operator.partition("-")[0]] += len(each.nodes)
        if counts:
            named = [f"{count} {kind}" for kind, count in counts.most_common(_NAMED)]
            others = counts.total() - sum(count for _, count in counts.most_common(_NAMED))
            lines.append(f"  {verb} {', '.join(named)}{f' and {others} more' * bool(others)}")
    kinds = Counter(each.kind for each in report.diagnostics if each.severity == "warning")
    if kinds:
        counted = (f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())
        lines.append(f"  with {', '.join(counted)}, listed above")
    return list(map(plain, lines))


def dry_run_lines(report: Report) -> list[str]:
    lines = [str(each) for each in report.diagnostics if each.kind == "rewrite"]
    lowest = report.lowest_opset
    reach = f"the lowest opset that it reaches is {lowest}" if lowest else "it reaches no opset"
    return [*lines, f"dry run, nothing written; {reach}"]
