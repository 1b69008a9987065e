import numpy as np
import pytest

from harness import check, codes, noise, operators, refusal

TARGETS = [16, 9, 7]


def joined(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


def dft(x, inverse, onesided, length=None, axis=1):
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    return parts(function(joined(x), length, axis))


def stft(x, step, window, onesided):
    frames = np.lib.stride_tricks.sliding_window_view(joined(x), len(window), 1)[:, ::step]
    return parts((np.fft.rfft if onesided else np.fft.fft)(frames * window))


MODES = [(0, 0, 1), (0, 0, 2), (0, 1, 1), (1, 0, 1), (1, 0, 2), (1, 1, 2)]


@pytest.mark.parametrize(("inverse", "onesided", "width"), MODES)
def test_fixed_shapes(inverse, onesided, width):
    x = noise(2, 6, 3, width)
    text = f"""(float[2,6,3,{width}] x) => (float[A,B,C,D] y) {{
        y = DFT<inverse={inverse}, onesided={onesided}>(x) }}"""
    want = [[dft(x, inverse, onesided)]]
    result = check(text, {"x": x}, opset=17, targets=[20, *TARGETS], want=want, atol=1e-5)
    assert operators(result.model).count("MatMul") == 1


@pytest.mark.parametrize(("inverse", "onesided", "width"), MODES)
def test_length_and_axis_at_run_time(inverse, onesided, width):
    x, cases = noise(2, 6, 3, width), [(5, 1), (8, -3), (4, 0), (131, -2)]
    text = f"""(float[N,M,K,P] x, int32 n, int64 a) => (float[A,B,C,D] y) {{
        y = DFT<inverse={inverse}, onesided={onesided}>(x, n, a) }}"""
    feeds = [{"x": x, "n": length, "a": axis} for length, axis in cases]
    want = [[dft(x, inverse, onesided, length, axis % 4)] for length, axis in cases]
    check(text, *feeds, targets=[11, 7], want=want, atol=1e-5)


def test_the_default_axis_moved():
    text = "(float[N,4,3,1] x) => (float[N,4,3,2] y) { y = DFT(x) }"
    assert operators(check(text, {"x": noise(2, 4, 3, 1)}, targets=[17]).model) == ["DFT"]


@pytest.mark.parametrize(
    ("length", "declared"), [(2**16, 2**16), (2 * 521, 2 * 521), (4099, 4099), (5000, "M")]
)
def test_long_signals_keep_their_accuracy(length, declared):
    x = noise(1, length, 1).astype(np.float32)
    text = f"(float[N,{declared},1] x) => (float[N,B,2] y) {{ y = DFT<onesided=1>(x) }}"
    want = [[dft(x.astype(float), 0, 1)]]
    check(text, {"x": x}, targets=[13, 7], want=want, atol=4e-6 * length**0.5)


@pytest.mark.parametrize("length", [600, "M"])
def test_doubles_and_an_empty_batch(length):
    text = f"(double[N,{length},2] x) => (double[N,{length},2] y) {{ y = DFT(x) }}"
    signals = [noise(2, 600, 2), noise(0, 600, 2)]
    want = [[dft(x, 0, 0)] for x in signals]
    check(text, *({"x": x} for x in signals), targets=[14, 13, 7], want=want, atol=1e-12)


@pytest.mark.parametrize(("length", "notes"), [(97, []), ("M", ["float-angles"])])
def test_doubles_with_the_angles_of_floats_are_reported(length, notes):
    text = f"(double[N,{length},1] x) => (double[N,{length},2] y) {{ y = DFT(x) }}"
    x = np.eye(97)[..., None]
    options = {"targets": [13], "runtime": "onnxruntime-1.10", "atol": 2e-6}
    result = check(text, {"x": x}, want=[[dft(x, 0, 0)]], **options)
    assert codes(result, "approximation") == notes


@pytest.mark.parametrize(("length", "form"), [(16, "Conv"), (1024, "MatMul")])
def test_frames_of_a_fixed_length(length, form):
    x, window = noise(2, length + 23, 1), np.hanning(length)
    text = f"""(float[N,T,1] x, float[{length}] w) => (float[N,F,B,2] y) <int64 step = {{5}}> {{
        y = STFT(x, step, w) }}"""
    want = [[stft(x, 5, window, 1)]]
    result = check(text, {"x": x, "w": window}, targets=TARGETS, want=want, atol=1e-4)
    assert form in operators(result.model)


def test_complex_frames_at_run_time():
    x = noise(2, 20, 2)
    text = """(float[N,T,2] x, int32 step, int32 n) => (float[N,F,B,2] y) {
        y = STFT<onesided=0>(x, step, , n) }"""
    want = [[stft(x, 3, np.ones(7), 0)]]
    check(text, {"x": x, "step": 3, "n": 7}, targets=TARGETS, want=want, atol=1e-5)


def test_three_parts_are_no_number():
    assert "not 1 or 2" in refusal("(float[1,4,3] x) => (float[1,4,2] y) { y = DFT(x) }", 13)
