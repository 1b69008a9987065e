"""Nothing that a check starts outlives it, and none of it sends telemetry."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

import onnxc
from harness import parse
from onnxc.checking.interpreters import RUNNERS
from onnxc.cli import main
from onnxc.running import processes

MODEL = "(float[2] x) => (float[2] y) { y = Identity(x) }"
COMMAND = "import sys, onnxc.cli; sys.exit(onnxc.cli.main(['m.onnx', *sys.argv[1:]]))"
PROGRAM = "import sys, onnxc; onnxc.check('m.onnx', 'm.onnx', check_with=sys.argv[-1])"
RUNNER = ["--check-with", "sh runner.sh"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL, 17), "m.onnx")


def write_runner(ending):
    """It leaves a process in the background, and a temporary file."""
    pid = Path("pid").absolute()
    Path("runner.sh").write_text(f'#!/bin/sh\nsleep 600 &\nmktemp\necho $! >"{pid}"\n{ending}')
    Path("runner.sh").chmod(0o755)


def soon(condition):
    return any(condition() or time.sleep(0.05) for _ in range(2000))


def helper_has_ended():
    try:
        status = Path(f"/proc/{int(Path('pid').read_text())}/stat").read_text()
    except OSError:
        return True
    return status.rpartition(")")[2].split()[0] == "Z"


@linux
def test_a_process_in_the_background_is_ended_and_not_waited_for():
    write_runner(f'exec "{sys.executable}" "{RUNNERS / "run_onnxruntime.py"}" "$@"')
    assert main(["m.onnx", *RUNNER]) == 0 and soon(helper_has_ended)


@linux
@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (RUNNER, 3),
        (["--check-on", "./runner.sh", "--runtime", "tract"], 3),
        (["--check-on", "./runner.sh"], 2),
    ],
)
def test_every_call_has_a_time_limit(flags, status, capsys):
    write_runner("wait")
    assert main(["m.onnx", *flags, "--call-limit", "1"]) == status
    assert "gave no answer in 1 s" in capsys.readouterr().err and soon(helper_has_ended)


@linux
@pytest.mark.parametrize(
    ("program", "flags", "ending"),
    [
        (COMMAND, [], "SIGHUP"),
        (COMMAND, ["--fit"], "SIGTERM"),
        (COMMAND, ["--fit"], "SIGKILL"),
        (PROGRAM, [], "SIGTERM"),
    ],
)
def test_a_signal_leaves_no_runner_behind(program, flags, ending, tmp_path):
    write_runner("wait")
    (scratch := tmp_path / "scratch").mkdir()
    heeding = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    words = [sys.executable, "-c", f"{heeding}; {program}", *flags, *RUNNER]
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(scratch)}) as job:
        assert soon(lambda: Path("pid").exists() and Path("pid").read_text())
        job.send_signal(signal.Signals[ending])
    assert soon(helper_has_ended)
    if program is COMMAND and ending != "SIGKILL":
        assert job.returncode == 130 and not any(scratch.iterdir())


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
@pytest.mark.parametrize("program", ["import onnxc", "import serving; serving.serve(id, id)"])
def test_telemetry_is_off_unless_the_user_says_otherwise(program, given, seen, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(RUNNERS), prepend=os.pathsep)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    environment = os.environ | ({"ORT_DISABLE_TELEMETRY": given} if given else {})
    telling = "import os, sys; sys.exit(int(os.environ['ORT_DISABLE_TELEMETRY']) + 10)"
    words = [sys.executable, "-c", f"{program}; {telling}"]
    assert subprocess.run(words, env=environment, input=b"").returncode == int(seen) + 10


@linux
def test_a_command_inherits_the_setting():
    write_runner('echo "error: telemetry is $ORT_DISABLE_TELEMETRY"; exit 1')
    outcome = onnxc.check("m.onnx", "m.onnx", check_with=RUNNER[1])
    assert f"telemetry is {os.environ['ORT_DISABLE_TELEMETRY']}" in str(outcome)


@linux
def test_an_interrupt_while_a_runner_starts_leaves_nothing_behind(monkeypatch):
    def interrupted(words, **options):
        process = subprocess.Popen(words, **options)
        if "runner.sh" not in words:
            return process
        assert soon(lambda: Path("pid").exists() and Path("pid").read_text())
        raise KeyboardInterrupt

    write_runner("wait")
    monkeypatch.setattr(processes, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        processes.Processes().run(["sh", "runner.sh"])
    assert soon(helper_has_ended)
