"""Passes values from inside an If, a Loop or a Scan out to the main graph, in sequences."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxc.lifting.ordering import subgraphs

SINCE = 13
"""The opset from which subgraphs may give sequences."""


def expose(
    node: NodeProto, names: Collection[str], before: list[NodeProto], after: list[NodeProto]
) -> dict[str, str]:
    """Gives the node an output for each of these floats that it defines, and returns their names.

    Each holds the value once for every time that it was computed. Of a Loop inside a Loop, only
    the outer one's last iteration shows. The lists get the nodes that have to surround this one.
    """
    if node.op_type == "Scan":
        return _from_a_scan(node, names, after)
    found = {}
    for graph in subgraphs(node) if node.op_type in ("If", "Loop") else ():
        for name, inner in list(_inside(graph, names)):
            found[name] = outer = f"{inner or name} passed out"
            if node.op_type == "If":
                _from_a_branch(node, graph, name, inner)
                node.output.append(outer)
            else:
                _from_a_body(node, graph, name, inner, before)
                node.output.insert(len(node.input) - 3, outer)
    return found


def _inside(graph: GraphProto, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each with the sequence that holds it, if it is defined deeper still."""
    yield from ((name, "") for name in _defined(graph, names))
    starts, ends = list[NodeProto](), list[NodeProto]()
    for node in graph.node:
        yield from expose(node, names, starts, ends).items()
    for each in starts:
        graph.node.insert(0, each)
    graph.node.extend(ends)


def _defined(graph: GraphProto, names: Collection[str]) -> list[str]:
    own = [*(each.name for each in graph.input), *(n for node in graph.node for n in node.output)]
    return [name for name in own if name in names]


def _from_a_scan(node: NodeProto, names: Collection[str], after: list[NodeProto]) -> dict[str, str]:
    """It stacks tensors and takes no sequence, so what lies deeper than its body stays unseen."""
    (body,) = subgraphs(node)
    found = {name: f"{name} passed out" for name in _defined(body, names)}
    for name, outer in found.items():
        body.node.append(helper.make_node("Identity", [name], [copy := f"{name} to stack"]))
        body.output.append(helper.make_tensor_value_info(copy, TensorProto.FLOAT, None))
        node.output.append(stack := f"{name} stacked")
        after.append(helper.make_node("SplitToSequence", [stack], [outer], keepdims=0))
        for each in node.attribute:
            each.ints.extend([0] * each.name.startswith("scan_output_"))
    return found


def _from_a_branch(node: NodeProto, graph: GraphProto, name: str, inner: str) -> None:
    for n, branch in enumerate(subgraphs(node)):
        result = f"{inner or name} in branch {n}"
        if branch is not graph:
            branch.node.append(_empty(result))
        elif not inner:
            branch.node.append(helper.make_node("SequenceConstruct", [name], [result]))
        branch.output.append(_sequence(inner if branch is graph and inner else result))


def _from_a_body(
    node: NodeProto, body: GraphProto, name: str, inner: str, before: list[NodeProto]
) -> None:
    start, old, new = (f"{inner or name} {each}" for each in ("at first", "so far", "from now"))
    before.append(_empty(start))
    node.input.extend([*[""] * (2 - len(node.input)), start])
    if not inner:
        body.node.append(helper.make_node("SequenceInsert", [old, name], [new]))
    body.output.insert(len(body.input) - 1, _sequence(inner or new))
    body.input.append(_sequence(old))


def _empty(name: str) -> NodeProto:
    return helper.make_node("SequenceEmpty", [], [name], dtype=TensorProto.FLOAT)


def _sequence(name: str) -> ValueInfoProto:
    return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
