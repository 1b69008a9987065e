import numpy as np
import pytest

from harness import FLOATS, MAX, MIN, check, codes, operators


def remainder(kind, fmod):
    return f"({kind}[N,1] x, {kind}[M] y) => ({kind}[N,M] z) {{ z = Mod<fmod={fmod}>(x, y) }}"


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_every_pair_of_bytes(kind):
    text = f"""({kind}[N,1] x, {kind}[M] y)
        => ({kind}[N,M] q, {kind}[N,M] floored, {kind}[N,M] cut) {{
        q = Div(x, y)  floored = Mod(x, y)  cut = Mod<fmod=1>(x, y) }}"""
    x = np.arange(np.iinfo(kind).min, np.iinfo(kind).max + 1)[:, None]
    y = x[x != 0]
    check(text, {"x": x, "y": y}, want=[[np.trunc(x / y).astype(int), x % y, np.fmod(x, y)]])


def test_the_extremes_of_int64():
    y = np.array([MIN, -3, -1, 1, 7, MAX])
    check(remainder("int64", 0), {"x": y[:, None], "y": y}, want=[[y[:, None] % y]], targets=[9, 7])


def floats(kind):
    dtype = np.dtype({"float": "f4", "double": "f8", "float16": "f2"}[kind])
    info = np.finfo(dtype)
    random = np.random.default_rng(0).integers(0, 256, 8 * dtype.itemsize, np.uint8).view(dtype)
    edges = [*FLOATS, 3, 1e10, info.max, info.smallest_subnormal, -info.smallest_normal]
    with np.errstate(over="ignore"):
        return np.concatenate([np.array(edges, dtype), random])


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("kind", ["float16", "float", "double"])
def test_float_remainders_are_exact(kind, fmod):
    y = floats(kind)
    with np.errstate(all="ignore"):
        want = (np.fmod if fmod else np.mod)(y[:, None], y)
    targets = [9, 7] if fmod else [13, 9]
    feeds = {"x": y[:, None], "y": y}, {"x": y[:0, None], "y": y}
    check(remainder(kind, fmod), *feeds, opset=28, targets=targets, want=[[want], [want[:0]]])


def test_floats_need_no_doubles():
    y = floats("float")
    result = check(
        remainder("float", 1), {"x": y[:, None], "y": y}, targets=[9, 7], without_types="double"
    )
    assert "Loop" not in operators(result.model) and codes(result) == ["more-work"]


def test_an_integer_remainder_steps_down_from_the_version_that_floors_floats():
    text = "(int32[N] a, int32[N] b) => (int32[N] y) { y = Mod(a, b) }"
    feed = {"a": [-7, 7], "b": [2, -2]}
    check(text, feed, opset=28, targets=[13], want=[[[1, -1]]], rule="division.no_floored_floats")
