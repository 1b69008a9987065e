"""The dialect of ONNX's default domain."""
