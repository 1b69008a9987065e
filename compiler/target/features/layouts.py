"""What misleads an importer that moves channels last, and then guesses where it has done so."""

from __future__ import annotations

from itertools import permutations
from typing import TypeAlias

from onnxc.ir.graph import Op
from onnxc.target.features.feature import feature
from onnxc.target.features.kernels import axes_of

Lengths: TypeAlias = tuple[int, ...]

_ARITHMETIC = {"Add", "Div", "Max", "Min", "Mul", "Pow", "Sub"}
_ACTIVATIONS = {"Clip", "Elu", "Gelu", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"}
_MOVERS = {"Add", "AveragePool", "Conv", "ConvTranspose", "MaxPool", "Resize", "Transpose"}
"""They may draw their operand into the other layout."""
_FOLLOWERS = {"Concat", "Mul", "Unsqueeze", "return"}
"""They read a sum only after the layers have."""
_TAKES_IMAGES = _ARITHMETIC | _ACTIVATIONS | {"AveragePool", "Concat", "Conv", "MaxPool"}
"""From the shapes around these, an importer can tell that it has left an operand rotated."""
_NARROW_IMAGE, _FEW_CHANNELS = 4, 8


def _at_rank_four(shape: Lengths) -> Lengths:
    return (1,) * (4 - len(shape)) + shape


def _rotated(shape: Lengths) -> Lengths:
    """With its channels last."""
    batch, channels, *image = _at_rank_four(shape)
    return batch, *image, channels


def _broadcasts_to(shape: Lengths, whole: Lengths) -> bool:
    return all(ours in (1, theirs) for ours, theirs in zip(_at_rank_four(shape), whole))


def _looks_rotated(shape: Lengths) -> bool:
    return min(shape[1:3]) > _NARROW_IMAGE and shape[3] <= _FEW_CHANNELS


@feature("(float[1,1,1,3] a, float[1,1,3,1] b) => (float[1,1,3,3] y) { y = Mul(a, b) }")
def ambiguous_broadcasts(op: Op) -> bool:
    """At rank 4, an operand would also fit with the channels at the other end."""
    result = op.results[0].static_shape if op.kind in _ARITHMETIC else None
    if result is None or len(result) != 4:
        return False
    shapes = [_at_rank_four(value.static_shape or ()) for value in op.operands]
    images = (shape for shape, value in zip(shapes, op.operands) if value.const)
    if any(max(each[2:]) > 1 and _broadcasts_to(each, _rotated(result)) for each in images):
        return True
    return result not in shapes and any(
        _broadcasts_to(_rotated(one), other) or _broadcasts_to(one, _rotated(other))
        for one, other in permutations(shapes, 2)
    )


@feature(
    """(float[1,6,6,4] x) => (float[1,6,6,4] y) {
    n = Neg(x)  c = Concat<axis=1>(x, n)  a, b = Split<axis=1>(c)  y = Sub(a, b) }"""
)
def ambiguous_cuts(op: Op) -> bool:
    """It cuts or joins the channels of an image up to 8 wide, or the rows of up to 8 channels."""
    data = op.operands[0].static_shape if op.kind in ("Concat", "Slice", "Split") else None
    if data is None or len(data) != 4:
        return False
    if op.kind == "Slice":  # Only one that leaves a single plane is misread.
        axes = [axis for axis, length in enumerate(op.results[0].shape or ()) if length == 1]
    else:
        axes = [axis % 4 for axis in axes_of(op)]
    return (1 in axes and _looks_rotated(data)) or (2 in axes and _looks_rotated(_rotated(data)))


@feature(
    """(float[1,2,3,3] x) => (float[1,2,3,3] y) {
    p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  s = Add(p, x)  m = ReduceMean<axes=[1]>(s)
    q = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(s)  y = Mul(q, m) }"""
)
def shared_sums(op: Op) -> bool:
    """A sum of rank 4 is read both by a layer or an Add, and by what needs its channels first."""
    if op.kind != "Add" or len(op.results[0].shape or ()) != 4:
        return False
    users = list(op.results[0].uses)
    if len(users) == 1 and users[0].kind in _ACTIVATIONS:
        users = list(users[0].results[0].uses)
    kinds = {user.kind for user in users} - _FOLLOWERS
    return bool(kinds & _MOVERS and kinds - _MOVERS)


@feature(
    """(float[1,2,3,4] x) => (float[12] y)
    <int64[2] s = {0,0}, int64[2] a = {2,3}, int64[1] f = {-1}> {
    p = MaxPool<kernel_shape=[2,1], pads=[1,0,0,0]>(x)  c = Slice(p, s, a, a)  y = Reshape(c, f) }
    """
)
def unchecked_cuts(op: Op) -> bool:
    """A Slice or a Split of rank 4 is read by what takes any layout, as a Reshape does."""
    if op.kind not in ("Slice", "Split") or len(op.operands[0].static_shape or ()) != 4:
        return False
    return any(user.kind not in _TAKES_IMAGES for value in op.results for user in value.uses)


@feature(
    """(float[2,3,3] x, float[3,2] w) => (float[2,3,2] y) {
    t = Transpose<perm=[0,2,1]>(x)  y = MatMul(t, w) }"""
)
def transposed_inputs(op: Op) -> bool:
    """For a MatMul, a Transpose moves the last axis of an input to second place."""
    order = op.attr("perm") if op.kind == "Transpose" else None
    if not order or len(order) < 3 or op.operands[0].op or op.operands[0].const:
        return False
    is_rotation = tuple(order) == (0, len(order) - 1, *range(1, len(order) - 1))
    return is_rotation and any(user.kind == "MatMul" for user in op.results[0].uses)


@feature(
    "(float[1,4,1,2] x) => (float[1,2,1,2] y) <float[2,2,1,1] w = {1,2,3,4}> "
    "{ y = Conv<group=2>(x, w) }"
)
def square_groups(op: Op) -> bool:
    """A Conv has groups of as many channels as its image is wide, and of more than one."""
    shape = op.operands[0].static_shape if op.kind == "Conv" else None
    groups = op.attr("group") or 1
    return bool(shape and len(shape) == 4 and 1 < groups < shape[1] == groups * shape[3])


@feature(
    """(float[1,2,1,2] x) => (float[1,2,1,2] y) <float[2] s = {1,4}> {
    y = BatchNormalization(x, s, s, s, s) }"""
)
def square_norms(op: Op) -> bool:
    """A BatchNormalization has as many channels as its last axis is long."""
    shape = op.operands[0].static_shape if op.kind == "BatchNormalization" else None
    return bool(shape and len(shape) > 2 and 1 < shape[1] == shape[-1])
