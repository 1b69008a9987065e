"""The passes that repair models whose types ONNX rejects."""
