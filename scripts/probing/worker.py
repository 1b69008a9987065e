"""Runs models on whichever onnxruntime is importable. It must keep working on Python 3.7.

Reads a list of (model, feed) from one pickle, and writes a list of outputs or error messages to
another. Arrays travel as .npy bytes, because numpy's pickles do not go back in time.
"""

from __future__ import annotations

import io
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

SECONDS = 10


def pack(array: Any) -> bytes:
    stream, array = io.BytesIO(), np.asarray(array)
    np.save(stream, array.astype(str) if array.dtype == object else array)
    return stream.getvalue()


def unpack(data: bytes) -> Any:
    array = np.load(io.BytesIO(data))
    return array.astype(object) if array.dtype.kind == "U" else array


def run(model: bytes, feed: dict[str, bytes]) -> list[bytes] | str:
    try:
        session = onnxruntime.InferenceSession(model)
        names = [output.name for output in session.get_outputs()]
        return [pack(each) for each in session.run(names, {k: unpack(v) for k, v in feed.items()})]
    except Exception as error:
        return " ".join(str(error).split())


def run_all(jobs: list[Any]) -> list[Any]:
    """In a child process, which is started again after each model that kills it."""
    results: list[Any] = []
    while len(results) < len(jobs):
        reader, writer = os.pipe()
        if os.fork() == 0:
            with os.fdopen(writer, "wb") as stream:
                for job in jobs[len(results) :]:
                    signal.alarm(SECONDS)
                    pickle.dump(run(*job), stream)
                    stream.flush()
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader, "rb") as answers:
            while answers.peek(1):
                results.append(pickle.load(answers))
        if os.wait()[1]:
            results.append("the process died")
    return results


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps(run_all(jobs)))
