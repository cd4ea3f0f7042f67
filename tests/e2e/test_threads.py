"""Every thread's line: in status, in a stall's report, in an idle program's log, and in host-stall."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import pythons
from checks import assert_silent, only, shown, summary_line
from command import gpushim, require
from evidence import monitor_of, pid_namespace
from harness import ROOT, line_of, wait_until

SCRIPT = ROOT / "tests/python/host_hangs.py"
QUICK = {"GPUSHIM_TIMEOUT": "400ms"}
IDLE = {"GPUSHIM_IDLE_TIMEOUT": "500ms"}
NEEDS_NO_GPU = pytest.mark.sim_only("needs no GPU")


def line(comment):
    return line_of(SCRIPT, comment)


def place(comment):
    return f"host_hangs.py:{line(comment)}"


def own_lines(thread):
    return [frame["line"] for frame in thread.get("stack", []) if frame.get("file") == str(SCRIPT)]


def begin(harness, case, env=None, version=None, wrapper=(), extra=()):
    command = [*wrapper, pythons.interpreter(version) if version else sys.executable, SCRIPT, case, *extra]
    running = harness.start(Path(command[0]), command[1:], env=env)
    running.wait_for_output("ready")
    return running


def status(harness, pid, *flags):
    return json.loads(gpushim(harness, "status", "--json", *flags, pid).stdout)


def excusing(tmp_path, function, timeout):
    (tmp_path / "known").write_text(f"host-stall:{function}\n")
    return {
        "GPUSHIM_IDLE_TIMEOUT": timeout,
        "GPUSHIM_SUPPRESSIONS": tmp_path / "known",
        "GPUSHIM_ON_HANG": "kill",
    }


def idle_states(run):
    return [state["idle"] for state in run.of_type("state") if "idle" in state]


@NEEDS_NO_GPU
@pytest.mark.parametrize("version", pythons.READABLE)
def test_status_has_every_threads_python_stack(harness, version):
    data = status(harness, begin(harness, "starved", version=version).pid)
    main, *others = data["threads"]
    assert own_lines(main) == [line("awaits a batch"), line("loops over batches"), line("runs the case")]
    assert [own_lines(thread) for thread in others].count([line("awaits a task")]) == 3
    [deep] = [thread for thread in others if thread.get("site", {}).get("function") == "tief_größer"]
    assert len(deep["stack"]) == 64 and deep["stack"][-1]["function"] == "_bootstrap"
    assert [frame["function"] for frame in deep["stack"]].count("...") == 1
    assert not any("holds_gil" in thread or "waits_for_gil" in thread for thread in data["threads"])
    assert data["idle_seconds"] >= 0 and "unreadable" not in data


@NEEDS_NO_GPU
def test_threads_too_deep_to_read_do_not_cost_the_others_their_stacks(harness):
    running = begin(harness, "too_deep", version="3.11")
    running.wait_for_output("all wait")
    data = status(harness, running.pid)
    assert "unreadable" not in data
    assert [line("awaits a task")] in map(own_lines, data["threads"])


@NEEDS_NO_GPU
@pytest.mark.parametrize("version", pythons.READABLE)
def test_who_holds_the_gil_and_who_waits(harness, version):
    main, other = status(harness, begin(harness, "keeps_the_gil", version=version).pid)["threads"]
    assert (main["holds_gil"], main["site"]["line"]) == (True, line("sleeps with the GIL"))
    assert (other["waits_for_gil"], other["site"]["line"]) == (True, line("wants the GIL back"))
    assert "waits_for_gil" not in main and "holds_gil" not in other


@NEEDS_NO_GPU
@pytest.mark.parametrize("version", [pythons.READABLE[0], pythons.READABLE[-1]])
def test_a_stack_that_keeps_changing_has_no_false_frame(harness, version):
    running = begin(harness, "computing", version=version)
    definition = line("computes") - 1
    for _ in range(2):
        *inner, loop, outermost = own_lines(status(harness, running.pid)["threads"][0])
        assert (loop, outermost) == (line("keeps computing"), line("runs the case"))
        assert set(inner) <= {line("computes"), definition}


@NEEDS_NO_GPU
@pytest.mark.parametrize("version", pythons.READABLE)
@pytest.mark.parametrize("case", ["generating", "awaiting"])
def test_a_busy_generator_or_coroutine_keeps_its_callers(harness, case, version):
    running = begin(harness, case, version=version)
    for _ in range(4):
        assert own_lines(status(harness, running.pid)["threads"][0])[-1] == line("runs the case")


@NEEDS_NO_GPU
def test_a_frame_that_has_returned_does_not_pass_for_the_outermost(harness):
    running = begin(harness, "seems_to_have_returned", version="3.10")
    running.wait_for_output("unlinked")
    [main] = status(harness, running.pid)["threads"]
    assert main["thread"] == running.pid and own_lines(main) == []


@NEEDS_NO_GPU
def test_status_in_words(harness):
    text = gpushim(harness, "status", begin(harness, "starved").pid).stdout
    assert re.search(r"No CUDA activity for [\d.]+ m?s\.", text)
    assert re.search(rf"#0 batches +{place('awaits a batch')}\n", text)
    assert re.search(r"inside get \(queue.py:\d+\), now in wait \(threading.py:\d+\)", text)
    assert text.count(place("awaits a task")) == 1 and ", like 2 others." in text


@NEEDS_NO_GPU
def test_native_stacks_are_taken_only_on_request(harness):
    running = harness.start("waits", ["host-deadlock", 10])
    running.wait_for_output("ready")
    assert not any("stack" in thread for thread in status(harness, running.pid)["threads"])
    assert re.search(r"It has 2 threads.*status --stacks", gpushim(harness, "status", running.pid).stdout)
    main, sleeper = status(harness, running.pid, "--stacks")["threads"]
    assert main["site"]["line"] == line_of("waits.cu", "joins")
    assert sleeper["site"]["line"] == line_of("waits.cu", "host sleep")


@NEEDS_NO_GPU
def test_a_thread_on_its_way_into_a_library_has_the_line_of_the_call(harness):
    running = harness.start("waits", ["calls-a-library", 120])
    running.wait_for_output("ready")
    for _ in range(25):
        site = status(harness, running.pid, "--stacks")["threads"][0]["site"]
        assert site.get("function") == "calls_a_library" and "line" in site, site


@NEEDS_NO_GPU
def test_native_frames_come_ahead_of_the_python_ones(harness):
    [main] = status(harness, begin(harness, "polls").pid, "--stacks")["threads"]
    assert "epoll_wait" in [frame.get("function") for frame in main["stack"] if not frame.get("python")]
    assert (main["site"]["function"], main["stack"][-1]["line"]) == ("polls", line("runs the case"))


@NEEDS_NO_GPU
def test_native_stacks_from_outside_a_container(harness):
    running = begin(harness, "starved", wrapper=pid_namespace())
    [inside] = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
    main = status(harness, inside, "--stacks")["threads"][0]
    assert not main["stack"][0].get("python") and main["site"]["line"] == line("awaits a batch")


@NEEDS_NO_GPU
def test_looking_at_a_sleeping_thread_does_not_wake_it(harness):
    running = begin(harness, "polls", QUICK | IDLE)
    assert status(harness, running.pid)["threads"][0]["site"]["function"] == "polls"
    result = running.wait()
    assert idle_states(result) and result.findings("host-stall")
    assert result.stdout == "ready\nepoll_wait: 0\n"


@NEEDS_NO_GPU
def test_status_without_an_answer_from_the_monitor(harness):
    running = begin(harness, "starved")
    monitor = monitor_of(running)
    os.kill(monitor, signal.SIGSTOP)
    try:
        result = gpushim(harness, "status", running.pid)
    finally:
        os.kill(monitor, signal.SIGCONT)
    assert result.returncode == 0 and "its monitor did not answer" in result.stdout


def test_an_idle_program_is_logged_in_silence_and_reported_after_a_kill(harness):
    running = begin(harness, "starved", QUICK)
    [idle, *_] = wait_until(lambda: idle_states(running), 10, "the stacks")
    assert idle["site"]["line"] == line("awaits a batch")
    assert place("awaits a batch") in gpushim(harness, "report", running.log_dir).stdout
    running.stop()
    result = running.wait()
    assert (result.stderr, result.findings()) == ("", [])
    text = gpushim(harness, "report", result.log_dir).stdout
    assert "No CUDA activity since" in text and place("loops over batches") in text
    assert place("loops over batches") in gpushim(harness, "report", "--html", result.log_dir).stdout


@NEEDS_NO_GPU
def test_idleness_leaves_the_log_when_cuda_is_used_again(harness):
    result = begin(harness, "pauses", QUICK).wait()
    assert_silent(result)
    assert {idle["site"]["line"] for idle in idle_states(result)} == {line("pauses")}
    assert "idle" not in result.of_type("state")[-1]


def test_host_stall_ends_the_program_if_asked(harness):
    result = begin(harness, "starved", IDLE | {"GPUSHIM_ON_HANG": "kill", "GPUSHIM_TIMEOUT": 0}).wait()
    assert (result.returncode, shown(result)) == (-signal.SIGKILL, ["host-stall"])
    assert only(result, "host-stall")["subject"]["site"]["line"] == line("last call")
    assert summary_line(result, "host-stall").endswith(f"is at {place('awaits a batch')} in batches")
    assert len(result.stderr.splitlines()) < 40


@NEEDS_NO_GPU
def test_a_pause_that_keeps_ending_is_reported_once(harness):
    result = begin(harness, "pauses", IDLE).wait()
    assert shown(result) == ["host-stall", "recovered"]
    assert "recovered: CUDA is in use again after" in result.stderr


@NEEDS_NO_GPU
def test_a_pause_can_be_suppressed_by_where_the_main_thread_is(harness, tmp_path):
    env = excusing(tmp_path, "saves_a_checkpoint", "500ms")
    assert_silent(begin(harness, "pauses", env).wait())


@NEEDS_NO_GPU
def test_an_excused_pause_does_not_count_towards_the_timeout(harness, tmp_path):
    assert_silent(
        begin(harness, "pauses_then_loads", excusing(tmp_path, "saves_a_checkpoint", "2500ms")).wait()
    )


@NEEDS_NO_GPU
def test_a_coroutine_that_awaits_is_still_an_excuse(harness, tmp_path):
    assert_silent(begin(harness, "serves", excusing(tmp_path, "handles_a_request", "1500ms")).wait())


@NEEDS_NO_GPU
def test_a_function_that_has_returned_excuses_nothing(harness, tmp_path):
    result = begin(
        harness, "hangs_after_a_checkpoint", excusing(tmp_path, "copies_a_checkpoint", "500ms")
    ).wait()
    assert summary_line(result, "host-stall").endswith(f"is at {place('awaits a task')} in worker")


@NEEDS_NO_GPU
def test_a_thread_that_stays_in_c_is_not_waiting_for_the_gil(harness, tmp_path):
    library = tmp_path / "decoder.so"
    subprocess.run(
        [require("cc"), "-shared", "-fPIC", SCRIPT.with_name("decoder.c"), "-o", library], check=True
    )
    running = begin(harness, "keeps_the_gil_from_nobody", extra=[library])
    wait_until(lambda: "waits_for_gil" in status(harness, running.pid)["threads"][-1], 10, "the waiter")
    for _ in range(5):
        _, decoder, _ = status(harness, running.pid)["threads"]
        assert "waits_for_gil" not in decoder


@NEEDS_NO_GPU
@pytest.mark.parametrize("case", ["blocks_the_exit", "loses_its_main_thread"])
def test_the_last_line_names_a_live_thread_in_the_users_code(harness, case):
    result = begin(harness, case, IDLE | {"GPUSHIM_ON_HANG": "kill"}).wait()
    assert summary_line(result, "host-stall").endswith(f"is at {place('awaits a task')} in worker")
    finding = only(result, "host-stall")
    assert "unreadable" not in finding and not finding["threads"][1]["stack"][0].get("python")


@NEEDS_NO_GPU
def test_a_thread_at_a_lock_is_shown_ahead_of_idle_helpers(harness):
    running = begin(harness, "locks_among_helpers", IDLE)
    running.wait_for_output("gpushim: host-stall:")
    assert place("awaits a lock") in running.stderr and "more threads not shown" in running.stderr


@NEEDS_NO_GPU
def test_a_thread_inside_some_library_has_the_users_line(harness):
    running = begin(harness, "compresses")
    wait_until(
        lambda: line("compresses") in own_lines(status(harness, running.pid)["threads"][0]), 10, "the loop"
    )
    assert status(harness, running.pid, "--stacks")["threads"][0]["site"]["line"] == line("compresses")


@NEEDS_NO_GPU
def test_stacks_that_are_long_gone_leave_the_log(harness):
    running = begin(harness, "hangs_in_a_destructor", QUICK)
    wait_until(
        lambda: ["site" in idle for idle in idle_states(running)][-2:] == [True, False], 10, "no stack"
    )
    text = gpushim(harness, "report", running.log_dir).stdout
    assert place("pauses") not in text and "status --stacks" in text


@NEEDS_NO_GPU
def test_neither_steady_calls_nor_a_long_kernel_are_idleness(harness):
    env = {"GPUSHIM_IDLE_TIMEOUT": "1s"}
    for running in begin(harness, "steady", env), harness.start("waits", ["host-spin", 1.5], env=env):
        assert_silent(running.wait())


@NEEDS_NO_GPU
def test_a_launcher_without_a_context_is_left_alone(harness):
    assert_silent(begin(harness, "launcher", IDLE | {"GPUSHIM_ON_HANG": "kill"}).wait())


def test_a_callback_that_waits_for_the_gil(harness):
    running = begin(harness, "callback", {"GPUSHIM_TIMEOUT": "1s"})
    running.wait_for_output("gpushim: stuck-kernel:")
    assert only(running, "stuck-kernel")["subject"]["site"]["line"] == line("queues the callback")
    assert (
        f"the GIL, which thread {running.pid} holds while it waits in cuStreamSynchronize" in running.stderr
    )
    assert (
        f"Next: release the GIL around the cuStreamSynchronize at {place('waits for the callback')}"
        in running.stderr
    )


@NEEDS_NO_GPU
def test_a_callback_that_gets_the_gil_is_silent(harness):
    assert_silent(begin(harness, "callback_fixed", {"GPUSHIM_TIMEOUT": "2s"}).wait())


@NEEDS_NO_GPU
def test_a_process_that_has_closed_itself_is_not_read(harness):
    powerless = [require("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    running = begin(harness, "closed", IDLE, wrapper=powerless)
    running.wait_for_output("gpushim: host-stall:")
    assert not any("stack" in thread for thread in only(running, "host-stall")["threads"])
    assert "prctl(PR_SET_DUMPABLE, 0), so only root may read it" in running.stderr


@NEEDS_NO_GPU
def test_under_a_debugger_the_python_stacks_remain(harness):
    running, seize = begin(harness, "polls"), 0x4206
    assert ctypes.CDLL(None).ptrace(seize, running.pid, None, None) == 0
    data = status(harness, running.pid, "--stacks")
    assert "is tracing it already" in data["unreadable"]
    assert data["threads"][0]["site"]["function"] == "polls"


@NEEDS_NO_GPU
def test_an_interpreter_that_cannot_be_read_is_named(harness):
    data = status(harness, begin(harness, "starved", version=pythons.FREE_THREADED[-1]).pid)
    assert "not free-threaded" in data["unreadable"]
