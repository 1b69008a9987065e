import numpy as np
import pytest

from harness import check, noise, operators, refusal, run_reference

CASES = [
    ("bhid, bhjd -> bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("abcd,dcef->feba", (2, 3, 4, 5), (5, 4, 2, 3)),
    ("...ij,...j", (2, 1, 3, 4), (1, 5, 4)),
    ("ij,ij->", (1, 3), (4, 1)),
    ("i...ii->...i", (3, 2, 3, 3)),
    ("aZ", (2, 3)),
    ("ii", (3, 3)),
    ("i,j,ijk,->k", (2,), (3,), (2, 3, 4), ()),
    ("ik,jl->ji", (2, 3), (4, 5)),
    ("abk,kc->cab", (2, 0, 3), (3, 4)),
    ("ik,kj", (2, 0), (0, 4)),
]


def einsum(equation, shapes, rank, kind="float", symbolic=False):
    inputs = ", ".join(
        f"{kind}[{','.join('?' if symbolic else str(size) for size in shape)}] x{n}"
        for n, shape in enumerate(shapes)
    )
    names = ", ".join(f"x{n}" for n in range(len(shapes)))
    return f"""({inputs}) => ({kind}[{",".join("?" * rank)}] y) {{
        y = Einsum<equation="{equation}">({names}) }}""".replace("[]", "")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
@pytest.mark.parametrize("symbolic", [False, True])
def test_equations(case, symbolic):
    equation, *shapes = case
    feed = {f"x{n}": noise(*shape) for n, shape in enumerate(shapes)}
    want = np.einsum(equation, *feed.values())
    text = einsum(equation, shapes, want.ndim, symbolic=symbolic)
    check(text, feed, want=[[want]], targets=[11, 7], rtol=1e-4, atol=1e-5)


def test_a_batched_product_is_one_matmul():
    text = einsum("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)], 3)
    result = check(text, {"x0": noise(2, 3, 4), "x1": noise(2, 4, 5)}, targets=[7], atol=1e-5)
    assert operators(result.model) == ["MatMul"]


@pytest.mark.parametrize(("kind", "large"), [("int64", 2**60 + 1), ("int8", 127)])
def test_integer_sums_are_exact(kind, large):
    x = np.array([[large, 2], [large, -1]], kind)
    text = einsum("ij,j->", [(2, 2), (2,)], 0, kind)
    check(text, {"x0": x, "x1": x[0]}, want=[[np.einsum("ij,j->", x, x[0])]], targets=[11, 7])


@pytest.mark.parametrize(
    ("equation", "cause"),
    [("ijk->i", "does not fit"), ("ij->ii", "repeats a label"), ("i.j", "is not a term")],
)
def test_bad_equations_are_named(equation, cause):
    assert cause in refusal(einsum(equation, [(2, 2)], 1), 11)


def test_halves_that_are_summed_before_the_product_do_not_overflow():
    """onnxruntime computes halves as floats, which would hide it."""
    feed = {"x0": np.full((1, 4), 2**15, np.float16), "x1": np.array([2**-10], np.float16)}
    result = check(einsum("ij,i->i", [(1, 4), (1,)], 1, "float16"), feed, want=[[[128]]])
    assert run_reference(result.model, feed)[0].tolist() == [128]
