"""One-node models for every version of every operator, with their right results.

They are ONNX's own operator tests, stepped to each version by onnxc, and then varied: in their
element types, and with the special values that kernels tend to get wrong.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxc
from onnxc.dialects.catalog import history, schema_at
from onnxc.dialects.onnx import traits
from onnxc.dialects.onnx.opsets import OLDEST_TARGET
from onnxc.ir.dtypes import BOOL, FLOAT, STRING, Array, DType
from onnxc.ir.graph import Op
from onnxc.ir.schemas import TENSOR_DTYPES, Schema
from onnxc.target.features import VECTOR_LANES, ragged_channels

NUMPY_DTYPES = [each for each in DType if 0 < each < DType.COMPLEX64]
_EXACT = (
    traits.MOVES | traits.ORDER_BASED | {"Add", "Cast", "CumSum", "Div", "Mod", "Mul", "Neg", "Sub"}
)


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    schema: Schema
    node: onnx.NodeProto
    data: dict[str, Array]
    constants: frozenset[str]
    output_dtypes: tuple[DType, ...]
    want: list[Array] | None = None
    """None leaves the right result to today's onnxruntime."""

    @property
    def feed(self) -> dict[str, Array]:
        return {name: array for name, array in self.data.items() if name not in self.constants}

    def model(self, newest_opset: int = 0) -> onnx.ModelProto:
        """At this version's newest opset, where a function body is least likely to fit."""
        opset = max(self.schema.version, OLDEST_TARGET)
        while opset < newest_opset and schema_at(self.schema.kind, opset + 1) is self.schema:
            opset += 1
        ir_version = max(row[1] for row in helper.VERSION_TABLE if row[2] <= opset)
        inputs = [
            helper.make_tensor_value_info(name, DType.of(array.dtype), array.shape)
            for name, array in (self.data if ir_version < 4 else self.feed).items()
        ]
        names = filter(None, self.node.output)
        outputs = [
            helper.make_tensor_value_info(*pair, None) for pair in zip(names, self.output_dtypes)
        ]
        weights = [
            numpy_helper.from_array(self.data[name], name) for name in sorted(self.constants)
        ]
        graph = helper.make_graph([self.node], "sample", inputs, outputs, weights)
        imports = [helper.make_opsetid("", opset)]
        return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)

    def op(self) -> Op:
        module = onnxc.lift(self.model())
        onnxc.run_pass(module, "type-inference")
        return module.graph.ops[0]

    def dtype(self, variable: str) -> DType | None:
        return next((DType.of(self.data[name].dtype) for name in self.bound(variable)), None)

    def bound(self, variable: str) -> list[str]:
        inputs = enumerate(self.node.input)
        return [name for n, name in inputs if name and self.schema.input(n).variable == variable]


@cache
def operator_tests() -> list[tuple[str, onnx.ModelProto, dict[str, Array], list[Array]]]:
    """ONNX's tests of one operator on plain arrays: name, model, inputs and outputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        np.random.seed(0)
        tests = {test.name: test for test in collect_testcases(None)}
    found = []
    for name, test in sorted(tests.items()):
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        arrays = [_array(each) for each in (*inputs, *outputs)]
        is_plain = len(graph.node) == 1 and not graph.node[0].domain and "expanded" not in name
        if is_plain and all(each is not None for each in arrays):
            data = dict(zip((each.name for each in graph.input), arrays))
            found.append((name, test.model, data, arrays[len(inputs) :]))
    return found


def frozen(
    source: onnx.ModelProto, data: dict[str, Array], keep: Callable[[int, Array], bool]
) -> onnx.ModelProto:
    """A copy in which only the chosen inputs remain, and the others are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    for number, each in enumerate(source.graph.input):
        if not keep(number, data[each.name]):
            model.graph.initializer.append(numpy_helper.from_array(data[each.name], each.name))
            model.graph.input.remove(each)
    return model


def base_samples() -> dict[Schema, list[Sample]]:
    found: dict[Schema, list[Sample]] = defaultdict(list)
    for name, model, data, outputs in operator_tests():
        node = model.graph.node[0]
        if not any(each.HasField("g") for each in node.attribute):
            for schema in history(node.op_type):
                if sample := _stepped(name, model, data, outputs, schema):
                    found[schema].append(sample)
                    if ragged_channels(sample.op()):
                        found[schema].append(_on_whole_vectors(sample))
    return found


def _on_whole_vectors(sample: Sample) -> Sample:
    """ONNX's tests of convolutions and pools have too few channels to reach the vector code."""
    data = dict(sample.data)
    for name, axes in zip(sample.node.input, [(1,), (0, 1), (0,)]):  # Data, weights and bias.
        repeats = [VECTOR_LANES if axis in axes else 1 for axis in range(data[name].ndim)]
        data[name] = np.tile(data[name], repeats)
    return replace(sample, data=data, want=None)


def _array(value: Any) -> Any:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    if isinstance(array, np.ndarray | np.generic) and DType.of(array.dtype) in NUMPY_DTYPES:
        return np.asarray(array).astype(DType.of(array.dtype).numpy)
    return None


def _stepped(
    name: str, source: onnx.ModelProto, data: dict[str, Array], want: list[Array], schema: Schema
) -> Sample | None:
    """With as few inputs made constant as it takes to stay one node of this version."""
    opset = max(schema.version, OLDEST_TARGET)
    for model in (source, frozen(source, data, keep=lambda number, _: number == 0)):
        try:
            graph = onnxc.compile(model, opset).model.graph
        except onnxc.CompileError:
            continue
        if [node.op_type for node in graph.node] == [schema.kind]:
            constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
            arrays = {n: constants.get(n, data.get(n)) for n in graph.node[0].input if n}
            dtypes = tuple(DType.of(each.dtype) for each in want)
            sample = Sample(name, schema, graph.node[0], arrays, frozenset(constants), dtypes, want)
            return sample if sample.op().schema is schema else None
    return None


def retyped(sample: Sample) -> Iterator[tuple[str, DType, Sample]]:
    """The sample with each type variable at each element type that numpy has."""
    schema = sample.schema
    for formal in {each.variable: each for each in schema.inputs}.values():
        if not sample.bound(formal.variable) or len(formal.allowed) == 1:
            continue
        for dtype in NUMPY_DTYPES:
            if dtype in map(TENSOR_DTYPES.get, formal.allowed):
                yield formal.variable, dtype, _with_dtype(sample, formal.variable, dtype)
    if schema.kind == "Cast":
        for dtype in NUMPY_DTYPES:
            if dtype in map(TENSOR_DTYPES.get, schema.outputs[0].allowed) and dtype is not STRING:
                node = helper.make_node("Cast", sample.node.input, sample.node.output, to=dtype)
                floats = {name: np.float32([0, 1, 2, 100]) for name in sample.data}
                yield (
                    "T2",
                    dtype,
                    replace(sample, node=node, data=floats, output_dtypes=(dtype,), want=None),
                )


def mixed(
    sample: Sample, types: dict[str, set[DType]]
) -> list[tuple[tuple[tuple[str, DType], ...], Sample]]:
    """The sample at every combination of types. A variable that is not in `types` has them all."""
    choices = [
        [
            (f.variable, t)
            for t in NUMPY_DTYPES
            if t in types.get(f.variable, map(TENSOR_DTYPES.get, f.allowed))
        ]
        for f in {each.variable: each for each in sample.schema.inputs}.values()
        if len(f.allowed) > 1 and sample.bound(f.variable)
    ]
    return [
        (mix, reduce(lambda s, pair: _with_dtype(s, *pair), mix, sample))
        for mix in product(*choices)
    ]


def _with_dtype(sample: Sample, variable: str, dtype: DType) -> Sample:
    if sample.dtype(variable) is dtype and not (dtype.is_integer and sample.schema.kind in _EXACT):
        return sample
    data, is_data = dict(sample.data), "tensor(float)" in _allowed(sample.schema, variable)
    for number, name in enumerate(sample.bound(variable)):
        array = data[name]
        if is_data and not (dtype.is_float and array.dtype.kind == "f"):
            array = (np.arange(array.size).reshape(array.shape) * (3 + number) + number) % 5 + (
                dtype is not BOOL
            )
            if dtype.is_integer and dtype.bits >= 32 and sample.schema.kind in _EXACT - {"OneHot"}:
                is_divisor = sample.schema.kind in ("Div", "Mod") and name != sample.node.input[0]
                array = array + 2 ** (dtype.bits - 4) * (
                    not is_divisor
                )  # More digits than a float has.
        data[name] = (
            np.asarray(array).astype(str if dtype is STRING else array.dtype).astype(dtype.numpy)
        )
    outputs = [
        sample.schema.output(n).variable for n, name in enumerate(sample.node.output) if name
    ]
    dtypes = tuple(dtype if v == variable else old for v, old in zip(outputs, sample.output_dtypes))
    return replace(sample, data=data, output_dtypes=dtypes, want=None)


def _allowed(schema: Schema, variable: str) -> frozenset[str]:
    return next(each.allowed for each in schema.inputs if each.variable == variable)


def with_special_values(sample: Sample) -> Iterator[tuple[str, Sample]]:
    """An elementwise sample again, with NaN and with infinities among its first operand."""
    first = next(iter(sample.node.input), "")
    array = sample.data.get(first)
    if array is None or DType.of(array.dtype) is not FLOAT or array.size < 2:
        return
    for feature, specials in (("nan", [np.nan, np.nan]), ("infinity", [np.inf, -np.inf])):
        changed = array.copy()
        changed.flat[[0, -1]] = specials
        yield feature, replace(sample, data=sample.data | {first: changed}, want=None)
