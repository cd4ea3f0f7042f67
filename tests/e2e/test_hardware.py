"""The hardware or the program: errors of the GPU's own can only be simulated."""

import json
import socket

import pytest
from checks import only, shown, summary_line
from evidence import go_on, report
from harness import wait_until
from nccl_jobs import scripted_job

HOST = socket.gethostname()
simulated = pytest.mark.sim_only("scripts NVML")


def follows_health(running):
    return wait_until(
        lambda: [line for line in running.of_type("watching") if line["topic"] == "hardware-errors"],
        30,
        "NVML",
    )


@pytest.fixture
def befall(start, tmp_path):
    """Runs steps that begin with a pause, during which the GPU's health changes."""

    def go(
        after, steps="spin=50 sync", script="kernel spin take=arg0 fault=700", before="", awaited=None, **env
    ):
        health = tmp_path / "health"
        health.write_text(before)
        env |= {"CUDASIM_NVML": "", "CUDASIM_HEALTH": health}
        running = start("steps", ["wait", *steps.split()], script=script, env=env)
        follows_health(running)
        (tmp_path / "next").write_text(f"{after} {before}")
        (tmp_path / "next").replace(health)
        if awaited:
            running.wait_for_finding(awaited)
        go_on(running, 1)
        return running.wait()

    return go


def test_the_programs_own_fault_is_not_called_a_hardware_error(run):
    result = run("fault", script="kernel scatter fault=700", env={"CUDASIM_NVML": ""})
    health = only(result, "device-fault")["health"]
    assert shown(result) == ["device-fault"] and health["bus_id"] and "errors" not in health, result
    assert "No hardware error was seen." in result.stderr


@simulated
@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("xid=79 lost=1", "it has fallen off the bus (Xid 79)"),
        ("xid=94 action=1", "The driver's own advice is to reset the GPU."),
        ("xid=48", "could not be corrected (Xid 48)"),
        ("ecc=3", "uncorrected memory errors has risen"),
        ("rows=2", "a row of its memory has been set aside"),
        ("links_down=1", "an NVLink has gone down"),
    ],
)
def test_a_fault_that_came_with_an_error_is_its_victim(befall, after, words):
    result = befall(after)
    assert shown(result) == ["hardware-error"] and words in result.stderr, result
    assert f"GPU-51515151-5151-5151-5151-515151515100 (bus 00000000:3B:00.0) on {HOST}" in result.stderr
    assert "The victim: spin" in result.stderr and "Hint" not in result.stderr
    assert HOST in summary_line(result, "hardware-error")


@simulated
@pytest.mark.parametrize(
    ("before", "after"), [("", "xid=31"), ("", "xid=109"), ("xid=48 ecc=7 rows=1 links_down=2 action=1", "")]
)
def test_the_programs_own_xids_and_old_counts_are_no_news(befall, before, after):
    result = befall(after, before=before)
    assert shown(result) == ["device-fault"] and "No hardware error was seen." in result.stderr


@simulated
@pytest.mark.slow
def test_a_count_that_rose_long_before_the_fault_is_only_mentioned(befall):
    result = befall(
        "xid=63 rows=1", "spin=11000 sync fault", "kernel spin take=arg0; kernel scatter fault=700"
    )
    assert shown(result) == ["device-fault"] and "No hardware error" not in result.stderr
    assert "earlier in this run:\n    a row of its memory has been set aside" in result.stderr


@simulated
def test_a_count_that_explained_a_stall_also_explains_the_fault_after_it(befall):
    script = "kernel spin take=arg0; kernel scatter fault=700"
    result = befall("ecc=3", "spin=900 sync fault", script, GPUSHIM_TIMEOUT="300ms")
    assert [each["seen_as"] for each in result.findings("hardware-error")] == ["stuck-kernel", "device-fault"]


@simulated
def test_a_suppression_of_the_victim_does_not_hide_the_error(befall, tmp_path):
    (tmp_path / "suppressions").write_text("*:spin\n")
    assert shown(befall("xid=79 lost=1", GPUSHIM_SUPPRESSIONS=tmp_path / "suppressions")) == [
        "hardware-error"
    ]


@simulated
def test_an_ecc_error_keeps_its_kind_and_gains_the_evidence(befall):
    result = befall("xid=48", script="kernel spin take=arg0 fault=214")
    assert only(result, "device-fault")["health"]["errors"][0]["xid"] == 48
    assert shown(result) == ["device-fault"] and f"have {HOST} drained" in result.stderr


@simulated
@pytest.mark.parametrize(("after", "kind"), [("xid=119", "hardware-error"), ("clocks=0x40", "stuck-kernel")])
def test_a_stall_gets_the_gpus_health(befall, after, kind):
    result = befall(after, "spin=900 sync", script="", GPUSHIM_TIMEOUT="300ms")
    assert shown(result) == [kind, "recovered"]
    assert ("held down for heat" in result.stderr) == (kind == "stuck-kernel")


@simulated
@pytest.mark.slow
def test_a_call_that_waits_for_its_own_report_is_no_longer_open(run):
    result = run("fault", script="kernel scatter take=800ms fault=700", env={"CUDASIM_NVML": "hang"})
    after = result.lines[result.lines.index(only(result, "device-fault")) :]
    states = [line for line in after if line["type"] == "state"]
    assert shown(result) == ["device-fault"] and states and not any(state["calls"] for state in states)


def ten_minutes_on(part):
    return part | {key: part[key] + 600 for key in ("t", "time") if key in part}


@simulated
def test_a_stall_that_recovered_is_not_the_verdict_on_a_much_later_fault(harness, run, befall, tmp_path):
    job = {"WORLD_SIZE": 2, "SLURM_JOB_ID": 7}
    stalled = befall("xid=119", "spin=900 sync succeed", script="", GPUSHIM_TIMEOUT="300ms", RANK=0, **job)
    assert shown(stalled) == ["hardware-error", "recovered"]
    faulted = run("steps", ["fault"], script="kernel scatter fault=700", env=job | {"RANK": 1})
    start, *rest = faulted.lines
    start |= {key: stalled.lines[0][key] for key in ("time", "clock")}
    later = [start, *json.loads(json.dumps(rest), object_hook=ten_minutes_on)]
    folder = tmp_path / "job"
    folder.mkdir()
    for rank, lines in enumerate([stalled.lines, later]):
        (folder / f"gpushim.{rank}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    told = report(harness, folder).stdout
    assert "Odd one out: rank 1" in told and "Drain" not in told, told


@simulated
def test_an_error_that_no_work_met_is_still_told(befall):
    result = befall("xid=94", "spin=1 sync", script="", awaited="hardware-error")
    assert shown(result) == ["hardware-error"]
    assert "The error does not say whose work met it." in result.stderr


@simulated
def test_a_call_that_fails_on_a_lost_gpu_comes_after_that_news(befall):
    result = befall("lost=1", "sync", "call cuCtxSynchronize fail=999")
    assert shown(result) == ["hardware-error", "api-error"], result


@simulated
def test_old_counts_are_no_news_when_the_first_reading_comes_after_a_report(start, tmp_path):
    health = tmp_path / "health"
    health.write_text("hang=1 ecc=3")
    env = {"CUDASIM_NVML": "", "CUDASIM_HEALTH": health, "GPUSHIM_TIMEOUT": "300ms"}
    script = "kernel spin take=arg0; kernel scatter fault=700"
    running = start("steps", ["spin=4000", "sync", "wait", "fault"], script=script, env=env)
    running.wait_for_output("waiting 1\n")
    running.wait_for_finding("stuck-kernel")
    (tmp_path / "next").write_text("ecc=3")
    (tmp_path / "next").replace(health)
    follows_health(running)
    go_on(running, 1)
    result = running.wait()
    assert "unknown_because" in only(result, "stuck-kernel")["health"]
    assert not {"errors", "unknown_because"} & only(result, "device-fault")["health"].keys()


@simulated
def test_without_nvml_nothing_is_claimed(run, befall):
    missing = run("fault", script="kernel scatter fault=700")
    assert "Not watching: hardware-errors (NVML is not available)" in missing.text_log
    for result in missing, befall("hang=1"):
        assert shown(result) == ["device-fault"] and "hardware" not in result.stderr


@simulated
def test_a_gpu_that_falls_off_the_bus_is_named_in_the_merge_the_hook_and_the_metrics(harness, tmp_path):
    hook = tmp_path / "hook"
    hook.write_text(f'#!/bin/sh\ncat > "{tmp_path}/$$" && mv "{tmp_path}/$$" "{tmp_path}/$$.told"\n')
    hook.chmod(0o755)
    env = {"GPUSHIM_TIMEOUT": "2s", "GPUSHIM_ON_FINDING": hook, "GPUSHIM_METRICS_DIR": tmp_path / "metrics"}
    scripts = ["join:0 reduce:0 await reduce:0 await"] * 8
    scripts[5] = "join:0 reduce:0 await hold"
    # Each rank has a folder of its own, so the name leads to a file for each.
    job = scripted_job(harness, *scripts, env=env | {"CUDASIM_NVML": "", "CUDASIM_HEALTH": "health"})
    wait_until(lambda: job.ranks[0].text_log.count("Watching: hardware-errors") == 8, 30, "NVML")
    (job.ranks[5].folder / "health").write_text("xid=79 lost=1")
    job.report_with(f"Drain {HOST}: ", "fallen off the bus (Xid 79)", "Odd one out: rank 5")

    def told():
        messages = [json.loads(path.read_text()) for path in tmp_path.glob("*.told")]
        return [
            (each["rank"], each["health"]["host"]) for each in messages if each["kind"] == "hardware-error"
        ]

    def measured():
        lines = "".join(path.read_text() for path in (tmp_path / "metrics").glob("*.prom")).splitlines()
        return [line for line in lines if line.startswith("gpushim_hardware_error{")]

    assert wait_until(told, 30, "the hook") == [(5, HOST)]
    [line] = wait_until(measured, 30, "the metrics")
    assert f'host="{HOST}"' in line and 'rank="5"' in line
