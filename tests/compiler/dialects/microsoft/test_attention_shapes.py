import pytest

import onnxc
from harness import parse

INPUTS = """float[B,S,32] x, float[B,3,16] k, float[32,24] w, float[B,2,P,8] p, float[B,2,9,8] full,
    float[2,B,2,P,4] both, float[B,S,2,3,4] packed, int8[B,2,9,4] coded, int32[B] n, int32 t,
    float[32,1,3] taps, float[B,4,6,2] state"""
GROUPED = "num_heads=4, kv_num_heads=2"


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("Attention<num_heads=2>(x, w, , , both)", "B,S,8 2,B,2,P+S,4"),
        ("Attention<num_heads=2, qkv_hidden_sizes=[4,4,16]>(x, w)", "B,S,16"),
        ("MultiHeadAttention<num_heads=2>(x, k, k, , , , p, p)", "B,S,16 B,2,P+3,8 B,2,P+3,8"),
        ("MultiHeadAttention<num_heads=2>(x, k, k, , , , p, p, t)", "B,S,16 B,2,P,8 B,2,P,8"),
        ("MultiHeadAttention<num_heads=2>(packed)", "B,S,8 B,2,S,4 B,2,S,4 B,2,S,S"),
        (f"GroupQueryAttention<{GROUPED}>(x, , , , , n, t)", "B,S,16 B,2,S,4"),
        (f"GroupQueryAttention<{GROUPED}>(x, k, k, p, p, n, t)", "B,S,32 B,2,?,8"),
        (f"GroupQueryAttention<{GROUPED}>(x, k, k, full, full, n, five)", "B,S,32 B,2,9,8"),
        (f"GroupQueryAttention<{GROUPED}>(x, k, k, coded, coded, n, five)", "B,S,32 B,2,9,4"),
        (
            f"SparseAttention<{GROUPED}, sparse_block_size=16>(x, k, k, p, p, n, n, t, n)",
            "B,S,32 B,2,P,8 B,2,P,8",
        ),
        ("LinearAttention<q_num_heads=2, kv_num_heads=4>(x, x, x)", "B,S,32 B,4,16,8"),
        ("GatedDeltaNet(x, , , , , , state)", "B,S,4,6 B,4,6,2"),
        ("CausalConvWithState<channels_last=1, dilation=2>(x, taps)", "B,S,32 B,4,32"),
    ],
)
def test_sizes_flow_through(node, shapes):
    names = ", ".join("abcd"[: len(shapes.split())])
    body = f"{names} = com.microsoft.{node}  y = Size(a)"
    module = onnxc.lift(parse(f"({INPUTS}) => (int64 y) <int32 five = {{5}}> {{ {body} }}"))
    onnxc.run_pass(module, "type-inference")
    found = [",".join(map(repr, value.shape)) for value in module.graph.ops[0].results]
    assert found == shapes.split()
