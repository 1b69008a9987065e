"""If, Loop and Scan."""

from __future__ import annotations

from onnxc.passes.conversion import keeps_meaning

keeps_meaning("If Loop", 11, 13, 16, 19, 21, 23, 24, 25)
