from harness import after, check, codes


def legalized(text, opset, target=None):
    return after("comparison-legalization", text, opset, target)[:-1]


def test_uint8_output_keeps_its_type():
    assert legalized("(float[N] a, float[N] b) => (uint8[N] y) { y = Less(a, b) }", 13) == [
        "%y: bool[N] = Less-13(%a, %b)",
        "%0: uint8[N] = Cast-21<to=2>(%y)",
    ]


def test_integers_need_no_test_for_nan():
    text = "(int64[N] a, int64[N] b) => (bool[N] y) { y = GreaterOrEqual(a, b) }"
    assert legalized(text, 16, 11) == ["%0: bool[N] = Greater-9(%b, %a)", "%y: bool[N] = Not-1(%0)"]


def test_floats_are_not_compared_by_negation():
    text = "(float[N] a, float[N] b) => (bool[N] y) { y = LessOrEqual(a, b) }"
    assert legalized(text, 16, 11) == [
        "%0: bool[N] = Less-9(%a, %b)",
        "%1: bool[N] = Equal-11(%a, %b)",
        "%y: bool[N] = Or-7(%0, %1)",
    ]


def test_other_operators_are_left_to_the_next_pass():
    text = "(float[N] a) => (float[N] y) { y = HardSwish(a) }"
    assert legalized(text, 14, 9) == ["%y: float[N] = HardSwish-14(%a)"]


def test_a_number_is_true_unless_it_is_zero():
    text = """(float[3] m, uint8[3] n, float[3] a) => (float[3] y) <double zero = {0}> {
        both = And(m, n)  y = Where(both, a, zero) }"""
    result = check(text, {"m": [0.5, -1, 0], "n": [2, 0, 1], "a": [1, 2, 3]}, want=[[[1, 0, 0]]])
    assert set(codes(result)) == {"truth", "promotion"}


def test_loop_condition_may_be_a_number():
    text = """(int64 n, uint8 go, int64 x) => (int64 y) <int64 one = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, int64 v) => (int64 d, int64 w) {
            w = Sub(v, one)  d = Identity(w) }> }"""
    check(text, {"n": 9, "go": 2, "x": 3}, want=[[0]])
