"""Ways of spelling an operator that a toolchain's importer may not read, or may misread."""

from __future__ import annotations

from onnxc.dialects.onnx.traits import BROADCASTING, REDUCTIONS
from onnxc.ir.dtypes import INT64
from onnxc.ir.graph import Op, Value
from onnxc.ir.range_analysis import range_of
from onnxc.target.features.feature import counted_last, feature
from onnxc.target.features.kernels import all_axes, axes_of, list_of, several_axes

SHORT_TABLE = 64


@feature("(float[2,3] x) => (float[6] y) <int64[1] s = {-1}> { y = Reshape(x, s) }")
def inferred_sizes(op: Op) -> bool:
    """A Reshape's shape may hold 0 or -1."""
    return op.kind == "Reshape" and range_of(op.operands[-1]).low <= 0 and op.results[0].shape != ()


@feature("(float[4] x) => (float[2] y) { y = Slice<starts=[-2], ends=[9]>(x) }", opset=9)
def open_ends(op: Op) -> bool:
    """A Slice counts from the back, or ends beyond its axis."""
    if op.kind != "Slice" or (shape := op.operands[0].static_shape) is None:
        return False
    cuts = zip(list_of(op, "starts"), list_of(op, "ends"), axes_of(op) or range(len(shape)))
    return not all(0 <= start <= end <= shape[axis] for start, end, axis in cuts)


@feature("(float[4] x) => (float[3] y) { y = Slice<starts=[0], ends=[-1]>(x) }", opset=9)
def dropped_tails(op: Op) -> bool:
    """A Slice of a vector starts at 0, and counts its end from the back."""
    if op.kind != "Slice" or len(op.operands[0].shape or ()) != 1:
        return False
    return any(start == 0 > end for start, end in zip(list_of(op, "starts"), list_of(op, "ends")))


@feature("(float[3,3] x) => (float[2,2] y) { y = Slice<starts=[0,1], ends=[2,3]>(x) }", opset=9)
def several_cuts(op: Op) -> bool:
    """A Slice cuts several axes."""
    return op.kind == "Slice" and len(list_of(op, "starts")) > 1


@feature("(float[2] x) => (float[2] y) <float[2] c = {3,5}> { y = Sub(c, x) }")
def constant_first(op: Op) -> bool:
    """Its first operand is constant, and another is not."""
    is_constant = [value.const is not None for value in op.operands]
    return op.kind in BROADCASTING | {"MatMul"} and is_constant[0] and not all(is_constant)


@feature("(float[1,2] x) => (float[1,3] y) <float[1,1] c = {3}> { y = Concat<axis=1>(x, c) }")
def constant_parts(op: Op) -> bool:
    """A Concat has a constant part."""
    return op.kind == "Concat" and any(value.const for value in op.operands)


@feature("(float[3,2] x, int64 i) => (float[2] y) { y = Gather(x, i) }")
def scalar_indices(op: Op) -> bool:
    """A Gather's index has rank 0."""
    return op.kind == "Gather" and op.operands[1].shape == ()


@feature("(float[2,3] a, float[3] b) => (float[2] y) { y = MatMul(a, b) }")
def vectors(op: Op) -> bool:
    """A MatMul has an operand of rank 1."""
    return op.kind == "MatMul" and any(len(value.shape or ()) < 2 for value in op.operands)


@feature("(float[1,1,2] x, float[2] s) => (float[1,1,2] y) { y = PRelu(x, s) }", x=[[[-1, -1]]])
def spatial_slopes(op: Op) -> bool:
    """A PRelu's slope varies other than by channel."""
    if op.kind != "PRelu":
        return False
    x, slope = (value.shape for value in op.operands)
    sizes = enumerate(slope or (), len(x or ()) - len(slope or ()))
    return x is None or slope is None or any(size != 1 and axis != 1 for axis, size in sizes)


@feature("(float[3] x, float a, float b) => (float[3] y) { y = Clip(x, a, b) }", a=2)
def crossed_limits(op: Op) -> bool:
    """A Clip's minimum may be above its maximum."""
    low, high = (op.input(name) if op.kind == "Clip" else None for name in ("min", "max"))
    if low is None or high is None:
        return False
    return bool(range_of(low).high > range_of(high).low)


@feature("(float[2] x) => (float[2] y) { y = Max(x) }")
def single_operands(op: Op) -> bool:
    """A Concat, Max, Mean, Min or Sum has one operand."""
    return op.kind in ("Concat", "Max", "Mean", "Min", "Sum") and len(op.operands) == 1


@feature("(float[2] a, float[2] b, float[2] c) => (float[2] y) { y = Max(a, b, c) }", b=[3, 0])
def many_operands(op: Op) -> bool:
    """A Concat, Max, Mean, Min or Sum has over two operands."""
    return op.kind in ("Concat", "Max", "Mean", "Min", "Sum") and len(op.operands) > 2


@feature("(float[2] x) => (float y) { y = ReduceMax<keepdims=0>(x) }")
def scalar_outputs(op: Op) -> bool:
    """It gives a model's output of rank 0."""
    return any(_is_an_output(each) for each in op.results if each.shape == ())


@counted_last
@feature("(int64[2,3] x) => (int64[3,2] y) { y = Transpose(x) }")
def int64_outputs(op: Op) -> bool:
    """It gives a model's output of int64."""
    return any(_is_an_output(each) for each in op.results if each.dtype is INT64)


def _is_an_output(value: Value) -> bool:
    return any(user.kind == "return" for user in value.uses)


@feature("() => (float[2] y) <float[2] c = {1,2}> { y = Identity(c) }")
def constant_outputs(op: Op) -> bool:
    """It copies a constant to an output."""
    is_copy = op.kind == "Identity" or op.promises.separates
    return is_copy and op.operands[0].const is not None


@feature("(float[2] x) => (float[2] y, float[2] z) { y = Exp(x)  z = Identity(y) }")
def repeated_outputs(op: Op) -> bool:
    """It copies one output to another."""
    is_copy = op.kind == "Identity" or op.promises.separates
    return is_copy and _is_an_output(op.operands[0])


@feature("(float[2,3,2] x) => (float[2,1,1] y) { y = ReduceMax<axes=[1,2]>(x) }")
def several_reduced_axes(op: Op) -> bool:
    """A reduction has more than one axis."""
    return op.kind in REDUCTIONS and (len(axes_of(op)) > 1 or (all_axes(op) and several_axes(op)))


@feature("(float[3] x) => (float[2] y) <int64[2] i = {2,0}> { y = Gather(x, i) }")
def constant_indices(op: Op) -> bool:
    """A Gather's indices are constant."""
    return op.kind == "Gather" and op.operands[1].const is not None


@feature("(int64[2] i) => (float[2] y) <float[3] t = {4,5,6}> { j = Neg(i)  y = Gather(t, j) }")
def computed_indices(op: Op) -> bool:
    """A Gather's indices are neither constant nor an input."""
    # An input counts as it came, or cast.
    maker = op.operands[1].op if op.kind == "Gather" and not op.operands[1].const else None
    return maker is not None and (maker.kind != "Cast" or maker.operands[0].op is not None)


@feature("(int64[2] i) => (float[2] y) <float[3] t = {4,5,6}> { y = Gather(t, i) }")
def short_tables(op: Op) -> bool:
    """Run-time indices gather from anything but a constant matrix of 64 rows or more."""
    if op.kind != "Gather" or op.operands[1].const:
        return False
    table = op.operands[0].const
    return not (
        table and len(table.shape) == 2 and table.shape[0] >= SHORT_TABLE and not op.attr("axis")
    )


@feature("(float[2] x) => (float[2] y) <float p = {3}> { y = Pow(x, p) }", x=[-2, 2])
def negative_bases(op: Op) -> bool:
    """A Pow may raise a negative number, other than to square it."""
    if op.kind != "Pow" or range_of(op.operands[0]).low >= 0:
        return False
    powers = op.operands[1].const and op.operands[1].const.array()
    return powers is None or bool(((powers % 1 == 0) & (powers != 2)).any())


@feature(
    "(float[1,1,4,4] x, float[1,1,1,1] w) => (float[1,1,2,2] y) { y = Conv<strides=[3,3]>(x, w) }"
)
def strided_planes(op: Op) -> bool:
    """A one-channel Conv has a stride above 2, or both strides and dilations."""
    if op.kind != "Conv" or (op.operands[1].static_shape or ())[:2] != (1, 1):
        return False
    stride, dilation = (max(op.attr(name) or (1,)) for name in ("strides", "dilations"))
    return stride > 2 or min(stride, dilation) > 1


@feature(
    """(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1,1,2,2}> { y = Resize(x, "", s) }"""
)
def unusual_sampling(op: Op) -> bool:
    """A Resize is not PyTorch's nearest or linear one, or rounds a size."""
    if op.kind != "Resize" or op.version < 11:
        return False
    scales, sizes = op.input("scales"), op.operands[0].static_shape or ()
    factors = scales.const.array().tolist() if scales and scales.const else ()
    if not op.attr("axes") and any(size * factor % 1 for size, factor in zip(sizes, factors)):
        return True
    grid = op.attr("coordinate_transformation_mode")
    if op.attr("mode") == "nearest":
        return (grid, op.attr("nearest_mode")) != ("asymmetric", "floor")
    lengths = zip(sizes, op.results[0].shape or ())
    if grid == "pytorch_half_pixel" and any(old != new == 1 for old, new in lengths):
        return True  # ONNX then takes the first element, and PyTorch the middle.
    is_usual = op.attr("mode") == "linear" and not op.attr("antialias")
    return not (is_usual and grid in ("align_corners", "half_pixel", "pytorch_half_pixel"))


@feature("(float[2,3] x) => (float[3,3] y) <int64[4] p = {1,0,0,0}> { y = Pad(x, p) }")
def first_axis(op: Op) -> bool:
    """It works on, or moves, the first axis."""
    # A toolchain may take that for the batch.
    shape = (
        (op.results if op.kind == "Unsqueeze" else op.operands)[0].shape if op.operands else None
    )
    if op.kind == "Pad" and op.input("axes") is None:
        pads = list_of(op, "pads")
        return not pads or bool(pads[0] or pads[len(pads) // 2])
    if op.kind == "Transpose":
        return len(shape or ()) > 1 and (op.attr("perm") or (1,))[0] != 0
    return any(axis in (0, -len(shape or ())) for axis in axes_of(op))


@feature("(float[3] x) => (float[4] y) <int64[2] p = {-1,2}> { y = Pad(x, p) }")
def constant_crops(op: Op) -> bool:
    """A Pad's pads are constant, and one is negative."""
    return op.kind == "Pad" and min(list_of(op, "pads"), default=0) < 0


@feature("""(float[1,2,2,1] x) => (float[1,4,4,1] y) <float[4] s = {1,2,2,1}> {
    y = Resize<mode="cubic">(x, "", s) }""")
def outer_interpolation(op: Op) -> bool:
    """A linear Resize may scale more than the last three axes, or a cubic one than the last two."""
    if op.kind not in ("Resize", "Upsample") or op.attr("mode") == "nearest":
        return False
    before, after = op.operands[0].shape, op.results[0].shape
    if before is None or after is None:
        return True
    outer = max(len(before) - (2 if op.attr("mode") == "cubic" else 3), 0)
    scales = zip(axes_of(op) or range(len(before)), list_of(op, "scales"))
    is_scaled = any(scale != 1 and axis % len(before) < outer for axis, scale in scales)
    return is_scaled or before[:outer] != after[:outer]


@feature("(float[1,2] x, float[1] s) => (float[1,N] y) { y = Resize<axes=[1]>(x, , s) }", 18, s=[2])
def partial_scales(op: Op) -> bool:
    """A Resize has `axes`, and scales that are not constant."""
    scales = op.input("scales") if op.kind == "Resize" and op.attr("axes") else None
    return scales is not None and scales.const is None


@feature("""(float[2,2] x) => (float[2] y) { y = Einsum<equation="ii->i">(x) }""")
def unusual_equations(op: Op) -> bool:
    """An Einsum has capital letters, an ellipsis or a diagonal, or broadcasts."""
    if op.kind != "Einsum":
        return False
    terms = op.attr("equation").replace(" ", "").partition("->")[0].split(",")
    if any(term != term.lower() or len(set(term)) < len(term) for term in terms):
        return True
    axes = [pair for term, x in zip(terms, op.operands) for pair in zip(term, x.shape or ())]
    return any(size != 1 and (letter, 1) in axes for letter, size in axes)


@feature(
    """(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[1,1,2,2] w = {1,2,3,4}> {
    y = ConvTranspose<strides=[2,2], pads=[1,1,0,0], output_padding=[1,1]>(x, w) }"""
)
def uncropped_padding(op: Op) -> bool:
    """A ConvTranspose has pads, and adds more at the end of an axis than they take off."""
    pads, added = op.attr("pads") or (), op.attr("output_padding") or ()
    return any(pads) and any(more > less for more, less in zip(added, pads[len(added) :]))
