"""Draws the options with which a random graph is compiled."""

import numpy as np
from onnx import numpy_helper

from growing import NEWEST
from harness import nodes
from onnxc.dialects.catalog import history
from onnxc.ir.schemas import qualified
from onnxc.target.features import FEATURES
from onnxc.target.files import runtime_named, shipped_runtimes
from onnxc.target.measures import optional_parts

RUNTIMES = [
    f"{name}-{'.'.join(map(str, n))}" for name, all in shipped_runtimes().items() for n in all
]
REMOVABLE = "int64 int64 int64 double double float16 float16 uint8 int8 int16 int32 uint32".split()
DEMANDS = ("separate_constants", "no_unused_inputs", "named_axes", "inline_weights")
IN_HALVES = 'precision = "float16"'


def one_in(random, count):
    return random.randint(1, count) == count


def runtime_for(random):
    """It is drawn first, since a graph keeps to the types that the runtime removes."""
    return runtime_named(random.choice(RUNTIMES)) if one_in(random, 5) else None


def promises(random, runtime):
    """Those that the graph has to keep, so they are drawn before it."""
    removed = [random.choice(REMOVABLE)] if one_in(random, 5) else []
    if runtime and runtime.table.names(
        "without_types"
    ):  # One more might leave them nothing to stand in.
        removed = sorted(runtime.table.names("without_types"))
    halved = not removed and one_in(random, 12)
    return {"removed": removed, "finite": one_in(random, 10), "halved": halved}


def options_for(graph, source, feed, promised, runtime, folder):
    random = graph.random
    kinds = [qualified(node.domain, node.op_type) for node in nodes(source.graph)]
    options = {
        "target_opset": random.choice([7, 8, 9, 10, 11, 13, *range(7, NEWEST + 1)]),
        "without": [random.choice(kinds)] if one_in(random, 8) else [],
        "without_types": promised["removed"],
        "assume_finite": promised["finite"],
        "float16": promised["halved"],
        "simplify": graph.has_idiom or random.choice([None, False, True]),
    }
    if not one_in(random, 4):
        options["without"] += sorted({kind.rpartition(".")[0] for kind in kinds} - {""})
    if runtime:
        opset = max(
            min(options["target_opset"], runtime.table.most("opset")),
            runtime.table.allowed("min_opset").low,
        )
        options |= {"runtime": runtime.name, "target_opset": opset}
        if one_in(random, 8):
            options["target_file"] = folder / "target.toml"
            limits = target_file(random, source)
            options["target_file"].write_text(f'extends = "{runtime.name}"\n{limits}')
    elif graph.leaves_halves or one_in(random, 6):
        limits = IN_HALVES if graph.leaves_halves else target_file(random, source)
        options["target_file"] = folder / "target.toml"
        options["target_file"].write_text(limits)
    elif one_in(random, 20):
        options["ir_version"] = random.randint(3, 10)
    if (runtime and runtime.table.demands("fixed_shapes")) or one_in(random, 8):
        options["input_shapes"] = {name: data.shape for name, data in feed.items()}
    elif one_in(random, 8):
        used = {d.dim_param for each in source.graph.input for d in each.type.tensor_type.shape.dim}
        options["dims"] = {n: graph.sizes[n] for n in graph.some(sorted(used - {""}))}
    if promised["halved"] and one_in(random, 4):
        options["keep_float"] = [random.choice(kinds)]
    if feed and one_in(random, 20):
        name = random.choice(sorted(feed))
        source.graph.initializer.append(numpy_helper.from_array(feed[name], name))
        options["freeze_defaults"] = one_in(random, 2)
    return options


def promise_inputs(random, feed, options):
    """The drawn inputs keep these promises. Most targets that have conditions get one."""
    has_conditions = options.keys() & {"runtime", "target_file"} or options["without_types"]
    if one_in(random, 4) if has_conditions else not one_in(random, 10):
        return
    if one_in(random, 2):
        options["inputs"] = feed
        return
    for name, data in feed.items():
        if data.size and data.dtype.kind in "fiu" and np.isfinite(data).all():
            bounds = data.min().item(), data.max().item()
            options["input_ranges"] = options.get("input_ranges", {}) | {name: bounds}


def target_file(random, source):
    """A limit or two on what the graph really uses."""
    node, other = random.choices(list(nodes(source.graph)), k=2)
    table = f'operators."{qualified(node.domain, node.op_type)}"'
    inputs = history(qualified(node.domain, node.op_type))[-1].positions
    lines = [
        f'avoid = ["{random.choice(sorted(FEATURES))}"]',
        f'{table}.avoid = ["{random.choice(sorted(FEATURES))}"]',
        f'{table}.types = ["float", "{random.choice(["int32", "int64", "double", "bool"])}"]',
        f"{table}.ranks = {{ min = {random.randint(0, 2)}, max = {random.randint(2, 4)} }}",
        f'{table}.constant = ["{random.choice(sorted(inputs))}"]',
        f"{random.choice(DEMANDS)} = true",
    ]
    lines += [
        f"max_rank = {random.randint(3, 4)}",
        f"{table}.max_rank = {random.randint(3, 4)}",
        "simplify = true",
        "infers_batch_axis = true",
        f"folds_shapes = true\n{table}.types = ['float']",
        f"{random.choice(['tensor_ports', 'output_barriers'])} = true",
        IN_HALVES,
        f"{table}.sizes = {{ max = {random.randint(2, 4)} }}",
        f'{table}.not_after = ["{qualified(other.domain, other.op_type)}"]',
    ]
    if parts := optional_parts(history(qualified(node.domain, node.op_type))[-1]):
        lines.append(
            f'{table}.{random.choice(["absent", "required"])} = ["{random.choice(parts)}"]'
        )
    numbers = [each.name for each in node.attribute if each.type in (each.INT, each.INTS)]
    numbers += [name for name in ("axes", "steps") if name in inputs]
    numbers += ["K"] * (node.op_type == "TopK" and "K" in inputs)
    if numbers:
        limit = random.choice(["min = 0, max = 1", "min = 0, max = 2", "except = 1"])
        lines.append(f"{table}.attributes.{random.choice(numbers)} = {{ {limit} }}")
    text = "\n".join(chosen := random.sample(lines, random.randint(1, 2)))
    return text if text.count(f"{table}.types") < 2 else chosen[0]
