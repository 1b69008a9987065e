"""From ONNX, in a file or in memory, to the IR."""
