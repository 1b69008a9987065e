import pytest

from harness import after

INPUTS = "float s, uint8 z, uint8[N,H,8,3] q, float[N,5,32] x, uint8[6,2,8] w, int64[N,2] i"


@pytest.mark.parametrize(
    ("node", "type"),
    [
        ("MatMulNBits<K=32, N=6, block_size=16>(x, w, s)", "float[N,5,6]"),
        ("MatMulBnb4<K=7, N=32, block_size=16, quant_type=0, transB=0>(x, w, s)", "float[N,5,7]"),
        ("GatherBlockQuantized<bits=2, quantize_axis=2>(w, i, s)", "float[N,2,2,32]"),
        ("GatherPacked<K=32, packed_type=2, output_dtype=10>(w, i)", "float16[N,2,32]"),
        ("QuantizeLinear(x, s)", "uint8[N,5,32]"),
        ("QLinearAdd(z, s, z, q, s, z, s, z)", "uint8[N,H,8,3]"),
        ("QLinearConcat<axis=-1>(s, z, q, s, z, q, s, z)", "uint8[N,H,8,6]"),
        ("QLinearGlobalAveragePool<channels_last=1>(q, s, z, s, z)", "uint8[N,1,1,3]"),
        ("QLinearAveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(q, s, z, s, z)",
         "uint8[N,H,4,2]"),
        ("NhwcMaxPool<kernel_shape=[1,3]>(q)", "uint8[N,H,6,3]"),
    ],
)  # fmt: skip
def test_the_type_of_the_result(node, type):
    text = f"({INPUTS}) => (float t) {{ y = com.microsoft.{node}  t = Identity(s) }}"
    assert f"%y: {type} " in after("type-inference", text)[0].replace(", ", ",")
