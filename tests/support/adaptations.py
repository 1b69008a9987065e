"""Draws the edits after which a model takes other data: layouts, normalization, batch and mode."""

import numpy as np
from onnx import helper, numpy_helper

import onnxc
from choices import one_in
from graphs import DTYPES
from harness import nodes, operators

ONE_IN = 16
_LAYOUTS = {
    3: [("ncw", "nwc"), ("chw", "hwc")],
    4: [("nchw", "nhwc")],
    5: [("ncdhw", "ndhwc")],
}
_OF_THE_INTERFACE = (
    *("start_at", "stop_at", "input_values", "input_shapes", "dims", "freeze_defaults"),
    *("input_layouts", "output_layouts", "input_means", "input_stds", "inference"),
)


def adapt(graph, source, feed, outputs, options):
    """Changes the options and the feed. Returns what gives a result its form in the source."""
    random, undoings = graph.random, []
    fixed = {*options.get("input_values", ()), *(each.name for each in source.graph.initializer)}
    free = [name for name in sorted(feed) if feed[name].dtype in DTYPES and name not in fixed]
    if one_in(random, ONE_IN):
        _train(graph, source, options)
    if free and one_in(random, ONE_IN // 2):
        _preprocess(graph, random.choice(free), feed, options)
    if one_in(random, ONE_IN):
        undoings += _lay_out(random, random.choice(outputs), options)
    if free and one_in(random, ONE_IN // 4 if feed[free[0]].shape[:1] == (1,) else ONE_IN):
        undoings += _rebatch(random, source, feed, options)

    def restored(name, data, result):
        for undo in reversed(undoings):
            data = undo(name, data, result)
        return data

    return restored


def _train(graph, source, options):
    """The right results have been taken already, so the source may now be one that trains."""
    for node in (each for each in nodes(source.graph) if each.op_type == "BatchNormalization"):
        node.output.extend(graph.name("s") for _ in range(2 if graph.opset >= 14 else 4))
        node.attribute.extend([helper.make_attribute("training_mode", 1)] * (graph.opset >= 14))
    options["inference"], value = True, graph.pick(*graph.results)
    if value.dtype.kind != "f":
        return
    index, node = next((n, x) for n, x in enumerate(source.graph.node) if value.name in x.output)
    node.output[list(node.output).index(value.name)] = whole = graph.name("v")
    settings = [np.float32(0.5), np.True_] * (graph.opset >= 12)
    tensors = [numpy_helper.from_array(np.array(each), graph.name("c")) for each in settings]
    source.graph.initializer.extend(tensors)
    reads = [whole, *(each.name for each in tensors)]
    source.graph.node.insert(index + 1, helper.make_node("Dropout", reads, [value.name]))


def _layouts(random, rank):
    """The source's, and the new one."""
    return random.sample(random.choice(_LAYOUTS[rank]), 2) if rank in _LAYOUTS else ("", "")


def _preprocess(graph, name, feed, options):
    """Only with a mean and a std that give the very numbers back."""
    random, data = graph.random, feed[name]
    old, new = _layouts(random, data.ndim if graph.chance() else 0)
    axis = old.index("c") if old else 1
    count = graph.pick(1, data.shape[axis] or 1) if old else 1
    mean, std = (np.array(random.choices(n, k=count), data.dtype) for n in ([0, 1, 8], [1, 2, 4]))
    is_plain = data.dtype.kind == "f" and not graph.stand_ins and np.isfinite(data).all()
    for centre in (mean, 0 * mean) if is_plain and (not old or graph.chance()) else ():
        m, s = (x.reshape([-1, *[1] * (data.ndim - axis - 1)] * (count > 1)) for x in (centre, std))
        with np.errstate(over="ignore"):
            raw = np.asarray(data * s + m if m.any() else data * s)
        if ((raw - m) / s).tobytes() == data.tobytes():
            options["input_means"], options["input_stds"] = {name: centre}, {name: std}
            options.get("input_types", {}).pop(name, None)
            if name in options.get("input_ranges", {}):
                options["input_ranges"][name] = raw.min().item(), raw.max().item()
            feed[name] = raw
            break
    if old:
        options["input_layouts"] = {name: new}
        feed[name] = np.einsum(f"{old}->{new}", feed[name]).copy()
    if name in options.get("input_shapes", {}):
        options["input_shapes"][name] = feed[name].shape


def _lay_out(random, value, options):
    old, new = _layouts(random, value.rank if value.dtype in DTYPES else 0)
    if not old:
        return []
    options["output_layouts"] = {value.name: new}
    return [lambda name, data, _: np.einsum(f"{new}->{old}", data) if name == value.name else data]


def _rebatch(random, source, feed, options):
    """Other rows may break what the graph was drawn to keep, so they meet this edit alone.

    With all the options, the rows are the drawn ones over again.
    """
    count = random.randint(6, 7)
    size = "rows" if one_in(random, 2) and "runtime" not in options else count
    own = {name: options[name] for name in _OF_THE_INTERFACE if name in options}
    try:
        result = onnxc.compile(source, batch=size, **own)
    except onnxc.CompileError as error:
        errors = [each for each in error.diagnostics if each.severity == "error"]
        is_open = any("open already" in each.message for each in error.diagnostics)
        assert all(each.nodes and (each.kind == "blocker" or is_open) for each in errors), error
        return []
    except onnxc.OptionError as error:
        assert "--batch needs" in str(error) or "has no row" in str(error)
        return []
    batch = result.compilation.module.batch
    first, (axis, _) = next(iter(batch.places.items()))
    if batch.rows != feed[first].shape[axis]:  # The source takes other sizes too.
        return []
    if not {"Div", "Mod"} & set(operators(source)):  # Some integers kill the process there.
        outcome = onnxc.check(source, result, inputs=feed)
        assert outcome.status != "mismatch", outcome
    count = max(count, batch.rows + 1)
    order = random.sample([n % batch.rows for n in range(count)], k=count)
    options["batch"] = size if isinstance(size, str) else len(order)
    for name in (
        feed.keys() & {each.name for each in result.model.graph.input} & batch.places.keys()
    ):
        feed[name] = feed[name].take(order, batch.places[name].axis)
    last = [len(order) - 1 - order[::-1].index(row) for row in range(batch.rows)]

    def rows_of_the_source(name, data, final):
        if (place := final.compilation.module.batch.places.get(name)) is None:
            return data
        if place.axis < 0:
            return data[last[0], ...]
        positions = np.arange(data.shape[place.axis])
        shape = place.outer, len(order), positions.size // len(order) // place.outer
        return data.take(positions.reshape(shape)[:, last].ravel(), place.axis)

    return [rows_of_the_source]
