import sys

from onnxc.cli import program

sys.exit(program())
