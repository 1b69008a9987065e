"""ReverseSequence."""

from __future__ import annotations

from onnxc.passes.rewriting import Builder, Expr, Match, decomposes, keeps_meaning

REVIEWED = keeps_meaning("ReverseSequence", 28)


@decomposes("ReverseSequence", 10, 28)
def by_gathering_steps(op: Match, b: Builder) -> Expr:
    (x, lengths), time, batch = op.inputs, op.attrs["time_axis"], op.attrs["batch_axis"]
    steps, lengths = b.iota(x.dim(time)).along(time, 2), lengths.along(batch, 2)
    coordinates = {
        time: b.Where(steps < lengths, lengths - 1 - steps, steps),
        batch: b.iota(x.dim(batch)).along(batch, 2),
    }
    rows = x.reshape(x.dim(0) * x.dim(1), *x.dims[2:])
    return rows.take(coordinates[0] * x.dim(1) + coordinates[1])
