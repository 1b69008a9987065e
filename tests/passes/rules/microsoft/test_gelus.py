import pytest

from harness import check, noise


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("Gelu(x)", "exact_gelu"),
        ("BiasGelu(x, c)", "exact_gelu"),
        ("FastGelu(x)", "tanh_gelu"),
        ("FastGelu(x, c)", "tanh_gelu"),
        ("QuickGelu(x)", "scaled_swish"),
        ("QuickGelu<alpha=1.0>(x)", "scaled_swish"),
    ],
)
def test_each_becomes_standard(node, rule):
    text = (
        f"(float[N,3] x) => (float[N,3] y) <float[3] c = {{1,-2,0}}> {{ y = com.microsoft.{node} }}"
    )
    feed = {"x": 3 * noise(4, 3)}
    check(text, feed, without="com.microsoft", rule=f"gelus.{rule}", rtol=1e-5, atol=2e-6)
