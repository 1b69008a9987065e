"""Compiles one random graph with random options, and holds the output against the source."""

from contextlib import suppress
from itertools import compress

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import onnxc
import recipes  # noqa: F401  (It fills the table of recipes.)
from adaptations import adapt
from choices import one_in, options_for, promise_inputs, promises, runtime_for
from edits import edit
from growing import random_graph
from harness import assert_legal, codes, nodes, operators, run, run_reference, typed
from onnxc.checking.comparing import PRECISIONS, compare
from onnxc.driver.pipeline import PASSES
from onnxc.ir.dtypes import DType
from onnxc.ir.range_analysis import range_of
from onnxc.ir.ranges import Range
from onnxc.ir.schemas import qualified
from onnxc.passes.rewriting.proving import Prover
from onnxc.running.engines import fitted
from onnxc.target.names import dtype_named

# Each is relative to an element, plus the same share of the output's scale, or of one if that is
# more. Erf is approximated in double too.
TOLERANCES = {np.dtype("float16"): 4e-3, np.dtype("float32"): 1e-4, np.dtype("float64"): 1e-5}
HALVED = PRECISIONS["float16"]
_LIMITS = ("target_opset", "without", "assume_finite", "ir_version")


def agrees(got, want, exact, least):
    """`least` is the tolerance of the least precise type that the result may have come through."""
    got, want = np.asarray(got), np.asarray(want)
    if exact or want.dtype.kind != "f":
        return compare("", got, want, (0, 0)).within
    tolerance = max(TOLERANCES[want.dtype], least)
    scale = float(np.abs(want[np.abs(want) < 1e4]).max(initial=1))
    return compare("", got, want, (tolerance, tolerance * scale)).within


class Ordinary:
    """A family of graphs: how they are drawn and run, and what more is asked of their outputs."""

    def trial(self, random, folder, describe):
        return trial(random, folder, self, describe)

    def draw(self, random, **promises):
        return random_graph(random, **promises)

    def add_options(self, graph, source, options, folder):
        pass

    def run(self, model, feed, folder):
        return run(model, feed)

    def agrees(self, graph, value, got, want, least, options):
        return agrees(got, want, value.exact, least)

    def assert_form(self, graph, options, result):
        pass


def trial(random, folder, family, describe=lambda *_: None):
    """Returns "agreed", "refused", or "invalid" if what was drawn is no valid model.

    It is "unfit" if the drawn inputs are not values of the new types that the output reports.
    """
    runtime = runtime_for(random)
    promised = promises(random, runtime)
    graph = family.draw(random, **promised)
    if graph is None:
        return "invalid"
    source, feed, outputs = graph.model()
    try:
        if all(node.domain or onnx.defs.has(node.op_type) for node in nodes(source.graph)):
            onnx.checker.check_model(source, full_check=True)
        oracles = [family.run(source, feed, folder)]
    except Exception:
        return "invalid"
    options = options_for(graph, source, feed, promised, runtime, folder)
    if one_in(random, 3):
        assert_inferred(source, {value.name: value for value in graph.results}, feed)
    whole = dict(feed)
    outputs = edit(graph, source, feed, outputs, options)
    family.add_options(graph, source, options, folder)
    has_only_floats = (
        runtime and runtime.switches.integers_as_floats and "Cast" in options["without"]
    )
    retypes = has_only_floats or (runtime and runtime.table.interface_types is not None)
    for key in ("input_types", "output_types") if retypes else ():
        options.pop(key, None)  # The table chooses them.
    restored = adapt(graph, source, feed, outputs, options)
    promise_inputs(random, feed, options)
    if "stop_at" in options:
        oracles = [[value.data for value in outputs]]
    limits = options["target_file"].read_text() if "target_file" in options else ""
    describe(options, limits, source, feed)

    try:
        result = onnxc.compile(source, **options)
    except onnxc.CompileError as error:
        errors = [each for each in error.diagnostics if each.severity == "error"]
        assert all(each.kind == "blocker" for each in errors), error
        assert all(
            each.nodes or each.code in ("interface-type", "dynamic-shape") for each in errors
        ), error
        return "refused"
    output = result.model
    describe(output)
    ports = {each.name: each for each in output.graph.input}
    for each in output.graph.initializer:
        ports.pop(each.name, None)
    given = {name: typed(ports[name], data) for name, data in feed.items() if name in ports}
    given = fitted(given, output)
    assert not set(options["without"]) & {
        qualified(n.domain, n.op_type) for n in nodes(output.graph)
    }
    try:
        if "unknown-rank" not in codes(result):
            assert_legal(output, result.opset, [given])
        results = family.run(
            _saved(result, folder)
            if one_in(random, 20) and not limits and "runtime" not in options
            else output,
            given,
            folder,
        )
    except Exception as error:
        # An old release had a kernel that is now gone, or no Cast leads to a type that has one.
        is_stranded = "Cast" in options["without"] and "input_types" in options
        is_hindered = any(n in options["without"] or f'"{n}"' in limits for n in ("Cast", "Mul"))
        is_hindered |= '"inner-bytes"' in limits
        is_stranded |= is_hindered and "uantizeLinear(28)" in str(error)  # Its formula has both.
        is_stranded |= "int64" in options["without_types"] and result.opset < 9  # Nor a formula.
        if not ("runtime" in options or is_stranded) or "NOT_IMPLEMENTED" not in str(error):
            raise
        results = run_reference(output, given)
    left = {each.name for each in output.graph.output}
    is_given = [value.name in left for value in outputs]
    assert all(value.data.size == 0 for value in outputs if value.name not in left)
    outputs, *oracles = (list(compress(each, is_given)) for each in (outputs, *oracles))
    asked = {
        name: dtype_named(type).numpy for name, type in options.get("output_types", {}).items()
    }
    told = {name for d in result.diagnostics if d.code == "interface-changed" for name in d.nodes}
    for value, got in zip(outputs, results):
        if retypes and value.name in told:
            asked[value.name] = got.dtype
    assert [np.asarray(each).dtype for each in results] == [
        asked.get(value.name, graph.at_the_interface.get(value.dtype, value.dtype))
        for value in outputs
    ]
    results = [got.astype(v.dtype) if v.name in asked else got for v, got in zip(outputs, results)]
    results = [restored(value.name, got, result) for value, got in zip(outputs, results)]
    least = (
        HALVED
        if promised["halved"] or "raise-epsilon" in codes(result, "rewrite")
        else TOLERANCES[np.dtype("float32")] * ("double" in promised["removed"])
    )

    def wrong():
        return [
            f"{value.name}: {got!r}, and not {wants[0]!r}"
            for value, got, *wants in zip(outputs, results, *oracles)
            if not any(family.agrees(graph, value, got, want, least, options) for want in wants)
        ]

    if wrong():
        # Where onnxruntime departs from ONNX, either is faithful.
        with suppress(Exception), np.errstate(all="ignore"):
            found = ReferenceEvaluator(source).run([value.name for value in outputs], whole)
            oracles.append(found)
    is_narrowed = retypes and any(
        given[n].ravel().tolist() != feed[n].ravel().tolist() for n in given if n in told
    )
    if wrong() and is_narrowed:
        return "unfit"
    assert not wrong(), wrong()[0]
    family.assert_form(graph, options, result)
    if one_in(random, 16):
        assert_properties(source, output, options)
    return "agreed"


def _saved(result, folder):
    result.save(path := folder / "model.onnx", external_data=True)
    return path


def assert_inferred(source, values, feed):
    """What inference says of each value holds for its data: type, sizes, entries and range."""
    module = onnxc.lift(source)
    onnxc.run_pass(module, "type-inference")
    sizes = {}
    numeric = [v for v in module.graph.inputs if feed[v.name].dtype.kind in "biuf"]
    prover = Prover(module, {v: Range.of_data(feed[v.name]) for v in numeric})

    def holds(claims, numbers):
        found = (
            dim if isinstance(dim, int) else sizes.setdefault(dim, n)
            for dim, n in zip(claims, numbers)
        )
        return len(claims) == len(numbers) and list(found) == list(numbers)

    for value in module.graph.inputs:
        assert holds(value.shape, feed[value.name].shape)
    for value in (each for op in module.graph.ops for each in op.results if each.name in values):
        data = values[value.name].data
        assert not value.dtype or value.dtype is DType.of(data.dtype), value
        assert value.shape is None or holds(value.shape, data.shape), (value, data.shape)
        assert not value.elements or holds(value.elements, data.ravel().tolist()), (value, data)
        if value.const is not None and data.dtype.kind == "f":
            # Its range is that of the folded numbers, and two right Exps differ in the last bit.
            np.testing.assert_array_max_ulp(value.const.array(), data, maxulp=4)
        elif data.size and data.dtype.kind in "biuf":
            for found in (range_of(value), prover.range_of(value)):
                assert _is_within(data, found), (value, found, data)


def _is_within(data, found):
    numbers = data[data == data]
    is_inside = numbers.size == 0 or Range.of_data(numbers) <= found
    return is_inside and (found.may_be_nan or numbers.size == data.size)


def assert_properties(source, output, options):
    module = onnxc.lift(source)
    for each in PASSES[:-1]:  # Lowering runs the last.
        onnxc.run_pass(module, each.name, **options)  # This verifies the IR.
    again = onnxc.lower(module, **options).model
    assert again.SerializeToString() == output.SerializeToString(), "two runs differ"
    if (
        options.keys().isdisjoint(
            ("runtime", "target_file", "input_shapes", "dims", "input_ranges", "inputs")
        )
        and not options["without_types"]
    ):
        limits = {name: options[name] for name in _LIMITS if name in options}
        recompiled = onnxc.compile(output, **limits).model
        assert operators(recompiled) == operators(output), "compiling again changes operators"
