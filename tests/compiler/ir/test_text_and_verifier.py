import pytest

import onnxc
from harness import parse
from onnxc.ir.verifier import VerificationError, verify

TEXT = """(float[N] x, bool c, float d) => (float[N] y)
    <float d = {2}, float[9] w = {1,2,3,4,5,6,7,8,9}, int64 i = {0}> {
    g = Gather(w, i)  a = LeakyRelu<alpha=0.1>(x)
    y = If(c) <then_branch = t () => (float[N] p) { p = Add(a, g) },
               else_branch = e () => (float[N] q) { q = Mul(a, d) }> }"""


def test_text_form():
    module = onnxc.lift(parse(TEXT))
    onnxc.run_pass(module, "type-inference")
    assert str(module).splitlines() == [
        "graph(%x: float[N], %c: bool, %d: float = float {2.0}) {",
        "  %g: float = Gather-13(float[9] %w, int64 {0})",
        "  %a: float[N] = LeakyRelu-16<alpha=0.1>(%x)",
        "  %y: float[N] = If-21(%c)",
        "    else_branch() {",
        "      %q: float[N] = Mul-14(%a, %d)",
        "      return %q",
        "    }",
        "    then_branch() {",
        "      %p: float[N] = Add-14(%a, %g)",
        "      return %p",
        "    }",
        "  return %y",
        "}",
    ]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda graph: graph.ops.reverse(), "used where it is not defined"),
        (lambda graph: graph.ops.append(graph.ops[0]), "defined twice"),
        (lambda graph: graph.inputs[0].uses.clear(), "stale list of uses"),
        (lambda graph: graph.ops[1].attrs.update(beta=1), "no attribute 'beta'"),
    ],
)
def test_verifier_finds_damage(damage, complaint):
    module = onnxc.lift(parse(TEXT))
    verify(module)
    damage(module.graph)
    with pytest.raises(VerificationError, match=complaint):
        verify(module)
