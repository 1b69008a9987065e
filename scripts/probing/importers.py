"""Starts a runner of compiler/checking/runners by the name of its toolchain.

python importers.py RUNTIME MODEL INPUTS.npz OUTPUTS.npz     as a command for --check-with
python importers.py RUNTIME                                  the same three paths, a line each
"""

import runpy
import sys
from pathlib import Path

RUNNERS = Path(__file__).resolve().parents[2] / "compiler/checking/runners"

if __name__ == "__main__":
    family = sys.argv.pop(1).partition("-")[0] if sys.argv[1:] else ""
    runner = RUNNERS / f"run_{family}.py"
    if not runner.is_file():
        sys.exit(__doc__)
    sys.path.insert(0, str(RUNNERS))
    runpy.run_path(str(runner), run_name="__main__")
