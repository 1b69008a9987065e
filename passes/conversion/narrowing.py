"""Removes the element types that the user does not want, which is an assumption about the values.

Each operator is wrapped in casts to and from the type that stands in. Those that meet cancel.
"""

from __future__ import annotations

import numpy as np

from onnxc.ir import traits
from onnxc.ir.builder import Builder
from onnxc.ir.dims import MAX_SIZE
from onnxc.ir.dtypes import FLOAT16, INT64, UINT32, UINT64, Array, DType
from onnxc.ir.errors import require
from onnxc.ir.expr import Expr
from onnxc.ir.graph import Module, Op, Origin, Region, Value
from onnxc.ir.inference.bounds import bounds_of
from onnxc.ir.rewriter import Replacement, extend, redirect, rewrite
from onnxc.ir.tensors import Tensor
from onnxc.ir.types import TensorType
from onnxc.passes.conversion.match import Match
from onnxc.passes.repairs import cast
from onnxc.target import NARROWER, Target

_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype")


def narrowed(op: Match, b: Builder) -> list[Expr | None]:
    raw, unwanted = op.raw, op.target.without_types
    assert raw.schema
    if op.kind == "Cast":
        return [_cast_without_detour(op)]
    typed = raw.typed_inputs() + raw.typed_outputs()
    chosen = {f.variable: v.dtype for f, v in typed if v.dtype in unwanted and len(f.allowed) > 1}
    attrs = {
        n: NARROWER[v] for n, v in raw.attrs.items() if n in _TYPE_ATTRIBUTES and v in unwanted
    }
    is_bound = {f.variable for f, _ in raw.typed_inputs()} >= chosen.keys()
    require(chosen and (is_bound or attrs) and not raw.regions and op.kind != "BitCast")
    require(all(_may_narrow(op, dtype) for dtype in chosen.values()))
    for formal, value in typed:
        if formal.variable in chosen and not _fits(value):
            _report(op, value.dtype)

    inputs = [
        x if x is None or raw.schema.input(index).variable not in chosen else _narrow(op, x)
        for index, x in enumerate(op.operands)
    ]
    results = op.again_multi(op.output_count, *inputs, **attrs)
    for old, new in zip(raw.outputs, results):
        if old and old.shape is not None:
            new.shaped(old.shape)
    return [old and new.cast(old.dtype) for old, new in zip(raw.outputs, results)]


def _may_narrow(op: Match, dtype: DType) -> bool:
    """The user's promise covers the model's values and indices, not a type that a rule needs."""
    in_source = {value.dtype for value in op.source.operands + op.source.results}
    return dtype in in_source or (dtype is INT64 and in_source.isdisjoint((UINT32, UINT64)))


def _fits(value: Value) -> bool:
    if value.dtype is not INT64:
        return False
    return value.const is not None or NARROWER[INT64].holds_integers(*(bounds_of(value) or (0, 0)))


def _report(op: Match, dtype: DType) -> None:
    small = NARROWER[dtype]
    if dtype is FLOAT16:
        op.note("approximation", "widened-type", "{node} computes in float, and no longer rounds")
    else:
        op.note(
            "assumption", "narrowed-type", f"{{node}} assumes that its {dtype} values fit {small}"
        )


def _cast_without_detour(op: Match) -> Expr:
    (x,), result = op.inputs, op.result.dtype
    require(x.dtype in op.target.without_types and (x.is_const or x.source("Cast")))
    require(_may_narrow(op, x.dtype))
    small = _narrow(op, x)
    if not _fits(x.value) and not x.dtype.holds(small.dtype) and x.dtype is not FLOAT16:
        _report(op, x.dtype)
    return small.cast(result)


def _narrow(op: Match, x: Expr) -> Expr:
    small = NARROWER[x.dtype]
    if (tensor := x.value.const) is None:
        (origin,) = x.source("Cast") or [x]
        if origin.dtype in op.target.without_types and origin is not x:
            origin = _narrow(op, origin)
        if origin is not x and not (x.dtype.holds(origin.dtype) and small.holds(origin.dtype)):
            _report(op, x.dtype)
        result = origin.cast(small)
        return (
            result.within(max(x.bounds[0], small.limits[0]), small.limits[1])
            if small.is_integer
            else result
        )
    if x.dtype is INT64:
        # A number that no size reaches means "to the end", and the type's limit means the same.
        data, (least, most) = tensor.array(), small.limits
        outside = data[(data < least) | (data > most)].astype(np.float64)
        only_compares = op.kind in traits.MOVES | traits.ORDER_BASED
        is_sentinel = only_compares and np.all(np.abs(outside) >= MAX_SIZE)
        require(not outside.size or is_sentinel, f"a constant of its does not fit {small}")
    return op.b.constant(Tensor(small, tensor.shape, lambda: _saturated(tensor.array(), small)))


def _saturated(data: Array, dtype: DType) -> Array:
    if dtype.holds(DType.of(data.dtype)):
        return data.astype(dtype.numpy)
    clipped = np.where(np.isinf(data), data, np.clip(data, *dtype.limits))
    return clipped.astype(dtype.numpy)


def narrow_boundaries(module: Module, target: Target) -> None:
    """Narrows what enters and leaves each region, the model's own interface included."""
    unwanted, graph = target.without_types, module.graph
    for role, name, dtype in [
        *(("input", value.name, value.dtype) for value in graph.inputs),
        *(("output", port.name, value.dtype) for port, value in zip(module.outputs, graph.results)),
    ]:
        if dtype in unwanted:
            message = f"the {{node}} is now {NARROWER[dtype]}, and no longer {dtype}"
            module.log.add("assumption", "interface-changed", message, (role, name))
    for value, tensor in module.defaults.items():
        if value.dtype in unwanted:
            module.defaults[value] = Tensor.of(_saturated(tensor.array(), NARROWER[value.dtype]))
    _narrow_region(graph, unwanted, Origin("Cast", "", graph.name), counter=False)
    for port, value in zip(module.outputs, graph.results):
        if isinstance(port.type, TensorType) and port.type.dtype in unwanted:
            port.type = TensorType(value.dtype, port.type.shape)


def _narrow_region(
    region: Region, unwanted: frozenset[DType], origin: Origin, counter: bool
) -> None:
    def visit(op: Op) -> Replacement | None:
        if not op.regions or op.schema is None:
            return None
        for inner in op.regions.values():
            _narrow_region(inner, unwanted, op.origin, counter=op.kind == "Loop")
        b, schema = Builder(op.origin), op.schema
        inputs = [
            _leaving(b, value, unwanted) if value and len(schema.input(n).allowed) > 1 else value
            for n, value in enumerate(op.inputs)
        ]
        outputs = [
            Value(TensorType(NARROWER[v.dtype], v.shape)) if v.dtype in unwanted else v
            for v in op.results
        ]
        b.place(Op(schema, inputs, outputs, op.attrs, op.origin, op.regions, op.synthetic))
        return Replacement(
            b.ops, [cast(b, new, old.dtype) for old, new in zip(op.results, outputs)]
        )

    rewrite(region, visit)
    entry, exit = Builder(origin), Builder(origin)
    for value in region.inputs[counter:]:
        if (dtype := value.dtype) in unwanted:
            value.type, value.elements = TensorType(NARROWER[dtype], value.shape), None
            redirect(value, cast(entry, value, dtype))
    results = [_leaving(exit, value, unwanted) for value in region.results]
    extend(region, entry.ops, exit.ops, results)


def _leaving(b: Builder, value: Value, unwanted: frozenset[DType]) -> Value:
    return cast(b, value, NARROWER[value.dtype]) if value.dtype in unwanted else value
