"""Compiles one random graph to a random target, and holds the output against the source."""

from contextlib import suppress

import numpy as np
import onnx

import onnxc
import recipes  # noqa: F401  (It fills the table of recipes.)
from growing import NEWEST, random_graph
from harness import assert_legal, nodes, operators, run, run_reference
from onnxc.ir.schemas import qualified
from onnxc.pipeline import PASSES

# The tolerance is relative to the output's largest element. Erf is approximated in double too.
TOLERANCES = {np.dtype("float16"): 2e-2, np.dtype("float32"): 1e-4, np.dtype("float64"): 1e-5}


def agrees(got, want, exact):
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if exact or want.dtype.kind != "f":
        return np.array_equal(got, want, equal_nan=want.dtype.kind == "f")
    tolerance = TOLERANCES[want.dtype]
    peak = float(np.abs(want[np.abs(want) < 1e4]).max(initial=1))
    with np.errstate(all="ignore"):
        return np.allclose(got, want, tolerance, tolerance * peak, equal_nan=True)


def trial(random, describe=lambda _: None):
    """Returns "agreed", "refused", or "invalid" if what was drawn is no valid model."""
    drawn = random_graph(random)
    if drawn is None:
        return "invalid"
    source, feed, outputs = drawn
    try:
        if all(node.domain or onnx.defs.has(node.op_type) for node in nodes(source.graph)):
            onnx.checker.check_model(source, full_check=True)
        oracles = [run(source, feed)]
    except Exception:
        return "invalid"
    target = random.choice([7, 8, 9, 10, 11, 13, *range(7, NEWEST + 1)])
    kinds = [qualified(node.domain, node.op_type) for node in nodes(source.graph)]
    banned = [random.choice(kinds)] if random.randint(0, 7) == 7 else []
    banned += sorted({kind.rpartition(".")[0] for kind in kinds} - {""}) * (
        random.randint(0, 3) > 0
    )
    describe(f"target {target}, without {banned}\n{onnx.printer.to_text(source)}\n{feed}")

    try:
        output = onnxc.compile(source, target, without=banned).model
    except onnxc.CompileError as error:
        errors = [each for each in error.diagnostics if each.severity == "error"]
        assert all(each.kind == "blocker" and each.nodes and each.details for each in errors), error
        return "refused"
    assert_legal(output, target, [feed])
    assert not set(banned) & {qualified(n.domain, n.op_type) for n in nodes(output.graph)}
    results = run(output, feed)

    def wrong():
        return [
            f"{value.name}: {got!r}, and not {wants[0]!r}"
            for value, got, *wants in zip(outputs, results, *oracles)
            if not any(agrees(got, want, value.exact) for want in wants)
        ]

    if wrong():
        with suppress(Exception):  # Where onnxruntime departs from ONNX, either is faithful.
            oracles.append(run_reference(source, feed))
    assert not wrong(), wrong()[0]
    if random.randint(0, 7) == 7:
        assert_properties(source, output, target, banned)
    return "agreed"


def assert_properties(source, output, target, banned):
    module = onnxc.lift(source)
    for each in PASSES:
        onnxc.run_pass(module, each.name, target, without=banned)  # This verifies the IR.
    again = onnxc.lower(module, target, without=banned).model
    assert again.SerializeToString() == output.SerializeToString(), "two runs differ"
    recompiled = onnxc.compile(output, target, without=banned).model
    assert operators(recompiled) == operators(output), "compiling again changes operators"
