"""A random graph whose values are quantized. quantized_layers.py has its layers, in every form.

Each grid is drawn after the data that it rounds, and again until no number is near a tie. So
a right compilation gives the very same levels, however it orders its sums, and no flip is forgiven.
"""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from onnx.numpy_helper import to_array

from graphs import Graph, Unfit, Value, code, require

FORMS = ("pairs", "pairs", "pairs", "operators", "operators", "integers", "dynamic", "weights")
_NEAR_A_TIE = 4e-3
_FINEST = 2e-3
"""A step is far longer than the tolerance for floats."""


@dataclass(frozen=True)
class Grid:
    """The zero point has the storage type."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int | None = None
    block: int | None = None

    @property
    def dtype(self):
        return self.zero.dtype

    def spread(self, shape):
        scale, zero = self.scale, self.zero.astype(np.float32)
        if self.block:
            return (
                p.take(np.arange(shape[self.axis]) // self.block, self.axis) for p in (scale, zero)
            )
        lengths = [-1 if axis == self.axis else 1 for axis in range(len(shape))]
        return (p.reshape(lengths) for p in (scale, zero))

    def is_clear_of_ties(self, data):
        scale, _ = self.spread(data.shape)
        return bool((np.abs(data / scale % 1 - 0.5) > _NEAR_A_TIE).all())

    def levels(self, data):
        scale, zero = self.spread(data.shape)
        if "float" in self.dtype.name:
            return np.asarray(data / scale).astype(self.dtype)
        info = ml_dtypes.iinfo(self.dtype)
        return np.asarray((np.rint(data / scale) + zero).clip(info.min, info.max)).astype(
            self.dtype
        )

    def numbers(self, levels):
        scale, zero = self.spread(levels.shape)
        return np.asarray((levels.astype(np.float32) - zero) * scale, scale.dtype)


@dataclass
class Quantized:
    levels: Value
    grid: Grid
    parameters: list
    """The scale and the zero point, as operands."""
    shared: Value | None = None
    """A DequantizeLinear's result that later readers may share."""

    @property
    def shape(self):
        return self.levels.shape

    @property
    def rank(self):
        return self.levels.rank

    @property
    def operands(self):
        return [self.levels, *self.parameters]


class QuantizedGraph(Graph):
    def __init__(self, random, opset, **promises):
        super().__init__(random, opset, **promises)
        self.usual_form = self.pick(*FORMS)
        self.usual_dtype = self.pick(np.uint8, np.int8, np.uint8, np.int8, np.uint16, np.int16)
        self.is_symmetric = self.chance()
        self.edit = self.pick(*[None] * 8, "dequantize", "keep_float")
        self.tensors, self.depth = [], 0
        self.is_regular = True
        """Whether all parameters are constant, and each rounding is a pair with one scale."""
        self.is_unhindered = self.is_halved = False
        """Whether its target has nothing but a convention, and whether that has few digits."""
        self.integer_layers = 0
        """Those whose two factors are on fixed grids."""
        self.plain = {}
        """By name, what a float is where nothing is rounded. For levels it is a float too."""
        self.slack = {}
        """By name, the most that dropping any roundings can move the numbers."""
        self.steps = {}
        """By name, the scale of levels."""

    def form(self, *possible):
        form = self.pick(*FORMS) if self.chance(5) else self.usual_form
        return form if form in possible else "pairs"

    def given(self, data, symbolic=True):
        if not self.chance(25):
            return self.constant(data)
        self.is_regular = False
        return self.input(data, symbolic)

    # Nodes.

    def add(self, kind, *inputs, gain=1.0, known=None, **parameters):
        """`gain` is the most that it magnifies an error of an operand."""
        count = len(self.results)
        first = super().add(kind, *inputs, known=known, **parameters | {"exact": False})
        require(first.data.size)
        slack = gain * sum(self.slack.get(x.name, 0) for x in inputs if x)
        self.slack |= {each.name: slack for each in self.results[count:]}
        if self.edit == "dequantize" and known is None and slack:
            self._run_unrounded(self.nodes[-1], [x for x in inputs if x])
        return first

    def _run_unrounded(self, node, inputs):
        data = {each.name: to_array(each) for each in self.initializers if each.name in node.input}
        data |= {name: self.feed[name] for name in node.input if name in self.feed}
        data |= {x.name: self.plain.get(x.name, x.data) for x in inputs}
        self.plain |= zip(node.output, self.run(node, [Value(*each) for each in data.items()]))

    def inherit(self, value, source, more=0.0):
        """It stands for the same numbers."""
        self.slack[value.name] = self.slack.get(source.name, 0) + more
        self.plain[value.name] = self.plain.get(source.name, source.data)
        return value

    @contextmanager
    def aside(self):
        """The nodes of this block only find out what another form will give."""
        outer = self.nodes, self.results
        self.nodes, self.results, self.depth = [], [], self.depth + 1
        try:
            yield
        finally:
            (self.nodes, self.results), self.depth = outer, self.depth - 1

    # Grids.

    def storage_type(self, bytes_only=False):
        dtype = np.dtype(self.pick(np.uint8, np.int8) if self.chance(12) else self.usual_dtype)
        return np.dtype(f"{dtype.kind}1") if bytes_only else dtype

    def grid_for(self, data, dtype, axis=None, starts_at_zero=False):
        """It may saturate, unless the model is to be taken out of quantization."""
        info, numbers = np.iinfo(dtype), self.numbers()
        shape, middle = [] if axis is None else [data.shape[axis]], (info.max + info.min + 1) // 2
        reach, span = max(float(np.abs(data).max()), 0.3), 127 if info.bits == 8 else 400
        require(reach < 500)
        for _ in range(12):
            zero = np.full(shape, middle)
            if starts_at_zero:
                zero = np.full(shape, info.min)
            elif not self.is_symmetric:
                ends = [info.min + 300, info.max - 300] * (info.bits > 8 and not self.edit)
                zero = numbers.choice([middle, *ends]) + numbers.integers(-30, 31, shape)
            scale = reach / span * numbers.uniform(1.5 if self.edit else 0.7, 1.8, shape)
            grid = Grid(np.asarray(scale, np.float32), np.asarray(zero, dtype), axis)
            if grid.is_clear_of_ties(data) and (grid.scale > _FINEST).all():
                return grid
        raise Unfit

    def parameters(self, grid):
        scale, zero = grid.scale, grid.zero
        if grid.axis is None and self.chance(12):
            scale, zero = scale.reshape(1), zero.reshape(1)
        return [self.given(scale, False), self.constant(zero)]

    def _convert(self, kind, x, q, known):
        """By QuantizeLinear or DequantizeLinear, in one of their spellings."""
        grid, (scale, zero) = q.grid, q.parameters
        is_microsofts = (grid.dtype.itemsize == 2 and self.opset < 21) or (
            grid.dtype in (np.int8, np.uint8) and not grid.block and self.chance(30)
        )
        require(grid.axis is None or is_microsofts or self.opset >= 13)
        attributes = {"axis": grid.axis, "block_size": grid.block}
        if grid.axis is not None:
            attributes["axis"] = self.maybe_negative(grid.axis, x.rank)
        if not grid.zero.astype(int).any() and self.chance(4):
            if kind == "DequantizeLinear" or grid.dtype == np.uint8:
                zero = None
            elif self.opset >= 21 and not is_microsofts:
                zero, attributes["output_dtype"] = None, code(grid.dtype)
        kind = "com.microsoft." * is_microsofts + kind
        return self.add(kind, x, scale, *[zero] * bool(zero), known=[known], **attributes)

    # Tensors, each of which is a float or is quantized.

    def floats(self, x):
        if not isinstance(x, Quantized):
            return x
        if x.shared and self.chance():
            return x.shared
        y = self._convert("DequantizeLinear", x.levels, x, x.grid.numbers(x.levels.data))
        if x.levels.name in self.plain:
            self.inherit(y, x.levels)
        x.shared = x.shared if self.depth else y
        return y

    def rounded(self, x, grid=None, make=None, dtype=None, may_clip=False):
        """`make` adds the node that gives the levels, from their parameters and their data.

        With `may_clip`, the grid may stand for a Relu that a quantizer has dropped.
        """
        clips = grid is None and may_clip and self.chance(5)
        if grid is None:
            is_listed = not make and not self.edit and x.rank > 0 and self.chance(40)
            axis = self.between(0, x.rank - 1) if is_listed else None
            grid = self.grid_for(x.data, dtype or self.storage_type(), axis, clips)
        require(x.exact or grid.is_clear_of_ties(x.data))
        self.is_regular &= grid.axis is None
        q = Quantized(x, grid, self.parameters(grid))
        known = grid.levels(x.data)
        levels = (
            make(q.parameters, [known]) if make else self._convert("QuantizeLinear", x, q, known)
        )
        self.inherit(levels, x, float(grid.scale.max()))
        self.steps[levels.name] = float(grid.scale.min())
        if clips:
            self.plain[levels.name] = np.maximum(self.plain[levels.name], 0)
        elif self.edit:
            require((np.abs(grid.numbers(known) - x.data) <= grid.scale).all())
        return replace(q, levels=levels)

    def quantized(self, x, dtype=None):
        """With one scale, and in that storage type."""
        if isinstance(x, Quantized) and x.grid.axis is None and dtype in (None, x.grid.dtype):
            return x
        x = replace(self.floats(x), exact=False)
        return self.rounded(x, self.grid_for(x.data, dtype or self.storage_type()))

    def new_tensor(self, shape):
        """An input: mostly floats, which may lie exactly on ties, or else levels."""
        data = self.numbers().normal(size=shape).astype(np.float32)
        grid = self.grid_for(data, self.storage_type())
        if self.chance(10):
            self.is_regular = False
            return Quantized(self.input(grid.levels(data)), grid, self.parameters(grid))
        if self.chance(6):
            grid = replace(grid, scale=np.asarray(2 ** np.ceil(np.log2(grid.scale)), np.float32))
            return self.rounded(self.input(np.rint(data * 2 / grid.scale) * grid.scale / 2), grid)
        return self.input(data)

    def tensor(self, ranks=(1, 4)):
        """Mostly the latest."""
        fitting = [each for each in self.tensors if ranks[0] <= each.rank <= ranks[1]]
        if fitting and not self.chance(12):
            return self.pick(*fitting) if self.chance(4) else fitting[-1]
        rank = self.pick(ranks[1], self.between(*ranks))
        return self.new_tensor([self.pick(1, 2), *self.between(2, 4, 3)][-rank:])

    def weight(self, shape, axis=None, dtype=None, block=None, stored=False):
        """With a scale for all, along `axis`, or for blocks. Unless `stored`, it may be a float."""
        dtype, numbers = np.dtype(dtype or self.pick(np.int8, np.int8, np.uint8)), self.numbers()
        axis = axis if block or self.chance() else None
        info, each = ml_dtypes.iinfo(dtype), [] if axis is None else [shape[axis]]
        if block:
            each = [-(-size // block) if n == axis else size for n, size in enumerate(shape)]
        middle, half = (info.max + info.min + 1) // 2, 2 ** (info.bits - 1)
        zero = np.full(each, middle)
        if not self.is_symmetric and self.chance():
            zero = zero + numbers.integers(-3, 4, [] if stored else each)
        scale = np.asarray(numbers.uniform(0.3, 1, each) / half, np.float32)
        grid = Grid(scale, np.asarray(zero).astype(dtype), axis, block)
        width = self.pick(half, half, half // 2)
        levels = np.asarray(numbers.integers(middle - width, middle + width, shape)).astype(dtype)
        if stored or info.bits < 8 or not self.chance(6):
            return Quantized(self.constant(levels), grid, self.parameters(grid))
        scale, _ = grid.spread(shape)
        trained = grid.numbers(levels) + scale * numbers.uniform(-0.4, 0.4, shape)
        q = Quantized(self.constant(trained.astype(np.float32)), grid, self.parameters(grid))
        return replace(q, levels=self._convert("QuantizeLinear", q.levels, q, levels))
