"""The target answers one question: is this operator, with these types and attributes, legal?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import onnx

from onnxc.ir.dtypes import DOUBLE, FLOAT, FLOAT16, INT32, INT64, UINT64, DType
from onnxc.ir.graph import Op
from onnxc.ir.schemas import ML, TENSOR_DTYPES, Formal, Schema, history, schema_at
from onnxc.ir.types import TensorType, Type, element_dtype
from onnxc.ir.verifier import spell
from onnxc.target.consumer import DATA, Consumer, Kernel
from onnxc.target.features import FEATURES, UNLESS_FINITE
from onnxc.target.files import current_onnxruntime

NARROWER = {INT64: INT32, DOUBLE: FLOAT, FLOAT16: FLOAT}
"""The element types that a user can remove, and what stands in for each."""

_LAST_DTYPE = {
    3: DType.COMPLEX128, 4: DType.BFLOAT16, 9: DType.FLOAT8E5M2FNUZ, 10: DType.INT4,
    11: DType.FLOAT4E2M1, 12: DType.FLOAT8E8M0, 13: DType.INT2, 14: DType.FLOAT6E3M2,
}  # fmt: skip
_SHAPE_ARITHMETIC = ("ConstantOfShape", "Range", "Shape", "Size")
_FLOAT_KEY = TensorType(FLOAT).key


def release_of(opset: int) -> tuple[int, int]:
    """The IR version, and the version of ai.onnx.ml, that came with an opset."""
    row: Any = max(
        (row for row in onnx.helper.VERSION_TABLE if row[2] <= opset), key=lambda r: r[1:4]
    )
    return row[1], row[3]


@dataclass(frozen=True, eq=False)
class Target:
    opset: int
    ir_version: int
    ml_opset: int
    consumers: tuple[Consumer, ...] = ()
    without: frozenset[str] = frozenset()
    without_types: frozenset[DType] = frozenset()
    assume_finite: bool = False
    folds_shapes: bool = False
    _allowed: dict[tuple[Schema, str], frozenset[str]] = field(default_factory=dict, init=False)
    _known_kernels: dict[Schema, list[Kernel]] = field(default_factory=dict, init=False)
    _schemas: dict[str, Schema | None] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        return " for ".join([f"opset {self.opset}", *(each.name for each in self.consumers)])

    @cached_property
    def preferred(self) -> Target:
        """The part of this target that today's onnxruntime runs too. Rules try to stay in it."""
        current = current_onnxruntime()
        is_release = any(each.name.startswith("onnxruntime-") for each in self.consumers)
        if is_release or self.opset > (current.opset or 0):
            return self
        return replace(self, consumers=(*self.consumers, current))

    @cached_property
    def _too_new(self) -> frozenset[DType]:
        """The element types that came after the IR version, which may be older than the opset."""
        last = max(dtype for version, dtype in _LAST_DTYPE.items() if version <= self.ir_version)
        return frozenset(dtype for dtype in DType if dtype > last)

    def schema(self, kind: str) -> Schema | None:
        """The version of an operator that the target has, if it has any."""
        if kind not in self._schemas:
            schema = self._in_force(kind)
            self._schemas[kind] = schema if schema and not self._lack(schema) else None
        return self._schemas[kind]

    def has(self, kind: str, dtype: DType | None = None) -> bool:
        """Whether the target has the operator, and takes that type as its data."""
        if (schema := self.schema(kind)) is None:
            return False
        data = next((f for f in schema.inputs if len(f.allowed) > 1), schema.outputs[0])
        return dtype is None or TensorType(dtype).key in self.allowed(schema, data)

    def holds(self, type: Type) -> bool:
        """Whether a value of this type can exist at the target at all."""
        if not isinstance(type, TensorType):
            first = "Optional" if type.key.startswith("optional") else "SequenceAt"
            exists = type.key.startswith(("map", "seq(map")) or self.schema(first) is not None
            return exists and self.holds(TensorType(element_dtype(type)))
        if type.dtype in self.without_types and type.dtype is not INT64:  # Shapes are int64.
            return False
        if type.dtype in self._too_new:
            return False
        cast = self._in_force("Cast")
        assert cast
        return type.dtype <= DType.COMPLEX128 or type.key in cast.inputs[0].allowed

    def allowed(self, schema: Schema, formal: Formal) -> frozenset[str]:
        """The types that an input or an output may have."""
        if (found := self._allowed.get((schema, formal.variable))) is None:
            found = formal.allowed - {TensorType(dtype).key for dtype in self._too_new}
            for kernel in self._kernels(schema):
                default = kernel.types.get(DATA) if _FLOAT_KEY in formal.allowed else None
                if (dtypes := kernel.types.get(formal.variable, default)) is not None:
                    found = frozenset(k for k in found if _within(k, dtypes))
            if len(formal.allowed) > 1:
                unwanted = self.without_types - ({INT64} if schema.kind == "Cast" else set())
                unwanted |= {UINT64} if INT64 in unwanted else set()  # It is no stand-in either.
                found -= {TensorType(dtype).key for dtype in unwanted}
            self._allowed[schema, formal.variable] = found
        return found

    def has_kernel(self, op: Op) -> bool:
        """Whether the consumers run the operator at its own version, whatever the opset is."""
        schema = op.schema
        if schema is None or not all(each.kernel(schema) for each in self.consumers):
            return False
        typed = op.typed_inputs()
        return all(value.type.key in self.allowed(schema, formal) for formal, value in typed)

    def limits_attribute(self, kind: str, name: str) -> bool:
        schema = self.schema(kind)
        return schema is not None and any(name in each.attributes for each in self._kernels(schema))

    def avoided_features(self, op: Op) -> list[str]:
        """The features of this use of the operator that some consumer gets wrong."""
        if not self.consumers:
            return []
        schema = self.schema(op.kind)
        names = [name for each in self.consumers for name in each.avoid]
        names += [name for each in (self._kernels(schema) if schema else ()) for name in each.avoid]
        excused = op.origin.excused + (UNLESS_FINITE if self.assume_finite else ())
        return [name for name in names if name not in excused and FEATURES[name](op)]

    def accepts(self, op: Op) -> bool:
        if op.schema is not None and op.schema is not self.schema(op.kind):
            return False
        return self.objection(op) is None

    def objection(self, op: Op) -> str | None:
        """Why the operator is not legal as it stands."""
        if (schema := op.schema) is None:
            return self._foreign_objection(op)
        if schema is not self.schema(op.kind):
            return self._version_objection(op)
        return (
            self._type_objection(op, schema)
            or self._form_objection(op)
            or self._consumer_objection(op, schema)
        )

    def _version_objection(self, op: Op) -> str:
        if (in_force := self._in_force(op.kind)) is None:
            return f"opset {self.ml_opset if op.domain else self.opset} has no {op.kind}"
        return self._lack(in_force) or f"opset {self.opset} has {in_force}"

    def _type_objection(self, op: Op, schema: Schema) -> str | None:
        for formal, value in op.typed_inputs() + op.typed_outputs():
            key = value.type.key
            if key not in self.allowed(schema, formal) and element_dtype(value.type):
                if key not in formal.allowed:
                    return f"{schema} does not take {spell(key)} as '{formal.name}'"
                if value.dtype in self._too_new:
                    return f"IR version {self.ir_version} has no {value.dtype}"
                if value.dtype in self.without_types:
                    return f"{value.dtype} is unwanted"
                kernel = f"{schema} kernel for {spell(key)} as '{formal.name}'"
                return f"{self._consumer_names} has no {kernel}"
        return None

    def _form_objection(self, op: Op) -> str | None:
        if op.kind == "Range" and any(value.shape for value in op.operands):
            return "Range takes scalars"
        if op.kind == "Pad" and (axes := op.input("axes")) and axes.const and axes.dtype is INT32:
            return "ONNX's checker takes the axes of Pad only as int64"
        if op.kind == "Cast" and op.operands[0].dtype in self.without_types:
            producer = op.operands[0].op
            if producer is None or producer.kind == "Cast":
                return f"{op.operands[0].dtype} is unwanted"
        if self.folds_shapes and op.kind in _SHAPE_ARITHMETIC:
            result, is_fixed = op.results[0], all(value.const for value in op.operands)
            if result.const or (is_fixed and result.static_shape):
                return "its operands are fixed, so it is to be folded"
        return None

    def _consumer_objection(self, op: Op, schema: Schema) -> str | None:
        faults = [_kernel_objection(op, kernel) for kernel in self._kernels(schema)]
        faults += [f"'{name}'" for name in self.avoided_features(op)]
        fault = next(filter(None, faults), None)
        return fault and f"{self._consumer_names} does not take {op.kind} with {fault}"

    @property
    def _consumer_names(self) -> str:
        return " with ".join(each.name for each in self.consumers)

    def _in_force(self, kind: str) -> Schema | None:
        schema = schema_at(kind, self.ml_opset if kind.startswith(ML) else self.opset)
        return None if schema is None or schema.deprecated else schema

    def _lack(self, schema: Schema) -> str | None:
        if schema.kind in self.without:
            return f"{schema.kind} is unwanted"
        lacking = next((each for each in self.consumers if not each.kernel(schema)), None)
        return lacking and f"{lacking.name} has no {schema} kernel"

    def _kernels(self, schema: Schema) -> list[Kernel]:
        if schema not in self._known_kernels:
            found = (each.kernel(schema) for each in self.consumers)
            self._known_kernels[schema] = list(filter(None, found))
        return self._known_kernels[schema]

    def _foreign_objection(self, op: Op) -> str | None:
        if op.domain in ("", ML):
            return (
                f"no version of {op.kind} fits it"
                if history(op.kind)
                else "ONNX has no such operator"
            )
        if op.kind in self.without:
            return f"{op.kind} is unwanted"
        lacking = next((each for each in self.consumers if op.kind not in each.kernels), None)
        return lacking and f"{lacking.name} does not list this operator of another domain"


def _within(key: str, dtypes: frozenset[DType]) -> bool:
    """A kernel's types speak of tensors. Sequences and the like go by the schema."""
    return key not in TENSOR_DTYPES or TENSOR_DTYPES[key] in dtypes


def _kernel_objection(op: Op, kernel: Kernel) -> str | None:
    for name, values in kernel.attributes.items():
        if (value := op.attr(name)) is not None and value not in values:
            return f"{name} = {list(value) if isinstance(value, tuple) else value}"
    if kernel.ranks is not None and op.operands:
        shape = op.operands[0].shape
        if shape is None or len(shape) not in kernel.ranks:
            return f"an input of rank {'unknown' if shape is None else len(shape)}"
    for name in kernel.constant:
        if (operand := op.input(name)) and not operand.is_literal:
            return f"an input '{name}' that is not constant"
    return None
