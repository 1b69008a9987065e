"""The dialect of ai.onnx.ml: trees, linear models and encoders."""
