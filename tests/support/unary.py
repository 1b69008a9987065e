"""Holds the formula of a unary operator against numpy, over the whole range of a float type."""

import numpy as np

from harness import check, operators

NUMPY_TYPES = {"float16": np.float16, "float": np.float32, "double": np.float64}


def samples(dtype):
    """Every float16, or a part for wider types. Each binade, and neighbours of round numbers."""
    halves = np.arange(0, 2**16, 1 if dtype == "float16" else 8, dtype=np.uint16).view(np.float16)
    info = np.finfo(NUMPY_TYPES[dtype])
    with np.errstate(all="ignore"):
        binades = np.ldexp(1.37, np.arange(info.minexp - info.nmant, info.maxexp))
        odd = 2.0 ** np.arange(info.nmant - 2, info.nmant + 3) + 1
        round_ = np.array([0.5, 1, 1.5, 2.5, *odd, np.log(info.max) + 0.5], info.dtype)
        near = [round_, np.nextafter(round_, 0), np.nextafter(round_, np.inf), [info.max]]
        positive = np.concatenate([binades, *near]).astype(info.dtype)
        return np.concatenate([halves.astype(info.dtype), positive, -positive])


def assert_function(call, function, dtype, opset=22, ulps=8, atol=0.0, targets=(8,)):
    """Bans the operator, so that its formula runs. Results near underflow may lose digits."""
    kind, x = call.partition("<")[0], samples(dtype)
    info = np.finfo(x.dtype)
    with np.errstate(all="ignore"):
        want = function(x.astype(np.float64))
    ulps = min(ulps, 1) if dtype == "float16" else ulps
    floor = info.smallest_subnormal if dtype == "float16" else info.tiny
    result = check(
        f"({dtype}[N] x) => ({dtype}[N] y) {{ y = {call}(x) }}",
        {"x": x},
        opset=opset,
        targets=targets,
        want=[[want]],
        rtol=ulps * float(info.eps),
        atol=max(atol, float(floor)) if ulps else 0.0,
        without=[kind],
    )
    assert kind not in operators(result.model)
