import numpy as np
import pytest

from harness import check, noise


def check_node(node, rule, outputs, type="float", **shapes):
    """The inputs are noise of these shapes. The first axis of `x` is symbolic."""
    inputs = ", ".join(f"{type}{list(shape) or ''} {name}" for name, shape in shapes.items())
    inputs = inputs.replace("[2,", "[N,", 1)
    results = ", ".join(f"{type}[{','.join('ABCD'[:rank])}] {y}" for y, rank in outputs.items())
    text = f"({inputs}) => ({results}) {{ {', '.join(outputs)} = com.microsoft.{node} }}"
    feed = {name: noise(*shape) + n / 4 for n, (name, shape) in enumerate(shapes.items())}
    tolerance = 1e-5 if type == "float" else 4e-3
    options = {"rtol": tolerance, "atol": tolerance, "without": "com.microsoft"}
    check(text, feed, targets=(23, 13, 7), rule=f"gates.{rule}", **options)


@pytest.mark.parametrize("type", ["float", "float16"])
@pytest.mark.parametrize("inputs", ["x", "x, s"])
def test_a_scale_overrides_alpha(inputs, type):
    node = f"ScaledSiLU<alpha=0.3>({inputs})"
    check_node(node, "silu_of_the_scaled", {"y": 2}, type, x=(2, 5), s=())


def test_gated_add():
    check_node("GatedAdd(x, z, g)", "gated_sum", {"y": 2}, x=(2, 5), z=(2, 5), g=(2, 1))


def test_a_projected_gate_goes_through_a_sigmoid():
    text = """(float[N,3] x, float[N,4] g, float[4,1] w) => (float[N,3] y) {
        y = com.microsoft.GatedAdd(x, x, g, w) }"""
    x, g, w = noise(2, 3), noise(2, 4), noise(4, 1)
    want = [[x + x / (1 + np.exp(-g @ w))]]
    check(text, {"x": x, "g": g, "w": w}, want=want, rtol=1e-5, without="com.microsoft")


@pytest.mark.parametrize(
    ("name", "type"), [("silu", "float"), ("swish", "float16"), ("sigmoid", "float")]
)
def test_gated_norm_takes_each_head_apart(name, type):
    node = f'GatedRMSNorm<activation="{name}", epsilon=0.1>(x, s, g)'
    check_node(node, "gated_norm", {"y": 2}, type, x=(2, 6), s=(3,), g=(2, 6))


@pytest.mark.parametrize("type", ["float", "float16"])
def test_engram_gate(type):
    shapes = {"x": (2, 3, 2, 4), "q": (2, 3, 2, 4), "v": (2, 3, 4)} | dict.fromkeys("stu", (2, 4))
    node = "EngramGate<epsilon=0.1>(x, q, v, s, t, u)"
    check_node(node, "gated_by_agreement", {"y": 4, "n": 4}, type, **shapes)


LAYOUTS = [(0, (2, 3, 4)), (3, (2, 12))]


@pytest.mark.parametrize(("count", "x"), LAYOUTS)
@pytest.mark.parametrize("scale", [(12,), (3, 4), (4,), ()])
def test_branchwise_norm(count, x, scale):
    node = f"BranchwiseRMSNorm<num_branches={count}, epsilon=0.1>({'x, s' if scale else 'x'})"
    check_node(node, "norm_of_each_branch", {"y": len(x)}, x=x, s=scale)


@pytest.mark.parametrize(
    ("layout", "gates"), [(0, (2, 3)), (0, (2, 3, 4)), (1, (2, 3, 1)), (1, (2, 3)), (1, (2, 12))]
)
def test_pre_mix(layout, gates):
    count, x = LAYOUTS[layout]
    node = f"HyperConnectionPreMix<num_branches={count}, reduction_scale=0.3>(x, g)"
    check_node(node, "sum_of_the_branches", {"y": 2}, x=x, g=gates)


@pytest.mark.parametrize(("count", "x"), LAYOUTS)
@pytest.mark.parametrize(("gates", "mix"), [((2, 3), ", m"), ((2, 3, 1), ""), ((2, 3, 4), ", m")])
def test_post_mix(count, x, gates, mix):
    node = f"HyperConnectionPostMix<num_branches={count}>(x, z, g {mix})"
    check_node(node, "added_to_each_branch", {"y": len(x)}, x=x, z=(2, 4), g=gates, m=(2, 3, 3))
