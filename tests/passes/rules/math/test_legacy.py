import numpy as np
import pytest

from harness import check, noise

X = np.abs(noise(2, 3, 4)).astype(np.float32) + 0.5
BINARY = {"Add": np.add, "Div": np.divide, "Mul": np.multiply, "Pow": np.power, "Sub": np.subtract}
TESTS = {"Equal": np.equal, "Greater": np.greater, "Less": np.less}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
UNARY = {"Abs": np.abs, "Ceil": np.ceil, "Exp": np.exp, "Floor": np.floor, "Log": np.log}
UNARY |= {"Neg": np.negative, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt}
UNARY |= dict.fromkeys(["Max", "Mean", "Min", "Sum"], np.copy)


def raised(text, feed, *outputs):
    check(text, feed, opset=1, want=[outputs], targets=[7, 21], rtol=1e-6)


@pytest.mark.parametrize(("kind", "function"), (BINARY | TESTS | LOGIC).items())
def test_the_second_operand_starts_at_its_axis(kind, function):
    operand = "bool" if kind in LOGIC else "int32" if kind == "Equal" else "float"
    x = X > 1 if kind in LOGIC else X.astype(np.int32) if kind == "Equal" else X
    text = f"""({operand}[N,3,4] x, {operand}[3] y)
        => ({"float" if kind in BINARY else "bool"}[N,3,4] z) {{
        z = {kind}<broadcast=1, axis=1>(x, y) }}"""
    raised(text, {"x": x, "y": x[0, :, 0]}, function(x, x[0, :, :1]))


def test_without_an_axis_it_lines_up_at_the_back():
    text = "(float[2,3,4] x, float[4] y) => (float[2,3,4] z) { z = Add<broadcast=1>(x, y) }"
    raised(text, {"x": X, "y": X[0, 0]}, X + X[0, 0])


@pytest.mark.parametrize(("kind", "function"), UNARY.items())
def test_the_memory_hint_goes(kind, function):
    text = f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = {kind}<consumed_inputs=[0]>(x) }}"
    raised(text, {"x": X}, function(X))


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("y = Clip<max=1.0>(x)", np.minimum(X, 1)),
        ("y = Concat(x, x)", np.concatenate([X, X], 1)),
        ("y = Pad<paddings=[0,1,0,0,0,2]>(x)", np.pad(X, [(0, 0), (1, 0), (0, 2)])),
        ("y = Reshape<shape=[0,-1,2]>(x)", X.reshape(2, 6, 2)),
        ("y, z = Split(x)", X[:1]),
        ("z, y = Split<axis=1, split=[1,2]>(x)", X[:, 1:]),
        ("z, y = Split<axis=1>(x, parts)", X[:, 1:]),
        ("y = Tile(x, two, one)", np.tile(X, (1, 2, 1))),
    ],
)
def test_attributes_and_inputs_that_moved(call, result):
    text = f"""(float[2,3,4] x) => (float[A,B,C] y)
        <float[2] parts = {{1,2}}, float one = {{1}}, float two = {{2}}> {{ {call} }}"""
    raised(text, {"x": X}, result)
