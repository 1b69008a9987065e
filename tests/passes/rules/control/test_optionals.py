import pytest

from harness import check

READ = "h = OptionalHasElement(o) y = OptionalGetElement(o)"


@pytest.mark.parametrize("producer", ["Optional", "Identity"])
def test_readers_look_through(producer):
    text = f"(float[N] x) => (bool h, float[N] y) {{ o = {producer}(x) {READ} }}"
    check(text, {"x": [1, 2]}, targets=[15, 14, 7])


def test_an_optional_input_stays():
    text = f"(optional(float[N]) o) => (bool h, float[N] y) {{ {READ} }}"
    check(text, {"o": [1, 2]}, targets=[15])
    check(text, {"o": [1, 2]}, opset=15, targets=[21])


def test_only_one_branch_fills_the_optional():
    text = """(bool c, float[N] x) => (float[N] y) {
        o = If(c) <
            then_branch = a () => (optional(float[N]) p) { p = Optional<type=float[N]>() },
            else_branch = b () => (optional(float[N]) q) { n = Neg(x) q = Optional(n) }>
        h = OptionalHasElement(o)
        y = If(h) <
            then_branch = d () => (float[N] r) { r = OptionalGetElement(o) },
            else_branch = e () => (float[N] s) { s = Abs(x) }> }"""
    check(text, {"c": True, "x": [1, -2]}, {"c": False, "x": [1, -2]}, targets=[15, 13, 7])


def test_an_optional_that_is_two_outputs_is_copied_without_identity():
    text = """(float[2] x) => (optional(float[2]) a, optional(float[2]) b) {
        a = Optional(x)  b = Identity(a) }"""
    check(text, {"x": [1, 2]}, targets=[15], rule="optionals.copy_by_wrapping_again")
