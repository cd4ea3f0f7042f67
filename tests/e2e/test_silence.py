"""Healthy programs run as they do without gpushim, and it says nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checks import assert_silent

# Shorter than each run, and longer than a context takes to start.
TIMEOUT = {"GPUSHIM_TIMEOUT": "1.5s"}


@pytest.mark.parametrize(
    ("case", "env"),
    [
        ("draining", {}),
        ("early_return", {}),
        ("capture", {}),
        ("mutual_wait", {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_healthy(run, start, cupti, case, env):
    arguments = [case, 2 if case == "draining" else 0.5]
    plain = start("healthy", arguments, env=env, preload=False)
    result = run("healthy", arguments, env=TIMEOUT | env)
    plain = plain.wait()
    assert_silent(result)
    assert (result.stdout, result.sim_log) == (plain.stdout, plain.sim_log)


@pytest.mark.parametrize("case", ["capture", "mutual_wait"])
def test_healthy_with_sparse_marks(run, case):
    env = TIMEOUT | {"GPUSHIM_MARK_EVERY": "7", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert_silent(run("healthy", [case, 0.5], env=env))


def test_stopped_and_continued(start, cupti):
    running = start("healthy", ["steady", 1], env=TIMEOUT)
    running.wait_for_output("running")
    running.suspend(2)
    assert_silent(running.wait())


@pytest.mark.sim_only("a GPU machine need not have gdb")
def test_held_by_a_debugger_inside_a_call(harness, run):
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    commands = [
        f"set environment LD_PRELOAD={harness.library}",
        "set breakpoint pending on",
        "set debuginfod enabled off",
        "tbreak cuInit",
        "run",
        "tbreak clock_nanosleep thread 1",
        "continue",
        "shell sleep 2",
        "continue",
    ]
    arguments = ["-nx", "-batch", *(f"-ex={command}" for command in commands)]
    arguments += ["--args", harness.find("blocked_free"), "fixed"]
    result = run(
        Path(shutil.which("gdb")),
        arguments,
        script="call cuMemAlloc#1 block=50ms",
        env=TIMEOUT,
        preload=False,
    )
    assert "Temporary breakpoint 2," in result.stdout and "exited normally" in result.stdout, result
    assert not result.findings()
    assert result.of_type("start")[0]["debugger"].startswith("gdb ")


@pytest.mark.parametrize(
    "command",
    [["ls", "/"], ["bash", "-c", "echo $(echo hi); exit 3"], [sys.executable, "-c", "import ssl; print(1)"]],
    ids=["ls", "bash", "python3"],
)
def test_programs_without_cuda(harness, tmp_path, command):
    def outcome(**env):
        done = subprocess.run(
            command, cwd=tmp_path, env={"PATH": "/usr/bin:/bin", **env}, capture_output=True
        )
        return done.returncode, done.stdout, done.stderr

    assert outcome(LD_PRELOAD=str(harness.library), GPUSHIM_TIMEOUT="nonsense") == outcome()
    assert not list(tmp_path.iterdir())
