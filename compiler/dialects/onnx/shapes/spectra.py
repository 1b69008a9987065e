"""Shapes of Fourier transforms, and of the weights that go with them."""

from __future__ import annotations

from onnxc.ir.dims import Dim, new_size, quotient
from onnxc.ir.errors import MalformedError
from onnxc.ir.graph import Op, Value
from onnxc.ir.parameters import entries, normalized_axis, shape_of
from onnxc.ir.shapes import Shapes, shapes, unknown_sizes, with_axis


def _scalar(value: Value | None) -> Dim:
    found = entries(value)
    if len(found) != 1:
        raise MalformedError(f"it has {len(found)} numbers where it takes one")
    return found[0]


def _size(value: Value | None) -> Dim:
    """A size that arrives as data. Unless it is a constant, it may not be a valid one."""
    return _scalar(value) if value and value.const is not None else new_size()


@shapes("DFT")
def _transform(op: Op) -> Shapes:
    signal, given = shape_of(op.inputs[0])[:-1], op.input("dft_length")
    is_to_real = op.attr("onesided") and op.attr("inverse")
    parts = 1 if is_to_real else 2
    axis = op.attr("axis") if op.version < 20 else -2
    if (operand := op.input("axis")) is not None:
        axis = _scalar(operand)
    if not isinstance(axis, int):
        return [(*unknown_sizes(len(signal)), parts)]
    axis = normalized_axis(axis, len(signal) + 1)
    if axis == len(signal):
        raise MalformedError("its axis is the last, which holds the parts of a complex number")
    length = _size(given) if given else 2 * (signal[axis] - 1) if is_to_real else signal[axis]
    bins = quotient(length, 2) + 1 if op.attr("onesided") and not is_to_real else length
    return [(*with_axis(signal, axis, bins), parts)]


@shapes("STFT")
def _short_time_transform(op: Op) -> Shapes:
    signal, step = shape_of(op.inputs[0]), _size(op.inputs[1])
    window, given = op.input("window"), op.input("frame_length")
    if len(signal) not in (2, 3):
        raise MalformedError(f"its signal has rank {len(signal)}, and not 3")
    if isinstance(step, int) and step < 1:
        raise MalformedError("its frame step is not positive")
    if window and len(shape_of(window)) != 1:
        raise MalformedError("its window is not a list")
    length = _size(given) if given else signal[1]
    if window and not (given and given.const is not None):
        length = shape_of(window)[0]
    bins = quotient(length, 2) + 1 if op.attr("onesided") else length
    return [(signal[0], quotient(signal[1] - length + step, step), bins, 2)]


@shapes("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(op: Op) -> Shapes:
    return [(_size(op.inputs[0]),)]


@shapes("MelWeightMatrix")
def _mel_weights(op: Op) -> Shapes:
    return [(quotient(_size(op.inputs[1]), 2) + 1, _size(op.inputs[0]))]
