"""The `onnxc` command. Nothing heavy is imported before the arguments have been read."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from onnxc.cli.arguments import parse

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # It removes drafts.
    try:
        from onnxc.cli.command import run

        return run(arguments)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # The reader of `--emit ir | head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, MemoryError) as error:  # Standard output on a full disk, for one.
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)


def program() -> int:
    """`main` as a process of its own, in which importing is most of the work."""
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    try:
        return main()
    finally:
        gc.freeze()  # The process is ending, so do not walk everything once more.
