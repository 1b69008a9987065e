"""The source, made ready to give the right results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from onnxc.checking.adapting import set_to_inference
from onnxc.checking.inputs.generating import Generator, Row
from onnxc.checking.inputs.hints import Hint, Hints, hints_for
from onnxc.checking.preparing import add_functions, edit_interface
from onnxc.dialects.catalog import history
from onnxc.dialects.onnx.opsets import OLDEST_TARGET
from onnxc.dialects.onnx.traits import MOVES
from onnxc.driver.compilation import Compilation, lift_module
from onnxc.ir.dtypes import DType
from onnxc.ir.padding import Padding
from onnxc.lifting.definitions import read_definitions
from onnxc.lifting.metadata import copied
from onnxc.lifting.reading import Source
from onnxc.running.engines import Engine, NoKernelError, RunError, Runner, onnxruntime, reference
from onnxc.running.loading import Feed, Inputs, given_feeds, required_inputs
from onnxc.running.models import (
    ModelFile,
    all_nodes,
    name_nodes_apart,
    rounds_at_will,
    source_model,
)
from onnxc.running.padding import new_padding, unpadded
from onnxc.running.rows import samples_of
from onnxc.support.diagnostics import CompileError, OptionError
from onnxc.support.options import Options
from onnxc.target.names import dtype_named

_MAKES_NO_NUMBER = MOVES | {"Constant", "ConstantOfShape"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


@dataclass
class Oracle:
    engine: Engine
    model: ModelFile
    notes: list[str]
    """What stands in for what."""

    @cached_property
    def run(self) -> Runner:
        return self.engine(self.model)

    @cached_property
    def hints(self) -> Hints:
        return hints_for(self.model)

    def rows(self, given: list[Feed] | None, output: ModelProto, options: Options) -> list[Row]:
        """Feeds that the source accepts, with its results."""
        if given:
            for feed in given:
                _require_in_range(feed, options.input_ranges)
                if options.assume_finite and (node := self._first_not_finite(feed)):
                    what = f"{node.op_type} '{node.output[0]}' gives NaN or infinity"
                    raise OptionError(f"--assume-finite is untrue: on the given inputs, {what}")
            return [(feed, self.run(feed)) for feed in given]

        def is_valid(feed: Feed) -> bool:
            return not (options.assume_finite and self._first_not_finite(feed))

        for name, bounds in options.input_ranges.items():
            self.hints.inputs.setdefault(name, Hint()).bounds = bounds
        for name in (*options.input_means, *options.input_stds):
            mean, std = options.input_means.get(name, 0), options.input_stds.get(name, 1)
            hint = self.hints.inputs.setdefault(name, Hint())
            hint.centre, hint.spread = float(np.mean(mean)), float(np.mean(std))
        for name, type in options.input_types.items():
            if dtype_named(
                type
            ).is_integral:  # Whole numbers of a float, and those both types hold.
                hint = self.hints.inputs.setdefault(name, Hint())
                hint.bounds = hint.bounds or dtype_named(type).limits

        def generated(ports: ModelProto) -> list[Row]:
            infos = _inputs_for_both(self.model.proto, ports)
            return Generator(infos, self.hints, self.run, is_valid).rows()

        padding = new_padding(self.model.proto, output)
        if not (padding and padding.inputs):
            return generated(output)
        rows, complaints = list[Row](), list[RunError]()
        for lengths in padding.examples:
            try:
                found = generated(unpadded(output, lengths))
            except NoKernelError:
                raise
            except RunError as error:
                complaints.append(error)
                self.notes.append(f"the source does not run at the lengths {lengths}")
            else:  # One length takes every scenario, and the others one each.
                rows += [found[len(rows) % len(found)]] if rows else found
        if not rows:
            raise complaints[0]
        return rows

    def _first_not_finite(self, feed: Feed) -> NodeProto | None:
        """The first to make NaN or infinity of finite operands. A mask's infinity may spread."""
        arrays = self._run_showing_everything(feed).items()
        special = {
            name
            for name, data in arrays
            if isinstance(data, np.ndarray) and data.dtype.kind == "f"
            if not np.isfinite(data).all()
        }
        nodes = (node for node in self._computing if not special.isdisjoint(node.output))
        return next((node for node in nodes if special.isdisjoint(node.input)), None)

    @property
    def _computing(self) -> list[NodeProto]:
        return [n for n in self.model.proto.graph.node if n.op_type not in _MAKES_NO_NUMBER]

    @cached_property
    def _run_showing_everything(self) -> Runner:
        """But for the weights of layers."""
        names = {name for node in self._computing for name in node.output}
        names.update(*(n.input[: 1 if n.op_type in _LAYERS else None] for n in self._computing))
        shown = (ValueInfoProto(name=name) for name in sorted(names) if name)
        return self.engine(self.model.showing(shown))


def find_oracle(
    source: Source,
    compilation: Compilation | None,
    output: ModelProto,
    inputs: Inputs | None,
    folder: Path,
) -> tuple[Oracle, list[Row]]:
    """The first way to run the source that works, and its results. Or raises RunError."""
    options = compilation.context.options if compilation else Options()
    inputs = options.inputs if inputs is None else inputs
    given = None
    if inputs is not None and compilation:
        ports = unpadded(output) if compilation.module.padding else output
        given = list(samples_of(inputs, ports, compilation.module, vary=True))
    elif inputs is not None:
        is_padded = Padding.of(output) and new_padding(source_model(source), output)
        given = given_feeds(inputs, unpadded(output) if is_padded else output)
    complaints = []
    for oracle in _candidates(source, compilation, folder):
        try:
            oracle.run  # noqa: B018  (Load it.)
        except RunError as error:
            complaints.append(error)
            continue
        try:
            return oracle, oracle.rows(given, output, options)
        except NoKernelError as error:
            complaints.append(error)
    raise complaints[0]


def _candidates(source: Source, compilation: Compilation | None, folder: Path) -> Iterator[Oracle]:
    model, notes = source_model(source), []
    if compilation and any(each.code == "reused-name" for each in compilation.diagnostics):
        model = _repaired(source, compilation) or model  # The edits go by names.
        notes.append("the source reuses names, so this compares with it as repaired")
    del model.graph.value_info[:]  # It may be stale, which onnxruntime would hold against it.
    if compilation:
        edit_interface(model, compilation)
    if compilation and any(each.code == "dequantized" for each in compilation.diagnostics):
        flag = "--dequantize" if compilation.context.options.dequantize else "--keep-float"
        notes.append(f"this compares with the source as {flag} edits it")
        model = _dequantized(model, compilation)
    if any(map(rounds_at_will, all_nodes(model))):
        notes.append("accuracy_level only permits rounding, so the source ran at full accuracy")
    definitions = compilation.context.options.definitions if compilation else ()
    is_whole = add_functions(model, read_definitions(definitions))
    if compilation and compilation.context.options.inference:
        set_to_inference(model)  # Once more, for the definitions.
    if compilation and (batch := compilation.module.batch) and batch.rows:
        notes.append(f"the source ran on {batch.rows} row{'s' * (batch.rows > 1)} at a time")
    file = _stored(model, folder, compilation)
    if is_whole:
        yield Oracle(onnxruntime, file, notes)
    needs_repair = compilation and any(each.kind == "repair" for each in compilation.diagnostics)
    if (
        compilation
        and (needs_repair or not is_whole)
        and (repaired := _repaired(source, compilation))
    ):
        why = "needs repair" if needs_repair else "has definitions of another opset"
        edit_interface(repaired, compilation)
        notes = [*notes, f"the source {why}, so this compares with it as repaired"]
        yield Oracle(onnxruntime, file := _stored(repaired, folder, compilation), notes)
    yield Oracle(
        reference, file, [*notes, "onnxruntime cannot run the source, so ONNX's reference ran it"]
    )


def _stored(model: ModelProto, folder: Path, compilation: Compilation | None) -> ModelFile:
    name_nodes_apart(model)
    batch = compilation.module.batch if compilation else None
    return replace(ModelFile.of(model, folder), batch=batch).determined()


def _repaired(source: Source, compilation: Compilation, **edits: Any) -> ModelProto | None:
    """The source as valid ONNX, at its own opset if it can be."""
    own = max(compilation.module.opsets.get("", 0), OLDEST_TARGET)
    definitions = compilation.context.options.definitions
    for opset in dict.fromkeys((own, max(own, compilation.target.opset))):
        with suppress(CompileError):
            options = Options(opset, definitions=definitions, **edits)
            return Compilation.of(lift_module(source, definitions), options).skeleton.filled()
    return None


def _dequantized(model: ModelProto, compilation: Compilation) -> ModelProto:
    """With that edit alone, and for no consumer. A cut may have taken named nodes away."""
    options = compilation.context.options
    known = {n for op in lift_module(model, options.definitions).graph.walk() for n in op.names}
    kept = [name for name in options.unrounded if name in known or history(name)]
    edited = _repaired(model, compilation, dequantize=options.dequantize, keep_float=kept)
    if edited is None:
        raise RunError("it cannot be taken out of quantization at its own opset")
    return edited


def _inputs_for_both(source: ModelProto, output: ModelProto) -> list[ValueInfoProto]:
    """The output's inputs. Where one changed its type, the one of the two that holds less."""
    theirs = {each.name: DType(each.type.tensor_type.elem_type) for each in source.graph.input}
    infos = [copied(each) for each in required_inputs(output)]
    for info in infos:
        ours, other = DType(info.type.tensor_type.elem_type), theirs.get(info.name)
        if ours and other and (ours.holds(other) or (other.is_integral and ours.is_float)):
            info.type.tensor_type.elem_type = other
    return infos


def _require_in_range(feed: Feed, ranges: Mapping[str, tuple[float, float]]) -> None:
    for name, (low, high) in ranges.items():
        data = np.asarray(feed.get(name, ()))
        if not ((low <= data) & (data <= high)).all():
            raise OptionError(f"the given '{name}' leaves its promised range, {low} to {high}")
