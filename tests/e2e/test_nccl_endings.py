"""Whom the merge names once ranks have aborted, restarted, failed or been ended by a launcher.

No test here waits for a rank, because the signal that ended a process is lost once it has been reaped.
"""

import signal

import pytest
from nccl_jobs import scripted_job

pytestmark = pytest.mark.sim_only("more ranks than GPUs, and waits that never end")

DEAF = {"NCCLSIM": "deaf_after=3"}
WARM = "join:0 reduce:0 reduce:0 reduce:0 await"
WAITS = f"{WARM} reduce:0 await"
ENQUEUES = f"{WARM} reduce:0 sleep:0.3"
GIVES_UP = f"{WARM} reduce:0 sleep:1.5 abort:0 await"
MISSES = f"{WARM} sleep:1.5 abort:0 await"
SIGNALS = pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])


def named(job):
    return job.merged().get("odd_one_out", {}).get("ranks")


def dead_first(job):
    stories = job.merged()["stories"]
    return [each["rank"] for story in stories for each in story["processes"] if each.get("died_first")]


@pytest.mark.parametrize("end, told", [("exit:1", "exited with status 1"), ("raise:9", "killed by SIGKILL")])
def test_a_rank_that_fails_before_it_uses_the_new_communicator(harness, end, told):
    again = "join:1 reduce:1 await"
    job = scripted_job(harness, f"{MISSES} {again}", f"{GIVES_UP} {again}", f"{GIVES_UP} join:1 {end}")
    job.report_with("Not every rank has arrived at the 1st collective", "rank 2 has not called it", told)
    assert named(job) == [2]


def test_a_rank_that_is_killed_after_it_got_over_an_abort(harness):
    again = "join:1 reduce:1 reduce:1 reduce:1 await reduce:1"
    scripts = f"{MISSES} {again} await", f"{GIVES_UP} {again} await", f"{GIVES_UP} {again} sleep:0.3 raise:9"
    job = scripted_job(harness, *scripts, env=DEAF)
    job.report_with("rank 2 has not finished it, and was killed by SIGKILL")
    assert named(job) == dead_first(job) == [2]


@pytest.mark.parametrize(
    "end, told",
    [
        ("exit:1", ["rank 1 has not called it", "then exited with status 1"]),
        ("reduce:1 sleep:0.3 raise:9", ["rank 1 has not finished it, and was killed by SIGKILL"]),
    ],
)
def test_a_shrunk_job_does_not_blame_the_rank_that_it_dropped(harness, end, told):
    shrunk = f"{GIVES_UP} join:1:2 reduce:1 reduce:1 reduce:1 await"
    job = scripted_job(harness, f"{shrunk} reduce:1 await", f"{shrunk} {end}", f"{WARM} raise:9", env=DEAF)
    job.report_with("(2 ranks)", *told)
    assert named(job) == [1]


@SIGNALS
@pytest.mark.parametrize("last", ["sleep:0", "reduce:0"], ids=["computing", "arrived"])
@pytest.mark.parametrize(
    "failing",
    [f"{ENQUEUES} raise:10", f"{ENQUEUES} exit:1", f"{WARM} sleep:0.3 raise:10"],
    ids=["killed inside", "exits inside", "killed before"],
)
def test_the_rank_that_a_launcher_ended_next_is_not_named(harness, failing, last, ending):
    swept = f"{WARM} sleep:1 {last} sleep:0.3 raise:{ending:d}"
    job = scripted_job(harness, WAITS, WAITS, swept, failing, env=DEAF)
    job.report_with("ranks 0-1 wait in", f"was killed by {ending.name}", "Odd one out: rank 3 (")
    assert named(job) == [3]
    job.report_with(f"rank 2 was killed by {ending.name}" if last == "reduce:0" else "then was killed by")
    assert named(job) == [3] and 2 not in dead_first(job)


def test_an_absent_rank_is_still_named_when_the_others_had_long_waited(harness):
    dies_late = f"{WARM} sleep:2 reduce:0 sleep:0.3 raise:9"
    job = scripted_job(harness, WAITS, dies_late, f"{WARM} sleep:3 raise:15")
    job.report_with("rank 2 has not called it", "then was killed by SIGTERM")
    assert named(job) == [2]


@SIGNALS
def test_any_signal_that_ends_a_rank_first_is_the_cause(harness, ending):
    job = scripted_job(harness, WAITS, WAITS, f"{ENQUEUES} raise:{ending:d}", env=DEAF)
    job.report_with(f"rank 2 has not finished it, and was killed by {ending.name}")
    assert named(job) == dead_first(job) == [2]


def test_a_start_up_that_a_launcher_cut_short_is_no_recovery(harness):
    joins = f"{WARM} join:1"
    swept = f"{WARM} sleep:1 start:1 sleep:0.3 raise:15"
    job = scripted_job(harness, joins, joins, swept, f"{WARM} sleep:0.3 raise:9")
    job.report_with("rank 3 has not joined it, and was killed by SIGKILL", "killed by SIGTERM")
    job.report_with("then was killed by SIGTERM")
    assert named(job) == dead_first(job) == [3]


@pytest.mark.parametrize("then", ["start:1 sleep:0.3 raise:15", "start:1 sleep:50"], ids=["fails", "lives"])
def test_a_difference_is_still_found_when_a_restart_comes_to_nothing(harness, then):
    differs = f"{WARM} reduce-half:0 sleep:1.5 abort:0 await exit:1"
    job = scripted_job(harness, *[f"{GIVES_UP} {then}"] * 2, WAITS, differs)
    job.report_with("exited with status 1", *["killed by SIGTERM"] * ("raise" in then))
    assert job.merged()["disagreement"]["reason"] == "count" and named(job) == [3]


def test_a_rank_that_gave_up_on_another_is_not_named_with_it(harness):
    both = "join:0 join:1:2 reduce:0 await reduce:1 await"
    gives_up = f"{both} reduce:1 sleep:1.5 abort:1 abort:0 await start:2 sleep:0.3 raise:15"
    job = scripted_job(harness, gives_up, f"{both} sleep:50", "join:0 reduce:0 await reduce:0 await")
    job.report_with("then was killed by SIGTERM")
    assert named(job) == [1] and not dead_first(job)


def test_a_rank_that_aborted_first_is_named_however_slowly_it_exits(harness):
    victim = f"{WARM} reduce:0 sleep:0.7 abort:0 raise:9"
    job = scripted_job(harness, WAITS, WAITS, victim, f"{WARM} abort:0 sleep:1.7 exit:1")
    job.report_with("rank 3 has not called it", "then exited with status 1")
    assert named(job) == [3]
