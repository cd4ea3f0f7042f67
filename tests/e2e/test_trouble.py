"""When gpushim is the one in trouble, it says so once, says what is incomplete, and the program runs on."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from evidence import (
    FAULT,
    go_on,
    kinds,
    monitor_of,
    only_warning,
    private_mounts,
    report_data,
    run_in_shell,
    state_of,
    warnings,
)
from harness import line_of, read_log, wait_until

pytestmark = pytest.mark.sim_only("nothing here depends on the GPU")

INCOMPLETE = "the log is incomplete, and hangs and faults may go unreported"
# Each step is at least four events of 80 bytes or more, so these fill the 8 MiB queue.
FLOOD = 25000


def assert_unharmed(result, stdout="done\n"):
    assert (result.returncode, result.stdout) == (7, stdout), result


@pytest.fixture
def lone_library(build, tmp_path):
    shutil.copytree(build / "lib", tmp_path / "copy/lib")
    (tmp_path / "copy/bin").mkdir()
    return tmp_path / "copy/lib/libgpushim.so"


def put_monitor(library, text, mode=0o755):
    path = library.parents[1] / "bin/gpushim"
    path.write_text(text)
    path.chmod(mode)


@pytest.mark.parametrize("reason", ["No such file or directory", "Permission denied", "Exec format error"])
def test_monitor_cannot_start(run, lone_library, reason):
    if not reason.startswith("No such"):
        put_monitor(lone_library, "not a program", 0o644 if reason.startswith("Permission") else 0o755)
    result = run("steps", ["work=100", "fault"], script=FAULT, env={"LD_PRELOAD": lone_library})
    assert_unharmed(result, "fault: 700\ndone\n")
    path = f"{lone_library.parent}/../bin/gpushim"
    assert only_warning(result) == f"cannot start the monitor {path} ({reason}); nothing is watched"
    assert not result.log_dir.exists()


def test_monitor_of_another_version(harness, lone_library):
    put_monitor(lone_library, f'#!/bin/sh\nexec "{harness.gpushim}" "$1" "$2" 0.0.1\n')
    result = harness.run("steps", [f"work={FLOOD}"], env={"LD_PRELOAD": lone_library})
    assert_unharmed(result)
    assert re.fullmatch(
        r"the library is version 0\.0\.1 and the monitor is version [\d.]+; nothing is watched",
        only_warning(result),
    )
    assert not result.log_dir.exists()


@pytest.mark.parametrize("count", [10, FLOOD], ids=["seen-at-exit", "seen-when-full"])
def test_monitor_killed(start, count):
    running = start("steps", ["wait", f"work={count}"])
    monitor = monitor_of(running)
    os.kill(monitor, signal.SIGKILL)
    go_on(running, 1)
    result = running.wait()
    assert_unharmed(result, "waiting 1\ndone\n")
    # A dead monitor that nobody has reaped yet looks like a stopped one.
    assert re.fullmatch(
        f"the monitor, process {monitor}, (has ended|is not answering); {INCOMPLETE}", only_warning(result)
    )


@pytest.fixture
def behind(start):
    """Starts `steps`, and stops its monitor at the first pause."""
    monitors = []

    def begin(args, **options):
        running = start("steps", args, timeout=90, **options)
        monitors.append(monitor_of(running))
        running.wait_for_output("waiting 1\n")
        os.kill(monitors[-1], signal.SIGSTOP)
        wait_until(lambda: state_of(monitors[-1]) == "T", 30, "the monitor to stop")
        go_on(running, 1)
        return running, monitors[-1]

    yield begin
    for monitor in monitors:
        if state_of(monitor) == "T":
            os.kill(monitor, signal.SIGCONT)


def lost_events(result):
    lost = result.of_type("summary")[0]["counts"]["lost_events"]
    gaps = [re.match(r"([\d,]+) events? lost here", line["message"]) for line in result.of_type("warning")]
    assert lost == sum(int(gap[1].replace(",", "")) for gap in gaps if gap)
    return lost


def test_a_full_queue_leaves_a_counted_gap_and_no_false_finding(behind):
    """The free of the held block is in the gap, and must not be taken for a leak."""
    steps = ["hold", "wait", f"work={FLOOD}", "release", "wait", "wait", "work=10", "refuse"]
    running, monitor = behind(steps)
    running.wait_for_output("waiting 2\n")
    os.kill(monitor, signal.SIGCONT)
    go_on(running, 2)
    wait_until(lambda: b"lost here" in running.logs[0].read_bytes(), 60, "the gap, with the program idle")
    go_on(running, 3)
    result = running.wait()
    assert_unharmed(result, "waiting 1\nwaiting 2\nwaiting 3\nrefuse: 1\ndone\n")
    assert warnings(result.stderr) == [f"the monitor, process {monitor}, is not answering; {INCOMPLETE}"]
    lines = result.lines
    assert kinds(line for line in lines if line["type"] == "finding") == ["launch-refused"]
    summary = next(line for line in lines if line["type"] == "summary")
    memory = summary["memory"]
    unseen = FLOOD + 12 - memory["allocations"]
    assert memory["incomplete"] and 0 < unseen < FLOOD
    assert lost_events(result) >= 4 * unseen - 4
    assert "Events were lost, so these figures are incomplete." in result.text_log


def test_a_monitor_stopped_past_the_exit_still_learns_of_it(behind):
    running, monitor = behind(["wait", f"work={FLOOD}"], env={"GPUSHIM_LOG_LEVEL": "findings"})
    assert running.process.wait(60) == 7
    os.kill(monitor, signal.SIGCONT)
    result = running.wait()
    assert only_warning(result).endswith(INCOMPLETE)
    assert not result.findings() and lost_events(result)
    assert [(end["how"], end["status"]) for end in result.of_type("end")] == [("exit", 7)]


def test_a_kill_in_a_gap_blames_no_kernel_that_had_finished(behind):
    steps = ["wait", "spin=3000", f"reallocate={FLOOD * 3}", "sync", "wait"]
    running, monitor = behind(steps, env={"GPUSHIM_LOG_LEVEL": "findings"})
    running.wait_for_output("waiting 2\n")
    running.stop()
    os.kill(monitor, signal.SIGCONT)
    result = running.wait()
    assert not result.findings() and lost_events(result)


def test_a_fault_in_a_gap_is_reported_but_pinned_on_nothing(behind):
    running, monitor = behind(
        ["wait", f"work={FLOOD}", "fault"], script=FAULT, env={"GPUSHIM_LOG_LEVEL": "findings"}
    )
    assert running.process.wait(60) == 7
    os.kill(monitor, signal.SIGCONT)
    (finding,) = running.wait().findings()
    assert (finding["kind"], finding["certain"], finding["unseen_work"]) == ("device-fault", False, True)


def test_a_kernel_that_is_stuck_across_a_gap_is_still_reported(behind):
    steps = ["wait", "spin=600000", f"reallocate={FLOOD * 3}", "wait"]
    running, monitor = behind(steps, env={"GPUSHIM_LOG_LEVEL": "findings", "GPUSHIM_TIMEOUT": "3s"})
    running.wait_for_output("waiting 2\n")
    os.kill(monitor, signal.SIGCONT)
    finding = running.wait_for_finding("stuck-kernel")
    assert finding["subject"]["site"]["line"] == line_of("steps.cu", "long")
    assert "lost here" in running.of_type("warning")[0]["message"]


def assert_refusal_is_still_reported(result):
    assert_unharmed(result, "refuse: 1\ndone\n")
    last = result.stderr.splitlines()[-1]
    assert (
        last.startswith("gpushim: launch-refused: ") and f"steps.cu:{line_of('steps.cu', 'refused')}" in last
    )
    assert "Full report" not in result.stderr


def cannot_create(result, reason):
    return (
        f"cannot create a log in {result.log_dir} ({reason}); findings go only to stderr. "
        "GPUSHIM_LOG_DIR picks another folder"
    )


def test_log_folder_is_a_file(harness):
    result = run_in_shell(harness, "touch logs", ["work=10", "refuse"])
    assert_refusal_is_still_reported(result)
    assert warnings(result.stderr) == [cannot_create(result, "Not a directory")]


def test_log_folder_is_read_only(harness):
    before = "mkdir logs && mount -t tmpfs -o ro none logs"
    result = run_in_shell(harness, before, ["work=10", "refuse"], wrapper=private_mounts())
    assert_refusal_is_still_reported(result)
    assert warnings(result.stderr) == [cannot_create(result, "Read-only file system")]


@pytest.mark.parametrize("filled", [False, True], ids=["fills-up", "full-already"])
def test_disk_full(harness, filled):
    fill = "head -c 256k /dev/zero >logs/other" if filled else ":"
    # The mount goes with the shell, so the logs are copied out.
    command = f'mkdir logs && mount -t tmpfs -o size=256k none logs && {fill}; LD_PRELOAD="$0" "$@"; s=$?'
    result = run_in_shell(
        harness, f"{command}; cp -r logs kept; exit $s", ["work=3000", "refuse"], wrapper=private_mounts()
    )
    assert_refusal_is_still_reported(result)
    (warning,) = warnings(result.stderr)
    assert re.fullmatch(
        r"cannot write .*/logs/gpushim\..* \(No space left on device\); "
        "the logs end here, and findings go only to stderr",
        warning,
    )
    if not filled:
        (path,) = result.folder.glob("kept/*.jsonl")
        assert read_log(path)[-1]["message"] == warning
        data = report_data(harness, path)
        assert (data["findings"], data["damaged_lines"]) == ([], 0)


def test_a_file_size_limit_too_small_for_the_record(harness):
    result = run_in_shell(harness, "ulimit -f 64", ["work=10"])
    assert_unharmed(result)
    assert re.fullmatch(
        r"cannot create the record.*\(File too large\); nothing is watched", only_warning(result)
    )


def test_without_proc(harness):
    result = run_in_shell(harness, "mount -t tmpfs none /proc", ["work=10"], wrapper=private_mounts())
    assert_unharmed(result)
    assert re.fullmatch(
        r"cannot create the record, which needs /proc.*nothing is watched", only_warning(result)
    )


@pytest.mark.parametrize("closed", ["2>&-", "0<&- 2>&-", "2>/dev/full"])
def test_stderr_closed(harness, closed):
    result = run_in_shell(harness, "", ["refuse", "work=10"], after=closed)
    assert_unharmed(result, "refuse: 1\ndone\n")
    assert kinds(result.findings()) == ["launch-refused"]
    assert result.of_type("end")[0]["status"] == 7


@pytest.mark.parametrize("writer", ["monitor", "library"])
def test_stderr_is_a_broken_pipe(harness, lone_library, tmp_path, writer):
    env = harness.environment(tmp_path, "", preload=True, old_driver=False)
    if writer == "library":
        env["LD_PRELOAD"] = lone_library
    reading, writing = os.pipe()
    os.close(reading)
    command = [harness.find("steps"), "refuse", "work=10"]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=writing, text=True, timeout=30)
    os.close(writing)
    assert (done.returncode, done.stdout) == (7, "refuse: 1\ndone\n")
    lines = [line for path in tmp_path.glob("logs/*.jsonl") for line in read_log(path)]
    assert kinds(line for line in lines if line["type"] == "finding") == ["launch-refused"] * (
        writer == "monitor"
    )


@pytest.mark.parametrize("old_driver", [False, True], ids=["new-driver", "old-driver"])
def test_each_allocation_of_the_library_fails_in_turn(harness, old_driver):
    """The old driver runs without CUPTI, so that both ways of capturing are starved."""
    env = {
        "LD_PRELOAD": f"{harness.build}/tests/evidence/libstarve.so {harness.library}",
        "GPUSHIM_CUPTI": "off" if old_driver else "on",
        "GPUSHIM_MANAGED_LIMIT": "1GiB",
    }
    failed = set()
    for number in ["all", *range(1, 500)]:
        steps = ["work=2", "managed=1", "spin=5", "fault"]
        result = harness.run(
            "steps", steps, script=FAULT, env=env | {"STARVE": number}, old_driver=old_driver
        )
        assert_unharmed(result, "managed: 0\nfault: 700\ndone\n")
        if not (result.folder / "starved").exists():
            break
        failed |= set((result.folder / "starved").read_text().split())
        said = warnings(result.stderr)
        if not said:
            assert "Not watching: managed-counters (a thread could not be started)" in result.text_log
            continue
        assert len(said) == 1 or (number == "all" and len(said) == len(set(said)) > 0), result
        assert re.search(r"; (nothing is watched|some .* may be missing|reports cannot say)", said[0])
        assert set(kinds(result.findings())) <= {"device-fault", "leak"}, result
        for finding in result.findings("device-fault"):
            name = finding.get("subject", {}).get("name", "")
            assert not finding["certain"] or name not in ("spin", "increment"), result
    assert not warnings(result.stderr) and kinds(result.findings("device-fault"))
    assert failed >= {"calloc", "realloc", "aligned_alloc", "mmap", "pthread_create"}


def test_a_driver_and_cupti_without_the_newer_calls(run, cupti):
    healthy = run("steps", ["work=10"], old_driver=True)
    assert_unharmed(healthy)
    assert not healthy.stderr and not healthy.findings()
    assert healthy.text_log.count("Not watching: arguments (they need a driver for CUDA 12.4)") == 1
    assert healthy.text_log.count("Not watching: driver-reasons (") == 1

    result = run("steps", ["work=10", "fault"], script=FAULT, old_driver=True)
    assert_unharmed(result, "fault: 700\ndone\n")
    (finding,) = result.findings("device-fault")
    assert finding["subject"]["site"]["line"] == line_of("steps.cu", "guilty")


SCRIBBLED = (
    "the program has overwritten part of gpushim's record, probably through a stray pointer; "
    "the log is incomplete"
)


@pytest.mark.parametrize("where", ["header", "events", "bytes", "zeros", "all"])
def test_record_scribbled_on(behind, where):
    """With the monitor stopped, so that the events which are hit have not been read yet."""
    steps = [
        "hold",
        "wait",
        "spin=5",
        "release",
        "work=300",
        f"scribble={where},1",
        "wait",
        "work=9",
        "refuse",
    ]
    running, monitor = behind(steps)
    running.wait_for_output("waiting 2\n")
    os.kill(monitor, signal.SIGCONT)
    go_on(running, 2)
    result = running.wait()
    assert_unharmed(result, "waiting 1\nwaiting 2\nrefuse: 1\ndone\n")
    assert warnings(result.stderr) == [SCRIBBLED]
    assert kinds(result.findings()) == ["launch-refused"]
    assert {line["size"] for line in result.of_type("allocation")} == {1024}
    assert result.of_type("summary")[0]["memory"]["incomplete"]
    assert result.of_type("end")[0]["status"] == 7


def test_slots_scribbled_on(start):
    running = start("steps", ["work=1", "scribble=slots,1", "wait", "work=9"], env={"GPUSHIM_TIMEOUT": "2s"})
    running.wait_for_output(SCRIBBLED)
    go_on(running, 1)
    result = running.wait()
    assert_unharmed(result, "waiting 1\ndone\n")
    assert only_warning(result) == SCRIBBLED and not result.findings()


@pytest.mark.parametrize("seed", range(3))
def test_record_scribbled_on_while_it_is_read(run, seed):
    result = run("steps", ["work=500", f"scribble=all,{seed}", "work=500"])
    assert_unharmed(result)
    assert only_warning(result) == SCRIBBLED and not result.findings()
