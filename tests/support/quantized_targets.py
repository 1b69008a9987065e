"""Draws what a random quantized graph is compiled for, and holds the output against that."""

import re
from collections import Counter

import numpy as np
import onnx
import tomlkit
from onnx import numpy_helper

from choices import IN_HALVES, one_in
from differential import Ordinary, agrees
from harness import nodes, run
from onnxc.ir.dtypes import DType
from onnxc.running.models import ModelFile
from onnxc.running.saturation import without_saturation
from onnxc.target.conventions import FORMS
from onnxc.target.files import runtime_named
from quantized_layers import random_quantized_graph

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FUSED_LAYERS = ("QLinearConv", "QLinearMatMul", "QGemm")
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger", "MatMulIntegerToFloat")
_FIXING = {"start_at", "input_values", "freeze_defaults"}
"""What these cut off, or make constant, keeps its rounding."""
_WITH_EVERY_KERNEL = range(21, 26)
_OTHER_LIMITS = _FIXING | {"runtime", "target_file", "ir_version", "stop_at"}


def random_section(graph):
    """A `[quantization]` section."""
    types = [["uint8"], ["int8"], ["uint8", "int8"], ["int8", "uint16"], ["int16", "uint8"]]
    forms = [["pairs"], ["pairs", "weights"], ["operators", "pairs"], []]
    keys = {
        "forms": graph.pick(graph.some(FORMS), *forms),
        "activations": graph.pick(*types),
        "weights": graph.pick(*types[:3], ["int4", "int8"]),
        "symmetric": graph.some(["activations", "weights"]) if graph.is_symmetric else [],
        "per_channel": graph.pick(["Conv"], list(_LAYERS), list(_LAYERS), []),
        "blocks": graph.chance(),
        "saturates": graph.chance(),
        "otherwise": "floats",
        "bias": graph.pick("int32", "float"),
        "placement": graph.pick("everywhere", "groups", "inputs"),
        "tied": graph.some(["Concat", "MaxPool", "Reshape", "Pad"]),
        "fixed": {"Sigmoid": {"int8": [1 / 256, -128], "uint8": [1 / 256, 0]}},
    }
    chosen = ["forms"] * graph.chance() + graph.random.sample(sorted(keys), graph.between(1, 3))
    return {key: keys[key] for key in chosen}


class Quantized(Ordinary):
    def draw(self, random, **promises):
        return random_quantized_graph(random, **promises)

    def add_options(self, graph, source, options, folder):
        """Most targets get a section, and an opset that has what the graph uses."""
        random = graph.random
        if "runtime" not in options and not one_in(random, 4):
            options["target_opset"] = random.choice([graph.opset, max(graph.opset, 21)])
        graph.is_unhindered = (
            _OTHER_LIMITS.isdisjoint(options) and options["target_opset"] in _WITH_EVERY_KERNEL
        )
        if one_in(random, 8) if "runtime" in options else not one_in(random, 4):
            path, head = folder / "target.toml", ""
            if "target_file" in options:
                head = path.read_text()
            elif "runtime" in options:
                head = f'extends = "{options["runtime"]}"'
            path.write_text(f"{head}\n{tomlkit.dumps({'quantization': random_section(graph)})}")
            options["target_file"] = path
        if "start_at" in options or not _quantized(nodes(source.graph)):
            graph.edit = None  # The cut may hide a Relu that a grid stands for.
        limits = options["target_file"].read_text() if "target_file" in options else ""
        runtime = runtime_named(options["runtime"]) if "runtime" in options else None
        is_coarse = IN_HALVES in limits or (runtime and runtime.precision == "float16")
        has_16_bits = any(
            each.data_type in (DType.INT16, DType.UINT16) for each in graph.initializers
        )
        graph.is_halved = options["float16"] or bool(is_coarse and has_16_bits)
        others = limits.partition("[quantization]")[0].strip().splitlines()
        graph.is_regular &= all(line.startswith("extends") for line in others)
        graph.is_regular &= not any(
            each.endswith((_Q, _DQ, "Gather")) for each in options["without"]
        )
        if graph.edit == "dequantize":
            options["dequantize"] = True
        elif graph.edit and options.keys().isdisjoint(("stop_at", "input_values")):
            node = random.choice(list(nodes(source.graph)))
            kind = f"{node.domain}.{node.op_type}".lstrip(".")
            options["keep_float"] = [random.choice([kind, node.output[0]])]

    def run(self, model, feed, folder):
        if not isinstance(model, onnx.ModelProto):
            model = without_saturation(ModelFile(model)).path
        elif _may_saturate(model):
            model = without_saturation(ModelFile.of(model, folder)).path
        return run(model, feed)

    def agrees(self, graph, value, got, want, least, options):
        """Only an edit, or halves, may move a result: at most as far as the roundings did."""
        slack, is_halved = graph.slack.get(value.name, 0), graph.is_halved
        if not (slack and (graph.edit or is_halved)):
            return agrees(got, want, False, least)
        if value.dtype.kind != "f":
            slack /= graph.steps.get(value.name, 1)
        elif graph.edit == "dequantize" and value.name in graph.plain and _is_whole(graph, options):
            return agrees(got, graph.plain[value.name], False, least)
        allowed = slack * (1 + is_halved) + max(least, 1e-4) * np.abs(value.data).max(initial=1)
        return got.shape == value.data.shape and (np.abs(got - want.astype(float)) <= allowed).all()

    def assert_form(self, graph, options, result):
        """Where the source has no odd use of its levels, nothing excuses a departure."""
        is_cut = options.keys() & {"start_at", "stop_at"}
        if graph.is_regular and not (is_cut or options["without_types"]):
            _assert_form(
                graph, options, _Written(result.model), result.compilation.target.convention
            )


def _quantized(nodes):
    return [n for n in nodes if re.search("Q[A-Z]|uantize|Integer|NBits|Bnb4|Packed", n.op_type)]


def _is_whole(graph, options):
    return graph.is_regular and _FIXING.isdisjoint(options)


def _may_saturate(model):
    """A cheap test, which spares most graphs a file."""
    kinds = (*_FUSED_LAYERS, *_INTEGER_PRODUCTS)
    written = _Written(model)
    if written.of_kind("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QAttention"):
        return True
    signs = {each.data_type for each in written.constants.values()} & {DType.INT8, DType.UINT8}
    is_mixed = len(signs) > 1 or written.of_kind("DynamicQuantizeLinear", "Cast")
    return bool(is_mixed and written.of_kind(*kinds))


class _Written:
    """A model as a toolchain's importer sees it."""

    def __init__(self, model):
        self.nodes = list(nodes(model.graph))
        graphs = [model.graph, *(a.g for n in self.nodes for a in n.attribute if a.HasField("g"))]
        self.constants = {each.name: each for graph in graphs for each in graph.initializer}
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.readers = Counter(name for node in self.nodes for name in set(node.input))

    def of_kind(self, *kinds):
        return [each for each in self.nodes if each.op_type in kinds]

    def dequantizer(self, name):
        node = self.makers.get(name)
        return node if node and node.op_type == _DQ else None

    def zero(self, node):
        """The storage type, and whether the zero point is other than 0."""
        if any(node.input[2:]):
            zero = self.constants[node.input[2]]
            return DType(zero.data_type), numpy_helper.to_array(zero).astype(int).any()
        if node.op_type == _DQ:
            return DType(self.constants[node.input[0]].data_type), False
        stated = (each.i for each in node.attribute if each.name == "output_dtype")
        return DType(next(stated, 0) or onnx.TensorProto.UINT8), False

    def weights(self):
        """Each layer with the DequantizeLinear of a constant factor."""
        pairs = ((n, self.dequantizer(x)) for n in self.of_kind(*_LAYERS) for x in n.input[:2])
        return [(layer, w) for layer, w in pairs if w and w.input[0] in self.constants]

    def integer_layers(self):
        paired = (n for n in self.of_kind(*_LAYERS) if all(map(self.dequantizer, n.input[:2])))
        return [*paired, *self.of_kind(*_FUSED_LAYERS)]


def _assert_form(graph, options, model, convention):
    if graph.edit == "dequantize":
        assert not (left := _quantized(model.nodes)), f"{left[0].op_type} is left"
    if not convention.stated:
        return
    _assert_forms(model, convention)
    _assert_types(model, convention)
    for node in model.of_kind(_DQ):
        assert model.readers[node.output[0]] <= 1, "a DequantizeLinear is shared"
    is_free = graph.is_unhindered and not (graph.edit)
    is_free &= convention.otherwise == "refusal" and _OTHER_LIMITS.isdisjoint(
        options.keys() - {"target_file"}
    )
    if is_free and set(options["without"]) <= {"com.microsoft"} and _has_room(graph, convention):
        assert len(model.integer_layers()) >= graph.integer_layers, "a layer has left the integers"


def _has_room(graph, convention):
    """Whether each activation has a storage type there, of either sign."""
    widths = {dtype.bits // 8 for dtype in convention.activations or (DType.INT8, DType.INT16)}
    used = {value.dtype.itemsize for value in graph.results if value.dtype.kind in "iu"} - {4, 8}
    return (
        convention.has_integer_kernels
        and (used | {np.dtype(graph.usual_dtype).itemsize, 1}) <= widths
    )


def _assert_forms(model, convention):
    unwanted = [] if "dynamic" in convention.forms else ["DynamicQuantizeLinear"]
    if "operators" not in convention.forms:
        unwanted += [n.op_type for n in model.nodes if n.op_type.startswith(("QLinear", "QGemm"))]
    if not convention.has_integer_kernels:
        unwanted.append(_Q)
    assert not (found := model.of_kind(*unwanted)), f"it has {found[0].op_type}"
    if "weights" not in convention.forms:
        for layer, _ in model.weights():
            assert layer in model.integer_layers(), f"a float {layer.op_type} has quantized weights"


def _assert_types(model, convention):
    def assert_taken(node, part):
        (dtype, is_shifted), taken = model.zero(node), getattr(convention, part)
        assert taken is None or dtype in taken, f"it has {part} of {dtype}"
        assert not (is_shifted and part in convention.symmetric), f"its {part} have zero points"

    summed = {name for node in model.of_kind(*_INTEGER_PRODUCTS) for name in node.input}
    for node in model.of_kind(_Q):
        if node.output[0] not in summed and all(x in model.constants for x in node.input[1:]):
            assert_taken(node, "activations")
    for layer, weight in model.weights():
        if not convention.saturates:
            assert_taken(weight, "weights")
        if any(each.name == "block_size" and each.i for each in weight.attribute):
            assert convention.blocks, "it has blocks"
        elif (
            np.prod(model.constants[weight.input[1]].dims) > 1
            and convention.per_channel is not None
        ):
            assert layer.op_type in convention.per_channel, f"a {layer.op_type} has many scales"
    for layer in model.of_kind(*_LAYERS) if convention.bias == "float" else ():
        bias = layer.input[2:] and model.dequantizer(layer.input[2])
        assert not (bias and model.zero(bias)[0] is DType.INT32), "it has a quantized bias"
