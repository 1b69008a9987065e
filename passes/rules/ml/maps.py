"""The operators that take or give maps, which no operator outside of ai.onnx.ml does."""

from __future__ import annotations

from typing import NoReturn

from onnxc.passes.rewriting import Builder, Decline, Match, decomposes


@decomposes("ai.onnx.ml.CastMap ai.onnx.ml.DictVectorizer")
def no_reader(op: Match, b: Builder) -> NoReturn:
    raise Decline("no other operator reads a map: make it a tensor before the model, and pass that")


@decomposes("ai.onnx.ml.ZipMap")
def no_writer(op: Match, b: Builder) -> NoReturn:
    raise Decline(
        "no other operator makes maps, and a table can stand in only for an output of the model"
    )
