"""Two ranks of the real NCCL on one GPU. Every wait ends within seconds, by an arrival or an abort."""

import ctypes.util
import importlib.util
import sys
from pathlib import Path

import pytest
from harness import ROOT
from nccl_jobs import Job, at, scripted_job, start_job

pytestmark = pytest.mark.gpu_only("needs the real NCCL")

SCRIPT = "tests/frameworks/torch_nccl.py"
QUICK = {"GPUSHIM_TIMEOUT": "1s"}
WARM = "join:0 reduce:0 await"


@pytest.fixture(scope="module")
def jobs(module_harness):
    """All start at once, since starting is slow. PyTorch's job is looked at while it waits."""
    if not importlib.util.find_spec("torch") or not ctypes.util.find_library("nccl"):
        pytest.skip("needs PyTorch, and libnccl.so.2 on the loader's path")

    def torch_job(*cases, **options):
        return Job(
            module_harness, 2, Path(sys.executable), lambda folder: [ROOT / SCRIPT, folder, *cases], **options
        )

    jobs = {
        "torch": torch_job("ddp", "late_rank", "late_over_gloo", "destroyed_before_its_graph", env=QUICK),
        "plain": torch_job("ddp", preload=False),
        "skip": start_job(module_harness, "skip", 2, seconds=4, program="nccl_by_handle", env=QUICK),
        "count": start_job(module_harness, "count", 2, seconds=4, env=QUICK),
        "too_late": start_job(module_harness, "too_late", 2, seconds=4, env=QUICK),
        "dies": start_job(module_harness, "dies", 2, seconds=4, env=QUICK),
        "recovers": start_job(module_harness, "recovers", 2, seconds=4),
        "two_start_ups": scripted_job(
            module_harness,
            "join:0 start:1 start-elsewhere:2:1 poll:1 poll:2 sleep:1 abort:2 abort:1 abort:0",
            "join:0 sleep:4 start:1 poll:1 sleep:1 abort:1 abort:0",
            env=QUICK | {"JOB_PATIENCE": 20, "GPUSHIM_SUPPRESSIONS": None},
        ),
        "fails_afresh": scripted_job(
            module_harness,
            f"{WARM} sleep:2 abort:0 join:1 reduce:1 await reduce:1 await",
            f"{WARM} reduce:0 sleep:2 abort:0 await join:1 reduce:1 await sleep:0.5 raise:15",
            env={"JOB_PATIENCE": 4},
        ),
    }
    late = f"rank 1 is idle at {at('saves a checkpoint', SCRIPT)}"
    jobs["late"] = jobs["torch"].report_with(late, "Odd one out: rank 1")
    jobs["gloo"] = jobs["torch"].report_with(late, f"rank 0 is idle at {at('reduces', SCRIPT)}")
    return jobs


def test_ddp_has_the_same_losses_and_no_disagreement(jobs):
    watched, plain = jobs["torch"].wait(), jobs["plain"].wait()
    assert [(each.returncode, each.stdout) for each in watched] == [(0, each.stdout) for each in plain]
    assert len(set(watched[0].stdout.split())) == 10
    assert "disagreement" not in jobs["torch"].merged()
    for [world] in jobs["torch"].last_communicators():
        [channel] = world["channels"]
        assert channel["issued"] == channel["finished"] > 16 and not world.get("incomplete")


def test_a_late_rank(jobs):
    waits = f"rank 0 waits in ncclAllReduce of 1,024 float32 (sum) at {at('reduces', SCRIPT)}"
    assert waits in jobs["late"] and "rank 1 has not called it" in jobs["late"]
    assert "Next: run gpushim report" in jobs["torch"].wait()[0].stderr


def test_a_late_rank_over_gloo(jobs):
    assert (
        "No CUDA activity in rank 0 for" in jobs["gloo"] and "No CUDA activity in rank 1 for" in jobs["gloo"]
    )


def test_a_communicator_destroyed_before_its_graph(jobs):
    result = jobs["torch"].wait()[0]
    stuck = result.findings("stuck-call")[-1]
    assert at("destroys", SCRIPT) in stuck["summary"] and "held_by" in stuck["nccl"]
    assert f"captured at {at('captures', SCRIPT)}, is still alive" in result.stderr


@pytest.mark.parametrize("case, reason, line", [("skip", "absent", "missed"), ("count", "count", "usual")])
def test_a_disagreement(jobs, case, reason, line):
    jobs[case].wait()
    found = jobs[case].merged()["disagreement"]
    assert (found["reason"], found["sequence"]) == (reason, 4)
    assert [side["ranks"] for side in found["sides"]] == [[0], [1]]
    assert at(line) in found["sides"][0]["summary"]


@pytest.mark.parametrize(
    "case, told", [("too_late", "after others had given up"), ("dies", "killed by SIGKILL")]
)
def test_a_rank_that_was_not_there(jobs, case, told):
    jobs[case].wait()
    found = jobs[case].merged()["disagreement"]
    assert (found["reason"], found["sequence"], found["ranks"]) == ("absent", 4, [1])
    assert told in found["sides"][1]["summary"]


def test_a_late_start_up_is_not_taken_for_the_next(jobs):
    results = jobs["two_start_ups"].wait()
    assert [each.returncode for each in results] == [0, 0]
    [stuck] = [each for each in results[0].findings("stuck-call") if "InitRankConfig" in each["summary"]]
    assert at("starts here", "tests/nccl/steps.c") in stuck["summary"] and stuck["nccl"]["members"] == 2


def test_a_rank_that_is_ended_after_a_restart(jobs):
    jobs["fails_afresh"].wait()
    found = jobs["fails_afresh"].merged()["disagreement"]
    assert (found["reason"], found["sequence"], found["ranks"]) == ("absent", 2, [1])
    assert "killed by SIGTERM" in found["sides"][1]["summary"]


def test_a_job_that_started_afresh(jobs):
    assert [each.stdout for each in jobs["recovers"].wait()] == ["done\n"] * 2
    assert jobs["recovers"].merged()["healthy"]
