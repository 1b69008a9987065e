"""The dialect of onnxruntime's own operators, most of which are in com.microsoft."""
