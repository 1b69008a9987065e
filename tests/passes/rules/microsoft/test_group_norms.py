"""onnxruntime has no CPU kernel for these, so the right results follow their documents."""

import numpy as np
import pytest

from harness import check, noise, refusal

CLOSE = {"rtol": 1e-4, "atol": 1e-5, "without": "com.microsoft", "targets": (21, 13, 7)}
GAMMA, BETA, BIAS = np.array([1, 2, -3, 4]), np.array([0, 1, 0, -1]), np.array([5, 0, 1, 2])
WEIGHTS = "<float[4] g = {1,2,-3,4}, float[4] c = {0,1,0,-1}, float[4] d = {5,0,1,2}>"


def normalized(x, activation):
    groups = x.reshape(len(x), -1, 2, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 0.1)).reshape(x.shape) * GAMMA + BETA
    return y / (1 + np.exp(-y)) if activation else y


def laid_out(x, channels_last):
    return x if channels_last else x.transpose(0, 3, 1, 2)


@pytest.mark.parametrize(("last", "activation"), [(1, 0), (1, 1), (0, 1)])
def test_group_norm(last, activation):
    text = f"""(float[N,A,B,C] x) => (float[N,A,B,C] y) {WEIGHTS} {{ y = com.microsoft.GroupNorm
        <groups=2, epsilon=0.1, activation={activation}, channels_last={last}>(x, g, c) }}"""
    x = noise(2, 3, 5, 4)
    feed, want = {"x": laid_out(x, last)}, [[laid_out(normalized(x, activation), last)]]
    check(text, feed, want=want, rule="group_norms.with_channels_first", **CLOSE)


def test_float16_with_float_weights():
    text = f"""(float16[N,3,5,4] x) => (float16[N,3,5,4] y) {WEIGHTS} {{
        y = com.microsoft.GroupNorm<groups=2, epsilon=0.1, activation=1>(x, g, c) }}"""
    x = (500 * noise(2, 3, 5, 4)).astype(np.float16)
    check(text, {"x": x}, want=[[normalized(x.astype(float), 1)]], **CLOSE | {"rtol": 2e-3})


def skip_text(skip, last):
    return f"""(float[N,A,B,C] x, float{list(skip)} s) => (float[N,A,B,C] y, float[N,A,B,C] t)
        {WEIGHTS} {{ y, t = com.microsoft.SkipGroupNorm
        <groups=2, epsilon=0.1, activation=1, channels_last={last}>(x, g, c, s, d) }}"""


@pytest.mark.parametrize(
    ("skip", "last"), [((2, 3, 2, 4), 1), ((2, 1, 1, 4), 1), ((2, 4), 1), ((2, 4), 0)]
)
def test_skip_group_norm(skip, last):
    x, s = noise(2, 3, 2, 4), noise(*skip) ** 2
    total = x + (s[:, None, None] if s.ndim == 2 else s) + BIAS
    want = [[laid_out(normalized(total, 1), last), laid_out(total, last)]]
    feed = {"x": laid_out(x, last), "s": s}
    check(skip_text(skip, last), feed, want=want, rule="group_norms.of_a_sum", **CLOSE)


def test_a_skip_with_channels_first_is_not_guessed():
    assert "not documented" in refusal(skip_text((2, 4, 4, 4), 0), 13, without="com.microsoft")
