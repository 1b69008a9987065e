"""Cast and CastLike."""

from __future__ import annotations

from onnxc.passes.conversion import Builder, Expr, Match, decomposes, keeps_meaning

keeps_meaning("Cast", 9, 13, 19, 21, 23, 24, 25, 28)
keeps_meaning("CastLike", 19, 21, 23, 24, 25)


@decomposes("CastLike", 15, 19, 21, 23, 24, 25)
def cast_to_the_known_type(op: Match, b: Builder) -> Expr:
    x, like = op.inputs
    return x.cast(like.dtype)
