"""Races between streams, on runs that go right."""

import importlib.util
import sys
from pathlib import Path

import pytest
from checks import assert_silent, at, only, place, shown
from framework_runs import ENVIRONMENT, SCRIPTS

SOURCE = "races.cu"
# Each race: its cause, the earlier use, the later one, and the call that the report asks for.
RACES = [
    ("unwritten", "produces", "consumes", "cudaStreamWaitEvent"),
    ("overwritten", "reads the batch", "refills", "cudaStreamWaitEvent"),
    ("freed", "uses it last", "frees", "give cudaFreeAsync the stream of the last use"),
    ("unallocated", "allocates elsewhere", "uses it first", "cudaStreamWaitEvent"),
    ("host-wrote", "stages", None, "cudaEventSynchronize"),
]


def races(result):
    return [finding for finding in result.findings("stream-race") if finding["shown"]]


def test_each_race_is_reported_once_with_both_lines_and_the_missing_call(run):
    result = run("races", ["all"])
    assert shown(result) == ["stream-race"] * len(RACES) and result.returncode == 0, result
    reports = result.stderr.split("gpushim: stream-race: ")[:-1]
    for race, report, (cause, earlier, later, call) in zip(races(result), reports, RACES, strict=True):
        assert (race["cause"], place(race["earlier_use"])) == (cause, at(SOURCE, earlier))
        assert later is None or place(race["subject"]) == at(SOURCE, later)
        assert call in " ".join(report.split())
    assert place(races(result)[0]["allocation"]) == at(SOURCE, "allocated")
    assert "Async on the default stream" in reports[2]


@pytest.mark.parametrize("case", ["all fixed", "ordered", "look_alikes"])
def test_ordered_work_is_silent(run, cupti, case):
    assert_silent(run("races", case.split()))


def test_a_race_fails_the_run_unless_it_is_suppressed(harness, tmp_path):
    command = ["run", "--error-exitcode=7", "--", harness.find("races"), "all"]
    assert harness.run(Path(harness.gpushim), command, preload=False).returncode == 7
    (tmp_path / "known").write_text("stream-race:*races.cu*\n")
    env = {"GPUSHIM_SUPPRESSIONS": tmp_path / "known"}
    assert harness.run(Path(harness.gpushim), command, preload=False, env=env).returncode == 0


def test_a_fault_names_the_other_user_of_its_memory(run):
    """The misaligned store's instruction makes the blame certain, however late the polls are."""
    result = run(
        "races", ["rivals"], script="kernel look_up fault=716 opcode=0x986 warp_error=0x400000f at=arg1+2"
    )
    assert place(only(result, "device-fault")["rival"]) == at(SOURCE, "may write the keys")
    assert shown(result) == ["device-fault"]


@pytest.mark.gpu_only("PyTorch's own allocator and streams")
def test_races_in_pytorch(run):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    script = "tests/frameworks/torch_streams.py"
    result = run(Path(sys.executable), [SCRIPTS / "torch_streams.py"], env=ENVIRONMENT, timeout=90)
    assert [(race["cause"], place(race["earlier_use"])[1]) for race in races(result)] == [
        (cause, at(script, comment)[1])
        for cause, comment in [
            ("unwritten", "fills"),
            ("reused", "still reads"),
            ("overwritten", "reads the old batch"),
            ("host-wrote", "stages"),
        ]
    ], result
    assert "wait_stream(" in result.stderr and "record_stream(" in result.stderr
