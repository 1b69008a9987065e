import numpy as np
import pytest

from harness import check, run_reference


@pytest.mark.parametrize("op", ["SwiGLU<alpha=1.5>", "GeGLU", 'GeGLU<approximate="tanh">'])
@pytest.mark.parametrize(("kind", "rtol"), [("float", 1e-4), ("float16", 3e-3)])
def test_gates(op, kind, rtol):
    text = f"({kind}[N] a, {kind}[N] b) => ({kind}[N] y) {{ y = {op}(a, b) }}"
    feed = {"a": [-300, -2.5, -0.5, 0, 1, 300, np.nan], "b": [1, 2, -3, 4, 5, 6, 7]}
    check(text, feed, opset=29, oracle=run_reference, targets=[21, 9], rtol=rtol, atol=1e-6)
