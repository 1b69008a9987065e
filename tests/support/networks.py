"""Small float networks with samples, drawn at random or built by hand, for `--quantize`."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnxc
from harness import assert_legal, session
from quantized_targets import random_section

RUNTIMES = ("qnn", "rknn", "openvino", "opencv-5.1", "tract", "tensorrt", "onnxruntime-1.20")
_ACTIVATIONS = ("Relu", "Relu", "HardSwish", "Gelu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid")


class Network:
    """`net.Conv(x, net.weight(8, 3, 1, 1))` adds that node, and gives the name of its result."""

    def __init__(self, seed=0):
        self.numbers = itertools.count()
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], []

    def constant(self, data):
        data = np.asarray(data)
        data = data.astype(np.float32) if data.dtype.kind == "f" else data
        self.constants.append(numpy_helper.from_array(data, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape):
        depth = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        return self.constant(self.random.normal(size=shape) / np.sqrt(depth))

    def __getattr__(self, kind):
        def add(*inputs, name=None, **attributes):
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            number = next(self.numbers)
            result = name or f"{kind}{number}"
            self.nodes.append(helper.make_node(kind, names, [result], result, **attributes))
            return result

        return add

    def dense(self, x, depth, columns, **name):
        return self.Add(self.MatMul(x, self.weight(depth, columns), **name), self.weight(columns))

    def conv(self, x, channels, columns, size=3, group=1, **attributes):
        w = self.weight(columns, channels // group, size, size)
        attributes.setdefault("pads", None if "auto_pad" in attributes else [size // 2] * 4)
        return self.Conv(x, w, self.weight(columns), group=group, **attributes)

    def region(self, build, inputs=()):
        """`build` gives the infos of the results."""
        outer, self.nodes = self.nodes, []
        results = build()
        graph, self.nodes = helper.make_graph(self.nodes, "body", inputs, results), outer
        return graph

    def model(self, inputs, *outputs):
        """An input is its shape, if it is a float, or else its info."""
        infos = [info(n, s) if isinstance(s, list) else s for n, s in inputs.items()]
        results = [onnx.ValueInfoProto(name=each) for each in outputs]
        graph = helper.make_graph(self.nodes, "g", infos, results, self.constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        return onnx.shape_inference.infer_shapes(model)


def info(name, shape=None, type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, type, shape)


def samples(*shape, count=16, seed=0, scale=1):
    data = np.random.default_rng([seed, 1]).normal(size=(count, *shape)) * scale
    return [{"x": each} for each in data.astype(np.float32)]


def results(model, feeds):
    running = session(model)
    found = zip(*(running.run(None, feed) for feed in feeds))
    return [np.concatenate(each) for each in found]


def decibels(want, got):
    return 10 * np.log10(want.var() / (np.square(got - want).mean() + 1e-30))


def snr(source, output, feeds):
    """That of the worst output."""
    return min(map(decibels, results(source, feeds), results(output, feeds)))


def _image_network(net, draw):
    channels, size = draw.choice([3, 8]), draw.choice([6, 8])
    shape, x = [draw.choice([1, 2]), channels, size, size], "x"
    for _ in range(draw.randint(1, 3)):
        columns, before = draw.choice([channels, 8, 16]), x
        group = draw.choice([1, 1, np.gcd(channels, columns).item()])
        if draw.random() < 0.15:
            w = net.weight(channels, columns // group, 1, 1)
            x = net.ConvTranspose(x, w, net.weight(columns), group=group)
        else:
            padding = {"auto_pad": "SAME_UPPER"} if draw.random() < 0.2 else {}
            x = net.conv(x, channels, columns, draw.choice([1, 3]), group, **padding)
        x = net.Add(x, before) if columns == channels and draw.random() < 0.5 else x
        x, channels = _activation(net, draw, x), columns
        if (move := draw.randrange(6)) == 0:
            x = net.MaxPool(x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
        elif move == 1:
            x, channels = net.Concat(x, net.conv(x, channels, 8, 1), axis=1), channels + 8
        elif move == 2:
            x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), channels, channels, 1)))
    if draw.random() < 0.3:
        x = net.Gemm(
            net.Flatten(x), net.weight(10, channels * size**2), net.weight(10), transB=1, alpha=0.5
        )
    return shape, x


def _token_network(net, draw):
    width = draw.choice([24, 32, 64])
    shape, x = [1, draw.choice([5, 16]), width], "x"
    shared = net.weight(width, width)
    for _ in range(draw.randint(1, 2)):
        if draw.random() < 0.5:
            x = net.LayerNormalization(x, net.random.uniform(0.5, 2, width), net.weight(width))
        if (kind := draw.randrange(5)) == 0:
            q, k, v = (net.dense(x, width, width) for _ in range(3))
            scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), width**-0.5)
            mask = np.triu(np.full((shape[1],) * 2, draw.choice([0.0, -3.4e38, -1e4])), 1)
            x = net.Add(x, net.MatMul(net.Softmax(net.Add(scores, mask)), v))
        elif kind == 1:
            x = net.MatMul(net.Tanh(net.MatMul(x, shared)), shared)
        elif kind == 2:
            x = net.MatMul(net.weight(shape[1], shape[1]), net.dense(x, width, width))
        elif kind == 3:
            x = _row_by_row(net, x, width)
        else:
            x = net.dense(_activation(net, draw, net.dense(x, width, 64)), 64, width)
    return shape, x


def _row_by_row(net, x, width):
    row = info(f"row of {x}", [1, width])
    body = net.region(lambda: [info(net.Tanh(net.dense(row.name, width, width)))], [row])
    return net.Scan(x, body=body, num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1])


def _activation(net, draw, x):
    if (choice := draw.randrange(8)) < 2:
        return net.Clip(x, 0.0, 6.0) if choice else net.Mul(x, net.Sigmoid(x))
    return x if choice == 2 else getattr(net, draw.choice(_ACTIVATIONS))(x)


def _options(draw, net):
    options = {
        "quantize": draw.choice(["int8"] * 5 + ["int16", "int8-weights", "int4-weights"]),
        "min_snr": draw.choice([None, None, 20, 20, 35]),
    }
    if (target := draw.randrange(5)) < 2:
        options["runtime"] = draw.choice(RUNTIMES)
    elif target == 2:
        graph = SimpleNamespace(
            random=draw,
            is_symmetric=True,
            pick=lambda *items: draw.choice(items),
            some=lambda items: [each for each in items if draw.random() < 0.5],
            chance=lambda: draw.random() < 0.5,
            between=draw.randint,
        )
        options["target_file"] = {"quantization": random_section(graph)}
    elif target == 3:
        options["target_opset"] = draw.choice([10, 11, 13, 17, 21])
    if draw.random() < 0.1:
        options["keep_float"] = [draw.choice(net.nodes).name]
    return options


def trial(seed):
    """Quantizes a random network with random options. Returns "agreed" or "refused"."""
    draw, net = random.Random(seed), Network(seed)
    shape, result = draw.choice([_image_network, _token_network])(net, draw)
    source, options = net.model({"x": shape}, result), _options(draw, net)
    feeds = samples(*shape, count=12, seed=seed)
    try:
        result = onnxc.compile(source, inputs=feeds, **options)
    except onnxc.CompileError as error:
        errors = [each for each in error.diagnostics if each.severity == "error"]
        assert {each.code for each in errors} <= {"not-quantizable", "over-budget"}, error
        return "refused"
    assert_legal(result.model, result.opset)
    # What was written is what was measured, on the samples that were held out.
    reported = min(each.snr for each in result.quantization.outputs)
    assert snr(source, result.model, feeds[3::4]) > min(reported, 60) - 1.5, options
    assert reported >= (options["min_snr"] or 12), options
    return "agreed"
