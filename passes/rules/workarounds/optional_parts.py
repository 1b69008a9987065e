"""Ways round attributes and outputs that a consumer does not know, or insists on."""

from __future__ import annotations

from onnxc.passes.rewriting import Builder, Expr, Match, require, works_around
from onnxc.target.presence import Absent, Required


@works_around("absent", "required")
def as_the_consumer_spells_it(op: Match, b: Builder) -> list[Expr | None]:
    """An attribute at its default may be left out or spelled out, and an unread output too."""
    schema, count = op.raw.schema, op.output_count
    assert schema
    require(not op.regions)
    while count > 1 and not op.wants(count - 1):
        count -= 1
    attrs, outputs = dict(op.raw.attrs), [each.name for each in schema.outputs]
    for each in (broken.constraint for broken in op.target.broken(op.raw)):
        if isinstance(each, Absent) and each.part in attrs:
            require(attrs.pop(each.part) == schema.defaults[each.part])
        elif isinstance(each, Absent):
            require(each.part in outputs[count:])
        elif isinstance(each, Required) and each.part in outputs:
            count = max(count, outputs.index(each.part) + 1)
        elif isinstance(each, Required):
            attrs[each.part] = schema.defaults.get(each.part)
            require(attrs[each.part] is not None)
    results: list[Expr | None] = [*b.multi(schema, count, *op.operands, **attrs)]
    return (results + [None] * op.output_count)[: op.output_count]
