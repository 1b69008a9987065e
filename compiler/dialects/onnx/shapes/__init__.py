"""Result shapes with symbolic arithmetic, where ONNX's inference loses them or gets them wrong."""
