"""From the IR to ONNX, through onnxscript, and from there to files."""
