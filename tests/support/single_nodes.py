"""Models of one com.microsoft node, whose operands are given as arrays."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import check, parse, run


class Fed:
    """An operand that arrives at run time. The axes that are listed have symbolic lengths."""

    def __init__(self, data, *symbolic):
        self.data, self.symbolic = np.asarray(data), symbolic


def spread(dtype, *shape, bits=8):
    """Integers all over the range of so many bits."""
    low = -(2 ** (bits - 1)) if np.dtype(dtype).name.startswith("int") else 0
    numbers = np.random.default_rng([bits, *shape]).integers(low, low + 2**bits, shape)
    return np.asarray(numbers).astype(dtype)


def single(kind, *operands, outputs=1, **attributes):
    """A model and its feed. The outputs are left for the compiler to infer."""
    model, feed = parse("() => () {}", 21, ', "com.microsoft": 1'), {}
    names = ["" if each is None else f"x{n}" for n, each in enumerate(operands)]
    for name, each in zip(names, operands):
        if isinstance(each, Fed):
            data = feed[name] = each.data
            shape = [f"{name}_{n}" if n in each.symbolic else d for n, d in enumerate(data.shape)]
            dtype = helper.np_dtype_to_tensor_dtype(data.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        elif each is not None:
            data = np.asarray(each, np.float32 if isinstance(each, float) else None)
            model.graph.initializer.append(numpy_helper.from_array(data, name))
    results = [f"y{n}" for n in range(outputs)]
    node = helper.make_node(kind, names, results, domain="com.microsoft", **attributes)
    model.graph.node.append(node)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    return model, feed


def check_lowered(case, rule, want=None, targets=(21, 13, 9, 7), **options):
    """As `check`, without the domain. The right results are `want`, or onnxruntime's."""
    model, feed = case
    want = run(model, feed) if want is None else want
    return check(
        model, feed, targets=targets, oracle=lambda *_: want, rule=rule, without="com.microsoft",
        **options,
    )  # fmt: skip


def weight_bytes(model):
    return sum(each.ByteSize() for each in model.graph.initializer)
