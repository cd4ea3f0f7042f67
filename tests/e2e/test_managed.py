"""Managed memory: oversubscription, the limit, the page counters and the rule of WSL and Jetson.

Cases marked `managed` take at most 64 MiB. Those that could harm a machine are for the simulator only.
"""

import os
import re
import signal
import time

import pytest
from harness import line_of, wait_until

MIB, GIB = 1 << 20, 1 << 30
SMALL_DEVICE = "set memory=256MiB"
OVERSUBSCRIBES = pytest.mark.sim_only("oversubscribes the device")
SCRIPTED = pytest.mark.sim_only("the simulator scripts the pages")


def line(comment):
    return line_of("managed_memory.cu", comment)


def place(comment):
    return f"managed_memory.cu:{line(comment)}"


def results(output):
    return [int(word) for word in output.stdout.split() if word.isdigit()]


def counters_line(result):
    (watching,) = [each for each in result.of_type("watching") if "counters" in each["topic"]]
    return watching


def need_counters(result):
    if not counters_line(result)["on"]:
        pytest.skip(f"no page counters here: {counters_line(result)['detail']}")


def site_at(result, comment):
    sites = result.of_type("summary")[0]["memory"]["sites"]
    return next(site for site in sites if site["site"]["line"] == line(comment))


@OVERSUBSCRIBES
def test_one_warning_at_the_device_and_one_at_the_host(run, cupti):
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    result = run("managed_memory", ["allocate", 200, 100, 100, host // MIB, 100], script=SMALL_DEVICE)
    assert results(result) == [0] * 5
    first, second = result.findings("managed-oversubscribed")
    assert (first["passes"], first["managed_bytes"], first["capacity_bytes"]) == (
        "device",
        300 * MIB,
        256 * MIB,
    )
    assert [(site["site"]["line"], site["live_bytes"]) for site in first["sites"]] == [
        (line("step"), 200 * MIB)
    ]
    assert second["passes"] in ("host", "cgroup") and second["capacity_bytes"] <= host
    assert second["sites"][0]["live_bytes"] == 400 * MIB
    assert "about to reach 300.0 MiB, more than the 256.0 MiB of GPU memory" in result.stderr
    assert re.search(rf"200\.0 MiB  {place('step')}", result.stderr)
    assert result.stderr.count("gpushim: managed-oversubscribed:") == 2
    assert f"GPUSHIM_MANAGED_LIMIT={second['capacity_bytes'] // MIB * 9 // 10}MiB makes" in result.stderr


@OVERSUBSCRIBES
def test_the_warning_is_on_disk_before_the_call(start):
    running = start("managed_memory", ["allocate", "wait", 300], script=SMALL_DEVICE)
    running.wait_for_output("ready")
    (monitor,) = set(running.stderr_holders()) - {running.pid}
    os.kill(monitor, signal.SIGSTOP)
    try:
        (running.folder / "go").touch()
        time.sleep(0.2)
        assert not results(running)
    finally:
        os.kill(monitor, signal.SIGCONT)
    wait_until(lambda: results(running), 30, "the allocation")
    assert running.findings("managed-oversubscribed") and "managed-oversubscribed" in running.text_log


@OVERSUBSCRIBES
def test_a_request_that_fails_does_not_use_up_the_warning(run):
    script = f"{SMALL_DEVICE}; call cuMemAllocManaged#1 fail=2"
    result = run("managed_memory", ["allocate", 500, 300, 10], script=script)
    assert results(result) == [2, 0, 0]
    assert [each["managed_bytes"] for each in result.findings("managed-oversubscribed")] == [
        500 * MIB,
        300 * MIB,
    ]


@pytest.mark.managed
def test_memory_that_is_freed_or_reset_does_not_add_up(run):
    result = run(
        "managed_memory", ["allocate", 60, "free", 60, "reset", 60, "free"], script="set memory=64MiB"
    )
    assert (results(result), result.stderr) == ([0] * 3, "")
    assert result.of_type("summary")[0]["memory"]["kinds"]["managed"]["peak_bytes"] == 60 * MIB


@OVERSUBSCRIBES
@pytest.mark.parametrize("action, kind", [("", "stuck-kernel"), ("migrate=64MiB", "slow-progress")])
def test_a_huge_prefetch_is_named_and_not_the_sync(start, action, kind):
    script = f"{SMALL_DEVICE}; prefetch take=forever {action}"
    running = start("managed_memory", ["prefetch", 2048], script=script, env={"GPUSHIM_TIMEOUT": "1s"})
    finding = running.wait_for_finding(kind)
    running.wait_for_output(f"gpushim: {kind}:")
    work = finding["subject"]
    assert (work["kind"], work["size"], work["site"]["line"]) == (
        "prefetch",
        2 * GIB,
        line("prefetch: queued"),
    )
    assert f"gpushim: {kind}: a prefetch of 2.0 GiB" in running.stderr
    assert "more than GPU 0 holds (256.0 MiB)" in running.stderr
    assert f"allocated at {place('prefetch: allocated')}" in running.stderr
    assert f"in cudaDeviceSynchronize, called at {place('prefetch: waited')}" in running.stderr
    assert not running.findings("stuck-call")


@pytest.mark.managed
def test_a_prefetch_that_fits_is_silent_and_counted(run):
    result = run("managed_memory", ["prefetch", 16])
    site = site_at(result, "prefetch: allocated")
    assert (result.stderr, site["prefetches"], site["prefetched_bytes"]) == ("", 1, 16 * MIB)


@pytest.mark.managed
@pytest.mark.parametrize("limit", ["32MiB", " 32 mib ", "0.03125G"])
def test_the_limit_refuses_what_would_pass_it(run, limit):
    steps = ["allocate", 20, 13, 12, 1, "free", 12]
    result = run("managed_memory", steps, env={"GPUSHIM_MANAGED_LIMIT": limit})
    assert results(result) == [0, 2, 0, 2, 0]
    (finding,) = result.findings("managed-refused")
    assert (finding["managed_bytes"], finding["limit_bytes"]) == (20 * MIB, 32 * MIB)
    assert result.stderr.splitlines()[-1] == (
        "gpushim: managed-refused: cudaMallocManaged of 13.0 MiB would pass the limit of 32.0 MiB, "
        f"called at {place('step')} in steps"
    )
    assert not result.findings("allocation-failed")


@pytest.mark.sim_only("the simulator would block a call that reached it")
@pytest.mark.parametrize("limit, size", [("50%", 129), ("0", 1)])
def test_a_refused_allocation_never_reaches_the_driver(run, cupti, limit, size):
    script = f"{SMALL_DEVICE}; call cuMemAllocManaged block=forever"
    result = run("managed_memory", ["allocate", size], script=script, env={"GPUSHIM_MANAGED_LIMIT": limit})
    assert results(result) == [2]
    assert result.findings("managed-refused")[0]["limit_bytes"] == (size - 1) * MIB


@pytest.mark.managed
@pytest.mark.parametrize("step, outcome", [("free", 0), ("reset", 0), ("bad-free", 2), ("pause", 2)])
def test_what_makes_room_under_the_limit(run, step, outcome):
    result = run("managed_memory", ["allocate", 20, step, 20], env={"GPUSHIM_MANAGED_LIMIT": "32MiB"})
    assert results(result) == [0, outcome]


@pytest.mark.managed
def test_threads_cannot_race_past_the_limit(run):
    assert results(run("managed_memory", ["threads"], env={"GPUSHIM_MANAGED_LIMIT": "21MiB"})) == [21]


@pytest.mark.managed
def test_the_limit_holds_when_the_monitor_has_died(start):
    running = start("managed_memory", ["allocate", 20, "wait", 20], env={"GPUSHIM_MANAGED_LIMIT": "32MiB"})
    running.wait_for_output("ready")
    (monitor,) = set(running.stderr_holders()) - {running.pid}
    os.kill(monitor, signal.SIGKILL)
    (running.folder / "go").touch()
    assert results(running.wait()) == [0, 2]


@pytest.mark.managed
def test_the_limit_holds_when_no_monitor_can_start(harness, tmp_path):
    alone = tmp_path / "libgpushim.so"
    alone.write_bytes(harness.library.read_bytes())
    env = {"LD_PRELOAD": alone, "GPUSHIM_MANAGED_LIMIT": "32MiB"}
    result = harness.run("managed_memory", ["allocate", 20, 20, "reset", 20], env=env)
    assert (results(result), result.logs) == ([0, 2, 0], [])


@pytest.mark.managed
def test_counters_are_summed_for_each_allocation(run):
    result = run("managed_memory", ["migrate"], script="kernel sweep take=250ms migrate=128MiB")
    need_counters(result)
    moved, idle = site_at(result, "migrate: moved"), site_at(result, "migrate: idle")
    assert result.stderr == ""
    assert moved["counters"]["bytes_to_device"] == pytest.approx(32 * MIB, rel=0.01)
    assert moved["counters"]["gpu_fault_groups"] > 0 == moved["counters"]["bytes_to_host"]
    assert idle.get("counters", {}).get("bytes_to_device", 0) <= 2 * MIB
    assert (idle["advice"], idle["prefetches"]) == (["read-mostly"], 1)
    assert "Moved 32.0 MiB to the device" in result.text_log and "Advice: read-mostly." in result.text_log


@SCRIPTED
def test_a_stall_with_moving_pages_is_slow_and_is_never_ended(start):
    env = {"GPUSHIM_TIMEOUT": "1s", "GPUSHIM_ON_HANG": "kill"}
    result = start(
        "managed_memory", ["migrate"], script="kernel sweep take=3s migrate=100MiB", env=env
    ).wait()
    assert result.returncode == 0
    assert [finding["kind"] for finding in result.findings()] == ["slow-progress", "recovered"]
    finding = result.findings()[0]
    assert (finding["subject"]["name"], finding["subject"]["site"]["line"]) == (
        "sweep",
        line("migrate: launched"),
    )
    assert 50 * MIB < finding["bytes_per_second"] < 150 * MIB
    assert re.search(r"slow-progress: sweep has taken .* moving at [\d.]+ MiB/s", result.stderr)


@SCRIPTED
def test_a_stall_is_stuck_once_its_pages_are_still(start):
    script = "prefetch take=300ms migrate=2MiB; kernel sweep take=forever"
    running = start("managed_memory", ["migrate"], script=script, env={"GPUSHIM_TIMEOUT": "1500ms"})
    assert running.wait_for_finding("stuck-kernel")["subject"]["name"] == "sweep"
    assert not running.findings("slow-progress")


@SCRIPTED
def test_thrashing_is_reported_while_the_program_runs(start):
    running = start("managed_memory", ["ping-pong", 30, "wait"], script="kernel increment thrash=100")
    running.wait_for_output("gpushim: managed-thrashing:")
    assert running.stderr.splitlines()[-1] == (
        'gpushim: managed-thrashing: 256 bytes of managed memory "converged" has moved between host and '
        f"device at least 2,000 times, allocated at {place('flag')} in ping_pong"
    )
    totals = dict(bytes_to_device=3000 * 4096, bytes_to_host=3000 * 4096, bytes_between_devices=0)
    totals |= dict(cpu_faults=3000, gpu_fault_groups=3000, thrashing=180, throttling=180)

    def is_complete():
        states = [state["memory"] for state in running.of_type("state") if "memory" in state]
        return any(site.get("counters") == totals for state in states for site in state["sites"])

    wait_until(is_complete, 30, "every counter in a state line")
    assert len(running.findings()) == 1


@SCRIPTED
def test_blocks_that_share_a_thrashing_page_are_all_listed(start):
    running = start(
        "managed_memory", ["ping-pong", 1, "neighbour", "wait"], script="kernel increment thrash=1500"
    )
    running.wait_for_output("gpushim: managed-thrashing:")
    (finding,) = running.findings()
    blocks = [finding["subject"], *finding["neighbours"]]
    assert [block["site"]["line"] for block in blocks] == [line("neighbour"), line("flag")]
    assert f'"converged", allocated at {place("flag")}' in running.stderr
    assert "with its neighbours" in running.stderr.splitlines()[-1]


@pytest.mark.managed
@pytest.mark.parametrize("rounds, reports", [(3000, 1), (300, 0)])
def test_a_flag_that_both_sides_touch(run, rounds, reports):
    result = run("managed_memory", ["ping-pong", rounds], script="kernel increment thrash=1")
    need_counters(result)
    lines = [finding["subject"]["site"]["line"] for finding in result.findings("managed-thrashing")]
    assert lines == [line("flag")] * reports
    assert bool(result.stderr) == bool(reports)


@SCRIPTED
@pytest.mark.parametrize(
    "setting, cupti_option, reason",
    [("set counters=0", "on", "NOT_SUPPORTED"), ("", "off", "they need CUPTI")],
)
def test_without_counters_the_log_says_why(run, setting, cupti_option, reason):
    script = f"{setting}; kernel increment thrash=3000"
    result = run("managed_memory", ["ping-pong", 1], script=script, env={"GPUSHIM_CUPTI": cupti_option})
    assert (result.returncode, result.stderr) == (0, "")
    assert not counters_line(result)["on"] and reason in counters_line(result)["detail"]
    assert site_at(result, "flag")["frees"] == 1


@pytest.mark.sim_only("needs a device without concurrent managed access")
@pytest.mark.parametrize(
    "concurrent, variant, told",
    [(0, "", True), (1, "", False), (0, "plain", False), (0, "synchronised", False)],
)
def test_the_rule_of_devices_without_concurrent_access(run, concurrent, variant, told):
    result = run("managed_memory", ["touch", variant], script=f"set concurrent_managed={concurrent}")
    assert result.returncode == -signal.SIGSEGV
    assert ("no concurrent managed access" in result.stderr) == told
    assert (place("touch: launched") in result.stderr) == (variant != "synchronised")
