import numpy as np
import pytest

from harness import MAX, MIN, check, noise, operators, refusal

CLOSE = {"rtol": 1e-5, "atol": 1e-6}


def gemm(a, attrs="", c="float[1] c", kind="float", rank=2):
    return f"""({kind}[{a}] a, {kind}[P,Q] b{c and ", " + c})
        => ({kind}[{",".join("?" * rank)}] y) {{ y = Gemm{attrs}(a, b{c and ", c"}) }}"""


def test_gemm_without_c_stays_one_operator():
    text = gemm("M,K", "<alpha=0.5, beta=2.0, transA=1>", c="")
    result = check(text, {"a": noise(3, 2), "b": noise(3, 4)}, **CLOSE)
    assert operators(result.model) == ["Gemm"]


@pytest.mark.parametrize("shape", [(3,), (3, 2), (4, 3, 2)])
def test_gemm_of_any_rank_ignores_c_where_beta_is_zero(shape):
    text = gemm(",".join("?" * len(shape)), "<beta=0.0, transA=1, transB=1>", rank=len(shape))
    a, b = noise(*shape), noise(5, 3)
    want = (a.swapaxes(-1, -2) if a.ndim > 1 else a) @ b.T
    check(text, {"a": a, "b": b, "c": [np.nan]}, opset=29, want=[[want]], targets=[13, 7], **CLOSE)


@pytest.mark.parametrize("opset", [1, 6])
def test_legacy_gemm_is_raised(opset):
    a, b = noise(2, 3), noise(3, 4)
    text, feed = gemm("M,K", "<broadcast=1>"), {"a": a, "b": b, "c": [2]}
    check(text, feed, opset=opset, want=[[a @ b + 2]], targets=[7, 21], **CLOSE)


def test_integer_gemm_keeps_every_digit():
    text = gemm("1,2", "<alpha=3.0, beta=-1.0>", "int64[1] c", "int64")
    feed = {"a": [[2**55 + 1, 1]], "b": [[2], [5]], "c": [7]}
    check(text, feed, want=[[[[3 * (2**56 + 7) - 7]]]], targets=[8])


@pytest.mark.parametrize("kind", ["int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize("inner", ["4", "K"])
def test_integer_products_wrap_around_without_an_integer_matmul(kind, inner):
    text = f"({kind}[N,{inner}] a, {kind}[{inner}] b) => ({kind}[N] y) {{ y = MatMul(a, b) }}"
    a = np.array([[MIN, MAX, -1, 2**53 + 1], [2**31, 2**31 - 1, -(3**30), 0]]).astype(kind)
    check(text, {"a": a, "b": a[0]}, want=[[a @ a[0]]], targets=[8])


def test_bytes_are_multiplied_as_floats():
    text = """(uint8[1,3] a) => (int32[1] y) <int32[3] b = {-128, 127, 5}> {
        wide = Cast<to=6>(a) y = MatMul(wide, b) }"""
    result = check(text, {"a": [[255, 254, 1]]}, targets=[7])
    assert operators(result.model).count("MatMul") == 1


@pytest.mark.parametrize(
    ("left", "right"), [((2, 4, 3), (3, 5)), ((3,), (2, 3, 5)), ((4, 3), (3,)), ((4, 3), (2, 3, 5))]
)
def test_matmul_is_unwanted(left, right):
    a, b = noise(*left), noise(*right)
    text = f"""(float{list(left)} a, float{list(right)} b) => (float{list((a @ b).shape)} y) {{
        y = MatMul(a, b) }}"""
    result = check(text, {"a": a, "b": b}, targets=[11], without=["MatMul"], **CLOSE)
    assert "MatMul" not in operators(result.model)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("tokens", ["2", "M"])
def test_grouped_products_do_not_touch_other_groups(transposed, tokens):
    text = f"""(float[{tokens},3] x, float[4,3,3] w, int32[{tokens},2] g, float[4,3] c)
        => (float[{tokens},2,3] y) {{ y = GroupedMatMul<transB={transposed}>(x, w, g, c) }}"""
    x, w, c, g = noise(2, 3), noise(4, 3, 3), noise(4, 3), np.array([[3, 0], [1, 1]])
    w[2] = np.nan
    want = np.einsum("mk,msnk->msn" if transposed else "mk,mskn->msn", x, w[g]) + c[g]
    feed = {"x": x, "w": w, "g": g, "c": c}
    check(text, feed, opset=29, want=[[want]], targets=[13, 7], **CLOSE)


def test_mismatched_matrices_are_named():
    text = "(float[2,3] a, float[4,2] b) => (float[2,2] y) { y = MatMul(a, b) }"
    assert "cannot multiply [2, 3] by [4, 2]" in refusal(text, 8)
