"""Draws random graphs from the recipes, each of which adds one valid node to a graph."""

import os
import re
from contextlib import suppress
from functools import cache

import numpy as np

from graphs import Graph, Unfit
from idioms import add_idiom
from onnxc.dialects.onnx.dialect import ONNX

RECIPES = {}
NEWEST = 28
STRUCTURE = "Expand If Loop Reshape Scan Shape Size Slice".split()
"""What long graphs have more of: nested regions, and arithmetic on shapes."""
FOCUS = os.environ.get("ONNXC_FOCUS", "")
"""A regular expression. Only the operators that it finds are drawn."""


def recipe(kinds):
    def register(function):
        RECIPES.update(dict.fromkeys(kinds.split(), function))
        return function

    return register


def random_graph(random, **promises):
    """One in thirty is long, and one in ten has an idiom. None if no node fitted."""
    graph = Graph(random, random.choice([21, 18, 13, *range(7, NEWEST + 1)]), **promises)
    wanted = random.randint(6, 40) if random.randint(0, 29) == 29 else random.randint(1, 5)
    graph.has_idiom = not FOCUS and graph.chance(10)
    if graph.has_idiom:
        with suppress(Unfit):
            add_idiom(graph)
    for _ in range(4 * wanted):
        if len(graph.nodes) < wanted:
            with suppress(Unfit):
                grow(graph, STRUCTURE if wanted > 5 and graph.chance(3) and not FOCUS else None)
    return graph if graph.nodes else None


@cache
def families():
    """ONNX's own operators, and those of other domains."""
    focused = [kind for kind in sorted(RECIPES) if re.search(FOCUS, kind)]
    own = [kind for kind in focused if ONNX.has(kind)]
    return own or focused, [kind for kind in focused if kind not in own] or focused


def grow(g, kinds=None):
    kind = g.pick(*(kinds or families()[g.chance(5)]))
    g.schema(kind)
    with np.errstate(all="ignore"):
        return RECIPES[kind](g, kind)
