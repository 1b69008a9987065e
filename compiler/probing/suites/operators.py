"""ONNX's own tests of its operators."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from onnxc.checking.comparing import compare
from onnxc.dialects.onnx.traits import RANDOM
from onnxc.fitting.reproducers import NUMPY_DTYPES, Reproducer
from onnxc.ir.dtypes import Array, DType
from onnxc.running.engines import RunError


class OperatorTest(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    outputs: list[Array]


@cache
def operator_tests() -> list[OperatorTest]:
    """ONNX's tests of one operator on plain arrays."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        np.random.seed(0)
        tests = {test.name: test for test in collect_testcases(None)}
    found = []
    for name, test in sorted(tests.items()):
        assert test.model and test.data_sets
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        arrays = [_array(each) for each in (*inputs, *outputs)]
        is_plain = len(graph.node) == 1 and not graph.node[0].domain and "expanded" not in name
        if is_plain and all(each is not None for each in arrays):
            data = dict(zip((each.name for each in graph.input), arrays))
            found.append(OperatorTest(name, test.model, data, arrays[len(inputs) :]))
    return found


def with_constant_parameters(every: int = 1) -> Iterator[Reproducer]:
    """As in most models: the first input and the matrices stay inputs."""
    return _reproducers(operator_tests()[::every], lambda number, x: number == 0 or x.ndim > 1)


def plainest_test(kind: str) -> Reproducer | None:
    """Of those with data, that with the fewest attributes, and then the shortest name.

    Only its first input stays.
    """
    tests = [each for each in operator_tests() if each.model.graph.node[0].op_type == kind]
    tests = [each for each in tests if np.size(next(iter(each.inputs.values()), 0))]
    tests.sort(key=lambda each: (len(each.model.graph.node[0].attribute), len(each.name)))
    return next(_reproducers(tests, lambda number, _: number == 0), None)


def operators() -> Iterator[Reproducer]:
    """Each test with all operands but the first as constants, and with only its parameters so."""
    yield from _reproducers(operator_tests(), lambda number, _: number == 0)
    yield from with_constant_parameters()


def _reproducers(
    tests: Sequence[OperatorTest], keep: Callable[[int, Array], bool]
) -> Iterator[Reproducer]:
    for name, source, inputs, outputs in tests:
        if source.graph.node[0].op_type not in RANDOM:
            graph = (model := frozen(source, inputs, keep)).graph
            graph.name, feed = name, {each.name: inputs[each.name] for each in graph.input}
            yield Reproducer.of(model, feed, {o.name: y for o, y in zip(graph.output, outputs)})


def is_disputed(test: Reproducer) -> bool:
    """Whether onnxruntime too gives something else than what the test has stored."""
    with suppress(RunError):
        found = Reproducer.of(test.model, test.feed).expected
        return not agree(list(found.values()), list(test.expected.values()))
    return False


def agree(got: Sequence[Any], want: Sequence[Any]) -> bool:
    """By the standard of --check."""
    return compare("", list(got), list(want), (None, None)).within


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


def _array(value: Any) -> Any:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    if isinstance(array, np.ndarray | np.generic) and DType.of(array.dtype) in NUMPY_DTYPES:
        return np.asarray(array).astype(DType.of(array.dtype).numpy)
    return None
