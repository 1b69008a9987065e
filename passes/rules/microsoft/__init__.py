"""onnxruntime's own operators. Its CPU kernels define what they compute."""
