"""Measures what gpushim costs on a real GPU.

Launch-bound times differ by 10% from one process to the next. So each setting gets a process, they take
turns, and the whole set is started several times. A figure is the median over paired turns, with the
quartiles in brackets. "Against plain" pairs two processes. "Against paused" pairs two turns of one process,
which is far steadier, and "paused" is what that leaves out.
"""

import argparse
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import workers
from workers import Setting, Worker, cpu_seconds, resident_bytes

WORKLOADS = {
    "empty": "Empty kernels",
    "short": "10 us kernels",
    "streams": "32 busy streams",
    "threads": "Empty kernels from eight threads",
    "allocate": "Allocate and free",
    "ordered": "Allocate and free, stream-ordered",
}
STEPS = {"launch-bound": "Launch-bound PyTorch step", "gpu-bound": "GPU-bound PyTorch step"}
TRAINING = [sys.executable, str(Path(__file__).with_name("training.py"))]
MIB = 1 << 20

Times = dict[tuple[str, str, bool], list[float]]


def spread(values: list[float], digits: int = 3) -> str:
    low, middle, high = statistics.quantiles(values, n=4) if len(values) > 1 else values * 3
    return f"{middle:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def takes_part(setting: Setting, workload: str) -> bool:
    """The tools that are there for scale would take minutes over the other workloads."""
    return setting.preload or setting is workers.PLAIN or workload in ("empty", "short", "launch-bound")


def take_turns(team: list[Worker], workload: str, turns: int, times: Times) -> None:
    entries = [
        (worker, paused)
        for worker in team
        for paused in (False, True)[: 1 + worker.setting.preload]
        if takes_part(worker.setting, workload)
    ]
    for turn in range(-1, turns):  # the first warms up
        for worker, paused in entries[:: 1 if turn % 2 else -1]:
            seconds = worker.time(workload, paused)
            if turn >= 0:
                times[workload, worker.setting.name, paused].append(seconds)


def print_table(titles: dict[str, str], settings: list[Setting], times: Times) -> None:
    def ratios(over: list[float], under: list[float]) -> str:
        return spread([a / b for a, b in zip(over, under, strict=True)])

    for workload, title in titles.items():
        plain = times[workload, "plain", False]
        print(f"\n{title}: {spread([seconds * 1e6 for seconds in plain], 2)} us each")
        for setting in settings[1:]:
            active, paused = times[workload, setting.name, False], times[workload, setting.name, True]
            if not active:
                continue
            added = statistics.median(a - b for a, b in zip(active, plain, strict=True)) * 1e6
            rest = (
                f"  against paused {ratios(active, paused)}  paused {ratios(paused, plain)}" if paused else ""
            )
            print(
                f"  {setting.name:25} against plain {ratios(active, plain)} {added:+8.2f} us{rest}",
                flush=True,
            )


def print_footprint(team: list[Worker]) -> None:
    plain = resident_bytes(team[0].process.pid)
    print()
    for worker in team[1:3]:
        pid, monitor = worker.process.pid, worker.monitor()

        def use(pid: int = pid, monitor: int = monitor) -> tuple[float, float, float]:
            return time.monotonic(), cpu_seconds(pid, "gpushim"), cpu_seconds(monitor)

        shares = []
        for activity in (lambda: time.sleep(1.5), lambda worker=worker: worker.time("four")):
            time.sleep(0.6)  # until the poller of the last turn has ended
            before = use()
            activity()
            elapsed, poller, watching = (b - a for a, b in zip(before, use(), strict=True))
            shares.append(f"poller {poller / elapsed:.2%}, monitor {watching / elapsed:.2%}")
        print(
            f"{worker.setting.name}: adds {(resident_bytes(pid) - plain) / MIB:.1f} MiB; the monitor has "
            f"{resident_bytes(monitor) / MIB:.1f} MiB.\n"
            f"  Of a core, idle: {shares[0]}; four busy streams: {shares[1]}"
        )


def compare(
    options: argparse.Namespace, command: list[str], titles: dict[str, str], settings: list[Setting]
) -> None:
    times: Times = defaultdict(list)
    sets = 1 if titles is STEPS else options.sets
    lost = 0
    for index in range(sets):
        team = [Worker(options.build, command, setting) for setting in settings]
        for worker in team:
            worker.wait_until_ready()
        for workload in titles:
            turns = {"threads": 2, "launch-bound": 8 * options.turns}.get(workload, options.turns)
            take_turns(team, workload, turns, times)
        if index == sets - 1:
            print_table(titles, settings, times)
            if titles is WORKLOADS:
                print_footprint(team)
        for worker in team:
            worker.process.stdin.close()
            worker.process.stdin = None
        lost += sum(worker.finish() for worker in team)
    print(f"Events lost: {lost}", flush=True)


def start_up(
    options: argparse.Namespace, title: str, command: list[str], runs: int, settings: list[Setting]
) -> None:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as logs:
        for run in range(runs):
            for setting in [workers.PLAIN, *settings][:: 1 if run % 2 else -1]:
                env = workers.environment(options.build, setting, logs)
                began = time.perf_counter()
                subprocess.run(
                    command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True
                )
                times[setting.name].append((time.perf_counter() - began) * 1000)
    print(f"\n{title}, start to exit: {spread(times['plain'], 2)} ms")
    for setting in settings:
        added = [a - b for a, b in zip(times[setting.name], times["plain"], strict=True)]
        print(f"  {setting.name:25} adds {spread(added, 2)} ms", flush=True)


def long_training(options: argparse.Namespace) -> None:
    worker = Worker(options.build, TRAINING, workers.DEFAULT)
    worker.wait_until_ready()
    print("\nPyTorch training: seconds, steps, and MiB resident in the program and the monitor")
    began, steps = time.monotonic(), 0
    for mark in range(10, 61, 10):
        while time.monotonic() - began < mark:
            worker.time("launch-bound")
            steps += 4
        sizes = (resident_bytes(pid) / MIB for pid in (worker.process.pid, worker.monitor()))
        print(f"  {mark:3} {steps:6}", *(f"{size:8.1f}" for size in sizes), flush=True)
    print(f"Events lost: {worker.finish()}")


def main() -> None:
    parts = ["kernels", "start", "pytorch", "training"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of {', '.join(parts)}")
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default="build")
    parser.add_argument("--sets", type=int, default=3, help="how often the processes are started")
    parser.add_argument("--turns", type=int, default=6, help="for each process and workload")
    options = parser.parse_args()
    program = [str(options.build / "bench/gpu/workloads")]
    if "kernels" in options.parts:
        settings = [
            workers.PLAIN,
            workers.HOOKS,
            workers.DEFAULT,
            workers.SPARSE_HOOKS,
            workers.SPARSE,
            workers.BLOCKING,
        ]
        compare(
            options,
            program,
            WORKLOADS,
            settings + [workers.SANITIZER] * bool(shutil.which("compute-sanitizer")),
        )
    if "start" in options.parts:
        start_up(options, "A CUDA program", program, 2 * options.turns, [workers.HOOKS, workers.DEFAULT])
        start_up(options, "Any other program", ["/bin/true"], 200, [workers.DEFAULT])
    if not importlib.util.find_spec("torch"):
        print("\nPyTorch is not installed, so its steps were not measured.")
        return
    if "pytorch" in options.parts:
        compare(options, TRAINING, STEPS, [workers.PLAIN, workers.DEFAULT, workers.SPARSE, workers.BLOCKING])
    if "training" in options.parts:
        long_training(options)


if __name__ == "__main__":
    main()
