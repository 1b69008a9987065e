"""Programs that run a model on one toolchain, in that toolchain's own interpreter.

They import nothing of onnxc, and work on Python 3.7. serving.py has their protocol.
"""
