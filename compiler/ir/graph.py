"""Values, operators, regions and modules."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, final

from onnxc.ir.dims import Dim
from onnxc.ir.dtypes import UNDEFINED, DType
from onnxc.ir.padding import Extent, Padding
from onnxc.ir.ranges import Range
from onnxc.ir.schemas import Formal, Schema, Trait
from onnxc.ir.tensors import OpenFile, Tensor
from onnxc.ir.types import OPEN, Shape, TensorType, Type
from onnxc.support.diagnostics import Log

if TYPE_CHECKING:
    from pathlib import Path

    import onnx


@final
class Value:
    """The result of an operator, an input of a region, or a constant, which belongs to no region.

    Inference fills in what is known beyond the type: `const` if that is all of the data,
    `elements` for a small integer tensor with symbolic entries, and `range` for its numbers, of
    which `promised` is the part that inference cannot find. `declared` is the source's note on it,
    and `trusted` what is assumed of that note. A rule's result `replaces` another value. One that
    is computed `from_shapes` and constants alone would be a constant if shapes were fixed. The
    `extent` of a padded one says which of its elements are real.
    """

    __slots__ = (
        *("trusted", "const", "declared", "elements", "extent", "from_shapes", "name", "op"),
        *("promised", "range", "replaces", "type", "uses"),
    )

    def __init__(self, type: Type = OPEN, name: str = "") -> None:
        self.type, self.name = type, name
        self.op: Op | None = None
        self.uses: dict[Op, None] = {}
        self.const: Tensor | None = None
        self.elements: tuple[Dim, ...] | None = None
        self.extent: Extent | None = None
        self.from_shapes = False
        self.range: Range | None = None
        self.promised: Range | None = None
        self.replaces: Value | None = None
        self.declared: onnx.ValueInfoProto | None = None
        self.trusted: Type | None = None

    @staticmethod
    def constant(tensor: Tensor, name: str = "") -> Value:
        value = Value(TensorType(tensor.dtype, tensor.shape), name)
        value.const = tensor
        return value

    @property
    def is_literal(self) -> bool:
        return self.op is None and self.const is not None

    @property
    def dtype(self) -> DType:
        return self.type.dtype if isinstance(self.type, TensorType) else UNDEFINED

    @property
    def shape(self) -> Shape | None:
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        shape: Any = self.shape
        return shape if shape is not None and all(type(dim) is int for dim in shape) else None

    def before(self, kinds: Collection[str]) -> Value:
        """The value from which it comes through operators of these kinds, as their first input."""
        value = self
        while value.op and value.op.kind in kinds:
            value = value.op.operands[0]
        return value

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


class Origin(NamedTuple):
    """The source node that an operator is, or helps to replace."""

    operator: str = ""
    name: str = ""
    first_output: str = ""
    doc: str = ""
    metadata: tuple[tuple[str, str], ...] = ()

    @property
    def kind(self) -> str:
        """The operator without its version."""
        return self.operator.partition("-")[0]

    @property
    def node(self) -> tuple[str, str]:
        """How diagnostics name it. A node without a name goes by its first output."""
        return self.operator, self.name or self.first_output


class Maker(Enum):
    """Who made an operator."""

    SOURCE = auto()
    REPAIR = auto()
    """It is the source's, with operands of other types."""
    RULE = auto()


class Promises(NamedTuple):
    """What the maker of an operator knows, and inference cannot."""

    excused: tuple[str, ...] = ()
    """Features that the target avoids, but whose wrong results the operators around it replace."""
    separates: bool = False
    """It is a copy that gives a region a result of its own, so it is neither dropped nor shared."""
    lossless: bool = False
    """It is a conversion that changes no value."""


NO_PROMISES = Promises()


class Op:
    """One operator at one version. An operator that no dialect knows has no schema."""

    __slots__ = (
        *("attrs", "domain", "inputs", "kind", "maker"),
        *("origin", "outputs", "promises", "regions", "schema"),
    )

    def __init__(
        self,
        kind: Schema | str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value | None],
        attrs: dict[str, Any],
        origin: Origin,
        regions: dict[str, Region] | None = None,
        maker: Maker = Maker.RULE,
        promises: Promises = NO_PROMISES,
    ) -> None:
        self.schema = kind if isinstance(kind, Schema) else None
        self.kind = kind.kind if isinstance(kind, Schema) else kind
        self.domain = kind.domain if isinstance(kind, Schema) else kind.rpartition(".")[0]
        self.inputs, self.outputs, self.attrs = list(inputs), list(outputs), attrs
        self.origin, self.regions = origin, regions or {}
        self.maker, self.promises = maker, promises
        # Some of onnxruntime's own kernels count their inputs, the blank ones included.
        schema = self.schema if self.schema and self.schema.dialect.is_standard else None
        required = schema.input_counts.start if schema else len(self.inputs)
        while len(self.inputs) > required and self.inputs[-1] is None:
            self.inputs.pop()

    def like(
        self,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value | None],
        schema: Schema | None = None,
        attrs: dict[str, Any] | None = None,
    ) -> Op:
        """A detached operator that stands for this one, on other values or at another version."""
        kind, attrs = schema or self.schema or self.kind, self.attrs if attrs is None else attrs
        return Op(
            kind, inputs, outputs, attrs, self.origin, self.regions, self.maker, self.promises
        )

    def has(self, trait: Trait) -> bool:
        return self.schema is not None and trait in self.schema.traits

    @property
    def is_from_rule(self) -> bool:
        return self.maker is Maker.RULE

    @property
    def names(self) -> set[str]:
        """Those by which a user can choose it: its kind, and its source node's kind and names."""
        origin = self.origin
        return {self.kind, origin.kind, origin.name, origin.first_output} - {""}

    @property
    def version(self) -> int:
        return self.schema.version if self.schema else 0

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    @property
    def results(self) -> list[Value]:
        """The outputs that are present."""
        return [value for value in self.outputs if value is not None]

    @property
    def reads(self) -> list[Value]:
        """Its operands, and those of everything in its regions."""
        return [v for op in self.walk() for v in op.operands] if self.regions else self.operands

    @property
    def arguments(self) -> list[Value]:
        """The inputs of its regions."""
        return [value for region in self.regions.values() for value in region.inputs]

    def attr(self, name: str) -> Any:
        """An attribute or its default. None if there is neither."""
        if name in self.attrs:
            return self.attrs[name]
        return self.schema.defaults.get(name) if self.schema else None

    def input(self, name: str) -> Value | None:
        """The input that the schema calls `name`. None if it is absent or not in this version."""
        index = self.schema.positions.get(name) if self.schema else None
        return self.inputs[index] if index is not None and index < len(self.inputs) else None

    def typed_inputs(self) -> list[tuple[Formal, Value]]:
        schema = self.schema
        return [(schema.input(i), v) for i, v in enumerate(self.inputs) if v] if schema else []

    def typed_outputs(self) -> list[tuple[Formal, Value]]:
        schema = self.schema
        return [(schema.output(i), v) for i, v in enumerate(self.outputs) if v] if schema else []

    def of_type(self, *variables: str) -> tuple[list[Value], list[Value]]:
        """The operands, and the results, that have one of these type variables."""
        operands = [v for formal, v in self.typed_inputs() if formal.variable in variables]
        return operands, [v for formal, v in self.typed_outputs() if formal.variable in variables]

    def walk(self) -> Iterator[Op]:
        """This operator and everything nested in it, the regions' exits included."""
        yield self
        for region in self.regions.values():
            for op in (*region.ops, region.exit):
                yield from op.walk()

    def __repr__(self) -> str:
        return repr(self.schema) if self.schema else self.kind


class Region:
    """Operators in the order of execution. The `exit` uses the region's results."""

    __slots__ = ("exit", "inputs", "name", "ops")

    def __init__(
        self, name: str, inputs: Sequence[Value], ops: list[Op], results: Sequence[Value]
    ) -> None:
        self.name, self.inputs, self.ops = name, list(inputs), ops
        self.exit = Op("return", results, (), {}, Origin())

    @property
    def results(self) -> list[Value]:
        return self.exit.operands

    def walk(self) -> Iterator[Op]:
        """Every operator, at any depth."""
        for op in self.ops:
            yield op
            for region in op.regions.values():
                yield from region.walk()


@dataclass
class Port:
    """An output as the model's caller sees it, whichever value ends up there."""

    name: str
    type: Type
    declared: onnx.ValueInfoProto


NEW_AXIS = -1


class Place(NamedTuple):
    """Where a tensor has the rows of a batch: along an axis that is read as [outer, batch, inner].

    NEW_AXIS is an axis of their own, before those that the tensor has in the source.
    """

    axis: int
    outer: Dim = 1


@dataclass
class Batch:
    """What --batch makes of a model."""

    rows: int | None
    """The source's batch size. None if the source takes the new batch as it is."""
    places: dict[str, Place]
    """For the inputs that have the batch, and then for the named values that follow from them."""
    is_changed: bool = False


@dataclass
class Module:
    """A model. `envelope` is its message without the graph's contents: metadata, for lowering."""

    graph: Region
    outputs: list[Port]
    opsets: dict[str, int]
    envelope: onnx.ModelProto
    defaults: dict[Value, Tensor] = field(default_factory=dict)
    data_files: list[Path] = field(default_factory=list)
    path: Path | None = None
    log: Log = field(default_factory=Log)
    malformed: set[Op] = field(default_factory=set)
    expanded: dict[Origin, DType] = field(default_factory=dict)
    """The source nodes that rules spelled out, each with the type of its first result."""
    is_prepared: bool = False
    """Whether the options have been held against it, before any pass took nodes away."""
    inferred: bool = False
    has_promises: bool = False
    is_cut: bool = False
    has_output_barriers: bool = False
    padding: Padding | None = None
    retired: set[str] = field(default_factory=set)
    """The names of the source's inputs that are inputs no longer."""
    pinned: dict[str, Tensor] = field(default_factory=dict)
    """The values that the user gave to some of them."""
    repeats: dict[str, list[tuple[str, int] | None]] = field(default_factory=dict)
    """For each axis of such a value, the input and its axis to whose length it is repeated."""
    channel_axes: dict[str, int] = field(default_factory=dict)
    """The inputs with a layout, a mean or a std, each with its channels' axis in the source."""
    batch: Batch | None = None
    files: list[OpenFile] = field(default_factory=list)
    """Those in which its weights are."""
    tensor_notes: dict[str, onnx.TensorProto] = field(default_factory=dict)
    """The metadata of initializers, by their names."""
    annotated: dict[str, Tensor] = field(default_factory=dict)
    """The constants that quantization annotations name."""

    def release_files(self) -> None:
        for each in self.files:
            each.release()

    def __str__(self) -> str:
        from onnxc.ir.text import module_text

        return module_text(self)
