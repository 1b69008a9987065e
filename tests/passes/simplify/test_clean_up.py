import onnxc
from harness import check, needs_current_kernels, noise, operators, parse


def compiled(text, target, opset=21, **options):
    return operators(onnxc.compile(parse(text, opset), target, **options).model)


def test_what_rules_build_is_shared_between_operators():
    text = """(float[N] x, int64[K] i) => (float[K] a, float[K] b) {
        n = Neg(x)  a = Gather(x, i)  b = Gather(n, i) }"""
    assert compiled(text, 9).count("Less") == 1


def test_source_duplicates_are_left_alone():
    text = "(float[N] x) => (float[N] y) { a = Sin(x)  b = Sin(x)  y = Add(a, b) }"
    assert compiled(text, 13) == ["Sin", "Sin", "Add"]


def test_random_operators_are_never_merged():
    text = "(float[N] p) => (float[N] y) { a = Bernoulli(p)  b = Bernoulli(p)  y = Sub(a, b) }"
    assert compiled(text, 13).count("RandomUniformLike") == 2


def test_transposes_between_rewrites_cancel():
    text = (
        "(float[2,3,4] x) => (float[2,3,4] y) { a = Softmax<axis=0>(x)  y = LogSoftmax<axis=0>(a) }"
    )
    result = check(text, {"x": noise(2, 3, 4)}, targets=[11], rtol=1e-5)
    assert operators(result.model) == ["Transpose", "Softmax", "LogSoftmax", "Transpose"]


@needs_current_kernels
def test_casts_between_rewrites_cancel_only_where_exact():
    text = "(int8[N] a, int8[N] b) => (int8[N] y) { c = Add(a, b)  d = Div(c, b)  y = Max(d, a) }"
    check(text, {"a": [100, -7], "b": [100, 2]}, targets=[13, 11], want=[[[100, -2]]])
    text = "(uint8[N] a) => (uint8[N] y) { b = Div(a, a)  y = Div(b, a) }"
    assert compiled(text, 13) == ["Cast", "Div", "Div", "Cast"]


def test_a_small_constant_is_not_blown_up():
    text = """(float[500,500] x) => (float[500,500] y) <int64[2] s = {500,500}> {
        c = ConstantOfShape<value=float[1] {2}>(s)  y = Add(x, c) }"""
    assert onnxc.compile(parse(text), 8).model.ByteSize() < 1000


def test_signed_zeros_are_different_constants():
    text = """(float[N] x, bool[N] c) => (float[N] a, float[N] b)
        <float p = {0.0}, float n = {-0.0}> {
        a = Where(c, p, n)  b = Where(c, n, p) }"""
    check(text, {"x": [1, 1], "c": [True, False]}, want=[[[0.0, -0.0], [-0.0, 0.0]]], targets=[7])


def test_outputs_that_alias_get_their_own_values():
    text = """(float[2] x) => (float[2] x, float[2] a, float[2] b, float[2] w)
        <float[2] w = {1,2}> {
        a = Dropout(x)  b = CastLike(a, x) }"""
    check(text, {"x": [3, 4]})
    assert "Identity" not in compiled(text, 9, without="Identity")


def test_two_copies_of_one_value_stay_two_without_identity():
    text = """(float[2] x) => (float[2] a, float[2] b) { a = Dropout(x)  b = Dropout(x) }"""
    check(text, {"x": [3, 4]}, targets=[15], without="Identity,Dropout")
