"""Recipes for the operators that hold subgraphs."""

import numpy as np
from onnx import helper

from graphs import Value, require
from growing import grow, recipe

_OWNERS = ("If", "Loop", "Scan")


def nested_result(g):
    return grow(g, _OWNERS if g.chance(7) else None)


def attach(g, kind, inputs, results, **graphs):
    """Adds a node whose results are known from how its subgraphs were grown."""
    results = [Value(g.name("v"), each.data, each.exact) for each in results]
    g.nodes.append(
        helper.make_node(kind, [x.name for x in inputs], [y.name for y in results], **graphs)
    )
    g.pool += results
    g.results += results
    return results[0]


@recipe("If")
def branches(g, kind):
    first, (taken,) = g.branch(lambda: [nested_result(g)])
    second, (other,) = g.branch(lambda: [g.add("Identity", g.like(taken))])
    condition = g.chance()
    inputs, result = [g.given(np.array(condition))], taken if condition else other
    return attach(g, kind, inputs, [result], then_branch=first, else_branch=second)


@recipe("Loop")
def loop(g, kind):
    """It carries a list that grows, and stacks a value that is the same in every iteration."""
    trips, start = g.between(1, 3), g.input(g.data(np.float32, [2]))
    counter, go_on = Value(g.name("i"), np.array(0)), Value(g.name("b"), np.array(True))
    carried = Value(g.name("s"), start.data)

    def body():
        del g.pool[-3:]
        stacked = nested_result(g)
        return [g.add("Identity", go_on), g.add("Concat", carried, start, axis=0), stacked]

    graph, (_, _, stacked) = g.branch(body, [counter, go_on, carried])
    results = [
        Value("", np.tile(start.data, trips + 1)),
        Value("", np.stack([stacked.data] * trips), stacked.exact),
    ]
    return attach(g, kind, [g.given(np.array(trips)), g.constant(True), start], results, body=graph)


@recipe("Scan")
def scan(g, kind):
    """It keeps a running extreme, which may start at the limit of its type."""
    require(g.opset >= 12)
    rows = g.given(g.data(g.pick(np.int64, np.float32), [g.between(1, 3), 2], tame=True))
    limit = 2**63 - 1 if rows.dtype == np.int64 else 99
    start = g.constant(np.full(2, g.pick(3, limit), rows.dtype))
    state, row = Value(g.name("s"), start.data), Value(g.name("r"), rows.data[0])

    def body():
        del g.pool[-2:]
        stacked = nested_result(g)
        return [g.add("Min", state, row), stacked]

    graph, (_, stacked) = g.branch(body, [state, row])
    results = [
        Value("", np.minimum(start.data, rows.data.min(0))),
        Value("", np.stack([stacked.data] * rows.shape[0]), stacked.exact),
    ]
    return attach(g, kind, [start, rows], results, body=graph, num_scan_inputs=1)
