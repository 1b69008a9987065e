"""Random graphs with padded axes, each run at several lengths with rubbish behind them."""

import faulthandler
import os
import pickle
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

import onnxc
from choices import one_in, options_for, promises, runtime_for
from differential import HALVED, TOLERANCES, agrees
from graphs import Graph, Unfit, Value, code, require
from growing import NEWEST, RECIPES, families
from harness import assert_legal, codes, nodes, run, run_reference, session
from idioms import add_idiom
from onnxc.ir.dtypes import INT64
from onnxc.ir.padding import Padding
from onnxc.running.engines import fitted
from recipes.standard import ordered

_TRIES = 3
"""Of other lengths, at which the source may not run."""


class PaddedGraph(Graph):
    """Most axes of some sizes vary. Those of one size mostly vary together."""

    def __init__(self, *arguments, **promised):
        super().__init__(*arguments, **promised)
        self.varying = set(self.random.sample([0, 1, 2, 2, 3, 3, 4, 5], self.between(1, 4)))
        self.parameters = []

    def input(self, data, symbolic=True):
        value = super().input(data, symbolic=False)
        self.parameters += [value.name] * (not symbolic)
        shape = [self._axis(size) if symbolic else size for size in value.shape]
        self.inputs[-1] = helper.make_tensor_value_info(value.name, code(value.dtype), shape)
        self.sizes |= {n: size for n, size in zip(shape, value.shape) if isinstance(n, str)}
        return value

    def _axis(self, size):
        if size not in self.varying or self.chance(8):
            return size
        return self.name("m") if self.chance(8) else f"n{size}"

    def given(self, data, symbolic=True):
        """A constant would pin the lengths that it meets."""
        is_tied = symbolic and self.varying & set(np.shape(data)) - {1}
        return self.input(data) if is_tied and self.chance() else super().given(data, symbolic)


def recurrent(g, kind):
    x, hidden = (
        g.input(g.data(np.float32, g.shape((3, 3), empty=False), tame=True)),
        g.between(1, 3),
    )
    direction = g.pick("forward", "reverse", "bidirectional")
    count, gates = 1 + (direction[0] == "b"), {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * hidden
    weights = (g.data(np.float32, [count, gates, n], tame=True) / 4 for n in (x.shape[2], hidden))
    lengths = g.pick(None, None, np.int32(g.between(1, x.shape[0], x.shape[1])))
    first = g.pick(None, g.data(np.float32, [count, x.shape[1], hidden], tame=True))
    optional = [
        None,
        lengths is not None and g.given(lengths),
        first is not None and g.given(first),
    ]
    operands = [x, *map(g.constant, weights), *(each or None for each in optional)]
    attributes = {"hidden_size": hidden, "direction": direction, "outputs": g.between(1, 2)}
    return g.add(kind, *operands, exact=False, **attributes)


def whole_image(g, kind):
    ordered(x := g.operand(kind, ranks=(3, 4), tame=True, empty=False))
    return g.add(kind, x, exact=kind == "GlobalMaxPool")


def suppression(g, kind):
    batch, classes, count = g.between(1, 2), g.between(1, 2), g.between(1, 5)
    boxes = g.input(np.round(g.data(np.float32, [batch, count, 4], tame=True)))
    scores = g.input(g.data(np.float32, [batch, classes, count], tame=True))
    limits = [np.array([g.pick(1, 3, 2**63 - 1)]), np.float32([0.3]), np.float32([g.pick(0, -9)])]
    return g.add(kind, boxes, scores, *(g.given(each, False) for each in limits))


def attention(g, kind):
    queries, keys = g.between(1, 5, 2)
    q, k, v = (g.input(g.data(np.float32, [1, 2, n, 4], tame=True)) for n in (queries, keys, keys))
    return g.add(kind, q, k, v, is_causal=g.pick(0, 1), exact=False)


_ALSO = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), whole_image),
    "NonMaxSuppression": suppression,
    "Attention": attention,
}
"""Operators that padding has much to do with, and that the other random graphs lack."""


def padded_graph(random, **promised):
    graph = PaddedGraph(random, random.choice([21, 18, 13, *range(7, NEWEST + 1)]), **promised)
    wanted, graph.has_idiom = random.choice([1, 1, 2, 2, 3]), graph.chance(12)
    with suppress(Unfit):
        require(graph.has_idiom)
        add_idiom(graph)
    own, others = families()
    for _ in range(4 * wanted):
        with suppress(Unfit), np.errstate(all="ignore"):
            require(len(graph.nodes) < wanted)
            graph.schema(kind := graph.pick(*(others if graph.chance(8) else [*own, *_ALSO])))
            (RECIPES | _ALSO)[kind](graph, kind)
    return graph


def with_rubbish(feed, model, numbers):
    """By the names of the source's axes, and not by what the compiler says of them."""
    given, keeps_promises = dict(feed), Padding.of(model).keeps_promises
    for port in (each for each in model.graph.input if each.name in feed):
        data = feed[port.name]
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        if data.ndim and list(data.shape) != shape:
            given[port.name] = np.resize(data, shape)
            if not keeps_promises:
                given[port.name] = numbers.choice(_rubbish(data.dtype), shape)
            given[port.name][tuple(map(slice, data.shape))] = data
    return given


def _rubbish(dtype):
    if dtype.kind == "f":
        return np.array([np.nan, np.nan, np.inf, -np.inf, np.finfo(dtype).max, 37, -37, 0], dtype)
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 100, 1, 0], dtype)
    return np.array([True, False] if dtype.kind == "b" else ["", "rubbish"], dtype)


def at_lengths(source, feed, lengths):
    """The same numbers, cut off or repeated."""
    found = dict(feed)
    for port in source.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if dim.dim_param:
                data, count = found[port.name], lengths[dim.dim_param]
                require(data.shape[axis] or not count)
                found[port.name] = data.take(np.arange(count) % max(data.shape[axis], 1), axis)
    return found


def with_results(oracle, rows):
    """Those on which the source runs. A child tries them, as empty tensors may kill onnxruntime."""
    found = []
    while rows:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            faulthandler.disable()
            for _, feed in rows:
                want = None
                with suppress(Exception):
                    want = oracle.run(None, feed)
                os.write(writing, pickle.dumps(want))
            os._exit(0)
        os.close(writing)
        with open(reading, "rb") as stream, suppress(EOFError):  # noqa: PTH123
            while rows:
                row, *rows = rows
                found += [] if (want := pickle.load(stream)) is None else [(*row, want)]
        os.waitpid(child, 0)
    return found


def _options(graph, source, feed, promised, runtime, folder):
    """Shapes cannot be fixed while sizes or axes come at run time. Some users say more of those."""
    random = graph.random
    options = {"target_opset": random.randint(7 if one_in(random, 3) else graph.opset, NEWEST)}
    if promised:
        options = options_for(graph, source, feed, promised, runtime, folder)
        for name in ("input_shapes", "dims", "keep_float"):
            options.pop(name, None)
        options["freeze_defaults"] = True
    names = {d.dim_param for each in source.graph.input for d in each.type.tensor_type.shape.dim}
    capacities = {n: max(graph.sizes[n] + random.randint(0, 3), 1) for n in sorted(names - {""})}
    options |= {"padded_dims": capacities, "pad_outputs": one_in(random, 2)}
    options |= {"input_values": {}, "input_ranges": {}}
    for name, data in feed.items():
        way = random.randint(0, 3 if name in graph.parameters else 19)
        if way < 2 and name in graph.parameters:
            options["input_values"][name] = data
        elif way == 2 and data.size and data.dtype.kind in "fiu" and np.isfinite(data).all():
            options["input_ranges"][name] = data.min().item(), data.max().item()
    return options


class Padded:
    def trial(self, random, folder, describe):
        """A quarter of the graphs get the targets and the promises of the other random graphs."""
        has_limits = one_in(random, 4)
        runtime = runtime_for(random) if has_limits else None
        promised = promises(random, runtime) if has_limits else {}
        graph = padded_graph(random, **promised)
        source, feed, outputs = graph.model()
        if not any(d.dim_param for x in source.graph.input for d in x.type.tensor_type.shape.dim):
            return "invalid"
        try:
            if all(node.domain or onnx.defs.has(node.op_type) for node in nodes(source.graph)):
                onnx.checker.check_model(source, full_check=True)
            rows = [(graph.sizes, feed, (oracle := session(source)).run(None, feed))]
        except Exception:
            return "invalid"
        options = _options(graph, source, feed, promised, runtime, folder)
        frozen = {each.name for each in source.graph.initializer} & feed.keys()
        limits = options["target_file"].read_text() if "target_file" in options else ""
        describe(options, limits, source)
        try:
            result = onnxc.compile(source, **options)
        except onnxc.CompileError as error:
            describe(error)
            assert all(d.kind == "blocker" for d in error.diagnostics if d.severity == "error"), (
                error
            )
            return "refused"
        describe(result.model)
        # A promise about all values was drawn for these lengths alone.
        others = []
        for _ in range(0 if frozen or any(promised.values()) else _TRIES):
            capacities = options["padded_dims"].items()
            lengths = {
                n: random.choice([most, *range(most + 1), graph.sizes[n]]) for n, most in capacities
            }
            with suppress(Unfit):
                others.append((lengths, at_lengths(source, feed, lengths)))
        rows += with_results(oracle, others)
        least = (
            HALVED if promised.get("halved") or "raise-epsilon" in codes(result, "rewrite") else 0
        )
        least = least or TOLERANCES[np.dtype("float32")] * ("double" in promised.get("removed", ()))
        return _Comparison(source, outputs, options, result, least, describe).of(rows)


class _Comparison:
    def __init__(self, source, outputs, options, result, least, describe):
        self.source, self.outputs, self.options, self.result = source, outputs, options, result
        self.model, self.least, self.describe = result.model, least, describe
        self.constants = {each.name for each in self.model.graph.initializer}
        self.numbers = np.random.default_rng(0)

    def of(self, rows):
        assert_fixed(self.model)
        if "unknown-rank" not in codes(self.result):
            assert_legal(self.model, self.result.opset)
        run = self._runner()
        for number, (lengths, feed, want) in enumerate(rows):
            given = fitted(
                feed | {name: np.array([lengths[name]]) for name in self.options["padded_dims"]},
                self.model,
            )
            if any(n in feed and not _is_same(d, feed[n]) for n, d in given.items()):
                return "unfit"
            given = {name: given[name] for name in given.keys() - self.constants}
            given = with_rubbish(given, self.model, self.numbers)
            try:
                got = dict(zip((each.name for each in self.model.graph.output), run(given)))
                wrong = self._wrong(got, want)
            except Exception as error:
                got, wrong = None, [str(error)]
            if wrong and got:  # Where onnxruntime departs from ONNX, either is faithful.
                with suppress(Exception):
                    wrong = self._wrong(got, want, run_reference(self.source, feed))
            if wrong and number and self._is_disputed(lengths, feed, want):
                self.describe("disputed")
                continue
            if wrong and self._is_cut_by_the_toolchain(feed):
                return "unfit"
            if wrong:
                self.describe(lengths, feed)
            assert not wrong, f"at {[lengths[n] for n in self.options['padded_dims']]}: {wrong[0]}"
        return "agreed"

    def _is_cut_by_the_toolchain(self, feed):
        """One that computes int64 in 32 bits cannot be given a larger number."""
        is_narrowed = INT64 in self.result.compilation.target.narrowed_types
        integers = (each for each in feed.values() if each.dtype == np.int64)
        return is_narrowed and not all(_is_same(each.astype(np.int32), each) for each in integers)

    def _is_disputed(self, lengths, feed, want):
        """The graph was drawn for other lengths, and onnxruntime runs much that is not valid.

        It is, if nothing else gives its results: ONNX's reference, or for other domains the
        formulas without any padding.
        """
        domains = sorted({node.domain for node in nodes(self.source.graph)} - {""})
        dims = {name: lengths[name] for name in self.options["padded_dims"]}
        try:
            fixed = onnxc.compile(self.source, dims=dims, without=domains).model
            onnx.checker.check_model(fixed, full_check=True)
            _assert_axes_agree(fixed)
            theirs = run(fixed, feed) if domains else run_reference(fixed, feed)
            if domains:  # They fail if an input has another size than the attributes say.
                run(onnxc.compile(self.source, without=domains).model, feed)
        except NotImplementedError:
            return False
        except Exception:
            return True
        pairs = zip(self.outputs, theirs, want)
        return not all(agrees(a, b, value.exact, self.least) for value, a, b in pairs)

    def _runner(self):
        try:
            loaded = session(self.model)
        except Exception as error:  # An old release had a kernel that is now gone.
            if "NOT_IMPLEMENTED" not in str(error) or "without" not in self.options:
                raise
            return lambda feed: run_reference(self.model, feed)
        return lambda feed: loaded.run(None, feed)

    def _wrong(self, got, *oracles):
        return [
            f"{value.name}: {got.get(value.name)!r}, and not {wants[0]!r}"
            for value, *wants in zip(self.outputs, *oracles)
            if not any(self._agrees(value, got, np.asarray(want)) for want in wants)
        ]

    def _agrees(self, value: Value, got, want):
        if value.name not in got:
            return want.size == 0
        whole, axes = got[value.name], Padding.of(self.model).outputs.get(value.name, [])
        if whole.ndim != want.ndim:
            return False
        if axes and got[f"{value.name}_length"].tolist() != [want.shape[n] for n in axes]:
            return False
        if self.options["pad_outputs"] and any(
            n not in axes and size != want.shape[n] for n, size in enumerate(whole.shape)
        ):
            return False
        front = whole[(*map(slice, want.shape), ...)]
        if "interface-changed" in codes(self.result):
            front = _widened(front, want)
        return front.dtype == want.dtype and agrees(front, want, value.exact, self.least)


def _assert_axes_agree(model):
    """The specification demands it, but neither the checker nor onnxruntime looks."""
    module = onnxc.lift(model)
    onnxc.run_pass(module, "type-inference")
    for op in module.graph.walk():
        if op.kind == "GatherND":
            assert len({each.shape[: op.attr("batch_dims") or 0] for each in op.operands}) == 1
        if op.kind == "Attention":
            queries, keys, values = (each.shape for each in op.operands[:3])
            assert queries[0] == keys[0] and keys[:-1] == values[:-1]


def _widened(got, want):
    """The greatest of no integers is the least that their type has, in either type."""
    wide = got.astype(want.dtype)
    if got.dtype.kind == want.dtype.kind == "i" and got.shape == want.shape:
        own, theirs = np.iinfo(got.dtype), np.iinfo(want.dtype)
        for end, right in ((own.min, theirs.min), (own.max, theirs.max)):
            wide = np.where((got == end) & (want == right), want, wide)
    return wide


def _is_same(data, original):
    return data.dtype == original.dtype or data.ravel().tolist() == original.ravel().tolist()


def assert_fixed(model):

    for port in (*model.graph.input, *model.graph.output):
        assert all(dim.HasField("dim_value") for dim in port.type.tensor_type.shape.dim), port
    assert not {"NonZero", "Compress", "Unique", "NonMaxSuppression"} & {
        n.op_type for n in nodes(model.graph)
    }
