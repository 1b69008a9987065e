"""The target answers one question: is this operator, with these types and parameters, legal?"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from onnxc.dialects.catalog import dialect_of, history, schema_at
from onnxc.ir.dtypes import FLOAT, INT64, UINT64, DType
from onnxc.ir.graph import Op
from onnxc.ir.schemas import TENSOR_DTYPES, Formal, Schema, Trait
from onnxc.ir.types import TensorType, Type, element_dtype
from onnxc.ir.verifier import spell
from onnxc.target.constraints import GENERAL, Allowed, Constraint, Measure
from onnxc.target.consumer import Consumer
from onnxc.target.conventions import Convention
from onnxc.target.features import FEATURES
from onnxc.target.measures import MEASURES
from onnxc.target.table import meet_of

_LAST_DTYPE = {
    3: DType.COMPLEX128, 4: DType.BFLOAT16, 9: DType.FLOAT8E5M2FNUZ, 10: DType.INT4,
    11: DType.FLOAT4E2M1, 12: DType.FLOAT8E8M0, 13: DType.INT2, 14: DType.FLOAT6E3M2,
}  # fmt: skip
_CONTAINERS_SINCE = {"optional": 8}
_COUNTED_LAST = [name for name, each in FEATURES.items() if each.counts_last]


@dataclass(frozen=True, eq=False)
class Target:
    opsets: Mapping[str, int]
    """The version of each standard domain."""
    ir_version: int
    consumers: tuple[Consumer, ...] = ()
    without: frozenset[str] = frozenset()
    without_types: frozenset[DType] = frozenset()
    constraints: tuple[Constraint, ...] = ()
    """Those that the options put on every operator."""
    needs_barriers: bool = False
    """Until the last pass, an operator that lacks only an Identity as its barrier is legal."""
    _allowed: dict[tuple[Schema, str], frozenset[str]] = field(default_factory=dict, init=False)
    _constraints: dict[str, list[tuple[str, Constraint]]] = field(default_factory=dict, init=False)
    _schemas: dict[str, Schema | None] = field(default_factory=dict, init=False)

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @cached_property
    def max_rank(self) -> int:
        """That of any value. Operators that take less read it through a Reshape."""
        return int(min([sys.maxsize, *(c.table.most_rank("Reshape") for c in self.consumers)]))

    def demanding(self, key: str) -> list[str]:
        """The names of the consumers whose tables have such a key set to true."""
        return [each.name for each in self.consumers if each.table.demands(key)]

    @cached_property
    def computes_in_halves(self) -> bool:
        return any(each.precision == "float16" for each in self.consumers)

    @cached_property
    def has_integers_as_floats(self) -> bool:
        return any(each.switches.integers_as_floats for each in self.consumers)

    @cached_property
    def has_only_floats(self) -> bool:
        """It computes integers as floats, and has no Cast to tell them apart."""
        return self.has_integers_as_floats and not self.has("Cast")

    @cached_property
    def convention(self) -> Convention:
        """How quantized models are written. A target file's keys replace a runtime's."""
        return reduce(
            Convention.updated, (c.convention.stated for c in self.consumers), Convention()
        )

    @property
    def has_pairs(self) -> bool:
        return self.has("QuantizeLinear") and self.has("DequantizeLinear")

    @property
    def runs_dynamic_ranges(self) -> bool:
        return "dynamic" in self.convention.forms and self.has_pairs

    def refuser(self, op: Op) -> str | None:
        """The consumer, if any, on which no way of writing the operator is right."""
        names = {op.kind, repr(op)}
        return next((c.name for c in self.consumers if names & c.table.names("refused")), None)

    def is_float_bridge(self, op: Op) -> bool:
        """A Cast that such a target can do without, once its users or its input have changed."""
        if not (op.has(Trait.CONVERTS) and self.has_only_floats):
            return False
        x, dtype = op.operands[0], op.results[0].dtype
        if x.op is None and x.const is None and x.dtype.is_integral:
            return dtype is FLOAT or (dtype.is_signed_integer and dtype.bits >= 32)
        return x.dtype is FLOAT and dtype.is_integral and op.promises.lossless

    def of(self, op: Op) -> Target:
        """The target that one operator must fit. A consumer has no say in what it folds away."""
        if not (op.results and op.results[0].from_shapes) or self._unfolding is self:
            return self
        if any(user.kind == "return" for value in op.results for user in value.uses):
            return self
        if not op.has(Trait.READS_SHAPE) or (x := op.operands[0]).from_shapes:
            return self._unfolding
        is_bridge = len(x.shape or ()) > self.max_rank or (x.op and self.is_float_bridge(x.op))
        return self if is_bridge else self._unfolding  # Its shape would keep a bridge alive.

    @cached_property
    def _unfolding(self) -> Target:
        others = tuple(each for each in self.consumers if not each.switches.folds_shapes)
        return self if others == self.consumers else replace(self, consumers=others)

    def __str__(self) -> str:
        return " for ".join([f"opset {self.opset}", *(each.name for each in self.consumers)])

    # What exists.

    def schema(self, kind: str) -> Schema | None:
        """The version of an operator that the target has, if it has any."""
        if kind not in self._schemas:
            schema = self._in_force(kind)
            self._schemas[kind] = schema if schema and not self._lack(schema) else None
        return self._schemas[kind]

    def has(self, kind: str, dtype: DType | None = None) -> bool:
        """Whether the target has the operator, and computes it on data of that type."""
        if (schema := self.schema(kind)) is None or dtype in self._rounded_types:
            return False
        data = next((f for f in schema.inputs if len(f.allowed) > 1), schema.outputs[0])
        return dtype is None or TensorType(dtype).key in self.allowed(schema, data)

    @cached_property
    def narrowed_types(self) -> set[DType]:
        """A consumer takes these, but computes them in 32 bits."""
        return {dtype for each in self.consumers for dtype in each.table.dtypes("narrowed_types")}

    @cached_property
    def _rounded_types(self) -> set[DType]:
        """No formula gains by floats whose digits are dropped."""
        return {dtype for dtype in self.narrowed_types if dtype.is_float}

    def holds(self, type: Type) -> bool:
        """Whether a value of this type can exist at the target at all."""
        if not isinstance(type, TensorType):
            first = "Optional" if type.key.startswith("optional") else "SequenceAt"
            exists = type.key.startswith(("map", "seq(map")) or self.schema(first) is not None
            return (
                exists
                and self._is_in_the_ir(type.key)
                and self.holds(TensorType(element_dtype(type)))
            )
        if type.dtype in self.without_types and type.dtype is not INT64:  # Shapes are int64.
            return False
        if not self._is_in_the_ir(type.key):
            return False
        cast = self._in_force("Cast")
        assert cast
        return type.dtype <= DType.COMPLEX128 or type.key in cast.inputs[0].allowed

    def converts(self, type: Type) -> bool:
        """The same, for a Cast. A toolchain may read weights of float8, and have no Cast for it."""
        return self.holds(type) and element_dtype(type) not in self._uncast_types

    @cached_property
    def _uncast_types(self) -> set[DType]:
        float8 = (each for each in DType if each.is_float and each.bits == 8)
        return {
            each for each in float8 if self.holds(TensorType(each)) and not self.has("Cast", each)
        }

    def allowed(self, schema: Schema, formal: Formal) -> frozenset[str]:
        """The types that an input or an output may have."""
        if (found := self._allowed.get((schema, formal.variable))) is None:
            found = frozenset(filter(self._is_in_the_ir, formal.allowed))
            for table in (each.table for each in self.consumers if each.table.has(schema)):
                dtypes = meet_of(table.row(schema), Measure("types", formal.variable))
                found = frozenset(key for key in found if _within(key, dtypes))
            if len(formal.allowed) > 1:
                makes_shapes = Trait.CONVERTS in schema.traits
                unwanted = self.without_types - ({INT64} if makes_shapes else set())
                unwanted |= {UINT64} if INT64 in unwanted else set()  # It is no stand-in either.
                found -= {TensorType(dtype).key for dtype in unwanted}
            self._allowed[schema, formal.variable] = found
        return found

    def has_kernel(self, op: Op) -> bool:
        """Whether the consumers run the operator at its own version, whatever the opset is."""
        schema = op.schema
        if schema is None or not all(each.table.has(schema) for each in self.consumers):
            return False
        typed = op.typed_inputs()
        return all(value.type.key in self.allowed(schema, formal) for formal, value in typed)

    def takes_at_its_version(self, op: Op) -> bool:
        """Whether it would be legal if the opset were its own."""
        schema = op.schema
        fits = schema is not None and self.has_kernel(op) and not self._type_fault(op, schema)
        return fits and not any(self.broken(op))

    # What is legal.

    def accepts(self, op: Op) -> bool:
        if op.schema is not None and op.schema is not self.of(op).schema(op.kind):
            return False
        return self.violation(op) is None

    def violation(self, op: Op) -> str | None:
        """The first reason why the operator is not legal as it stands."""
        if (own := self.of(op)) is not self:
            return own.violation(op)
        if (schema := op.schema) is None:
            return self._unknown(op)
        if schema is not self.schema(op.kind):
            return self._other_version(schema)
        if fault := self._type_fault(op, schema) or schema.dialect.form_fault(op, self.opset):
            return fault
        for owner, _, fault in self._faults(op):
            return f"{owner} does not take {op.kind} with {fault}"
        return None

    def broken(self, op: Op) -> Iterator[Constraint]:
        """The constraints that the operator breaks, or will break at the target's version."""
        return (each for _, each, _ in self._faults(op))

    def _faults(self, op: Op) -> Iterator[tuple[str, Constraint, str]]:
        """To a consumer that folds shapes, what is computed from them is a constant."""
        for owner, constraint in self._constraints_on(op.kind):
            if not (fault := constraint.fault(op)):
                continue
            operand = op.input(constraint.measure.of) if constraint.name == "constant" else None
            folding = (each.name for each in self.consumers if each.switches.folds_shapes)
            if not (operand and operand.from_shapes and owner in folding):
                yield owner, constraint, fault

    def allowance(self, op: Op, *names: str) -> Allowed:
        """What the limit of such a name allows, which the operator breaks."""
        return next(each.allowed for each in self.broken(op) if each.name in names)

    def kept_apart(self, kind: str) -> set[str]:
        """The operators whose results one of this kind must not read directly."""
        schema = self.schema(kind)
        rows = (each.table.row(schema) for each in self.consumers if schema)
        return {each.measure.of for row in rows for each in row if each.name == "not_after"}

    def _is_parted_by_a_copy(self, kind: str) -> bool:
        """Otherwise it may take a formula, which cannot wait until clean-up is over."""
        no_use = self.kept_apart("Identity") | {"Identity"}
        return self.has("Identity") and no_use.isdisjoint(self.kept_apart(kind))

    def _constraints_on(self, kind: str) -> list[tuple[str, Constraint]]:
        """Each with the name of whoever sets it."""
        if kind not in self._constraints:
            found = [("the target", each) for each in self.constraints]
            for consumer in self.consumers:
                table, schema = consumer.table, self.schema(kind)
                features = [each for each in table.general if each.measure.key == "avoid"]
                own = [*features, *(table.row(schema) if schema else ())]
                if (rank := table.most_rank(kind)) < math.inf:
                    own.append(Constraint(GENERAL, Measure("max_rank"), Allowed(high=rank)))
                found += [(consumer.name, each) for each in own if each.measure.key in MEASURES]
            if not self.needs_barriers:
                waiting = _COUNTED_LAST + ["not_after"] * self._is_parted_by_a_copy(kind)
                found = [(owner, each) for owner, each in found if each.name not in waiting]
            self._constraints[kind] = found
        return self._constraints[kind]

    def _other_version(self, schema: Schema) -> str:
        opset = self.opsets.get(schema.domain, self.opset)
        if (in_force := self._in_force(schema.kind)) is None:
            return f"opset {opset} has no {schema.kind}"
        return self._lack(in_force) or f"opset {opset} has {in_force}"

    def _type_fault(self, op: Op, schema: Schema) -> str | None:
        for formal, value in op.typed_inputs() + op.typed_outputs():
            key = value.type.key
            if key not in self.allowed(schema, formal) and element_dtype(value.type):
                if key not in formal.allowed:
                    return f"{schema} does not take {spell(key)} as '{formal.name}'"
                if not self._is_in_the_ir(key):
                    return f"IR version {self.ir_version} has no {spell(key)}"
                if value.dtype in self.without_types:
                    return f"{value.dtype} is unwanted"
                names = " with ".join(each.name for each in self.consumers)
                return f"{names} has no {schema} kernel for {spell(key)} as '{formal.name}'"
        for x in op.operands if self._uncast_types else ():
            if x.op and x.op.has(Trait.CONVERTS) and x.dtype in self._uncast_types:
                return f"the target has no Cast to {x.dtype}"
        if self.without_types and op.has(Trait.CONVERTS):
            (x,) = op.operands  # Only what a schema insists on, such as a shape, may be converted.
            if x.dtype in self.without_types and (x.op is None or x.op.has(Trait.CONVERTS)):
                return f"{x.dtype} is unwanted"
        return None

    def _unknown(self, op: Op) -> str | None:
        """An operator without a schema passes through, unless its domain is a standard one."""
        if (dialect := dialect_of(op.domain)) and dialect.is_standard:
            is_named = history(op.kind)
            return f"no version of {op.kind} fits it" if is_named else "ONNX has no such operator"
        for name in sorted(self.without & {op.kind, op.domain}):
            return f"{name} is unwanted"
        for value in op.operands + op.results:
            if not self._is_in_the_ir(value.type.key):
                return f"IR version {self.ir_version} has no {spell(value.type.key)}"
        for each in (each for each in self.consumers if not each.table.lists(op.kind)):
            return f"{each.name} does not list this operator of another domain"
        return None

    @cached_property
    def _too_new(self) -> frozenset[str]:
        """The types that came after the IR version, which may be older than the opset."""
        last = max(dtype for version, dtype in _LAST_DTYPE.items() if version <= self.ir_version)
        containers = (name for name, since in _CONTAINERS_SINCE.items() if since > self.ir_version)
        return frozenset([*containers, *(str(dtype) for dtype in DType if dtype > last)])

    def _is_in_the_ir(self, key: str) -> bool:
        return self._too_new.isdisjoint(re.split("[(,)]", key))

    def _in_force(self, kind: str) -> Schema | None:
        schema = schema_at(kind, self.opsets.get(kind.rpartition(".")[0], sys.maxsize))
        return None if schema is None or schema.deprecated else schema

    def _lack(self, schema: Schema) -> str | None:
        for name in sorted(self.without & {schema.kind, schema.dialect.name}):
            return f"{name} is unwanted"
        if not (schema.domain or schema.dialect.is_standard or self.consumers):
            return f"{schema.kind} is onnxruntime's own, and no operator of ONNX"
        for each in self.consumers:
            if not each.table.has(schema):
                return f"{each.name} has no {schema} kernel"
            if self.opset > (newest := meet_of(each.table.row(schema), Measure("opset")).high):
                return f"{each.name} has {schema.kind} only up to opset {newest}"
        return None


def _within(key: str, dtypes: Allowed) -> bool:
    """A table's types speak of tensors. Sequences and the like go by the schema."""
    return key not in TENSOR_DTYPES or (TENSOR_DTYPES[key],) in dtypes
