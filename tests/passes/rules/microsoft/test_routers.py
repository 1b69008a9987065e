import numpy as np
import pytest

from harness import check, noise, parse

CLOSE = {"rtol": 1e-4, "atol": 1e-5, "without": "com.microsoft", "targets": (21, 9)}
RULE = "routers.best_of_the_best_groups"


@pytest.mark.parametrize(
    "attributes",
    [
        "top_k=2",
        "top_k=3, n_group=4, topk_group=2, router_sentinel=-5.0",
        "top_k=3, n_group=4, group_topk=5",
        "top_k=2, n_group=2, group_topk=1",
    ],
)
def test_the_first_of_equal_experts_is_chosen(attributes):
    text = f"""(float[N,S,8] x, float[8] c) => (float[T,8] y) {{
        y = com.microsoft.MoEGroupRouter<{attributes}>(x, c) }}"""
    feeds = {"x": noise(2, 5, 8), "c": noise(8) / 4}, {"x": np.zeros((1, 1, 8)), "c": [0] * 8}
    check(text, *feeds, rule=RULE, **CLOSE)


@pytest.mark.parametrize(("inputs", "width"), [("x, c", 4), ("x, c, w", 256)])
def test_full_scores(inputs, width):
    text = f"""(float[N,{width}] x, float[4] c, float[4,256] w) => (float[N,4] s, float[N,4] t) {{
        unused, s, t = com.microsoft.MoEGroupRouter<top_k=2>({inputs}) }}"""
    source = parse(text)
    source.graph.node[0].output[0] = ""
    feed = {"x": noise(3, width), "c": noise(4), "w": noise(4, 256) / 16}
    check(source, feed, rule=RULE, **CLOSE)
