"""Measures what gpushim costs on a real GPU.

Launch-bound times differ by 10% from one process to the next. So each setting gets several processes, and all
of them take turns. A figure is the median ratio of paired turns, with its standard error. "Against plain"
pairs two processes. "Against paused" pairs two turns of one process, which is far steadier.
"""

import argparse
import importlib.util
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from operator import truediv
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
if importlib.util.find_spec("transformers"):
    STEPS["generate"] = "Eight tokens from transformers' generate"
SHARES = {"empty": 3, "launch-bound": 15, "gpu-bound": 2, "generate": 15}
TRAINING = [sys.executable, str(Path(__file__).with_name("training.py"))]
MIB = 1 << 20

# For each worker and whether it was paused, the seconds of each turn.
Times = dict[tuple[Worker, bool], list[float]]
# The tools that are there for scale would take minutes over more turns or other workloads.
REFERENCE_TURNS = 3
REFERENCE_WORKLOADS = ("empty", "short", "launch-bound", "generate")


def spread(values: list[float], digits: int = 3) -> str:
    low, middle, high = statistics.quantiles(values, n=4) if len(values) > 1 else values * 3
    return f"{middle:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def median_and_error(groups: list[list[float]]) -> str:
    """The error is the larger of what the turns' scatter and the processes' would give."""
    values = [value for group in groups for value in group]
    low, middle, high = statistics.quantiles(values, n=4)
    error = 0.93 * (high - low) / len(values) ** 0.5
    if len(groups) > 1:
        error = max(error, statistics.stdev(map(statistics.median, groups)) / len(groups) ** 0.5)
    return f"{middle:.3f} +- {error:.3f}"


def is_reference(setting: Setting) -> bool:
    return not setting.preload and setting is not workers.PLAIN


def take_turns(team: list[Worker], workload: str, seconds: float) -> Times:
    times: Times = defaultdict(list)
    entries = [
        (worker, paused)
        for worker in team
        for paused in (False, True)[: 1 + worker.setting.preload]
        if not is_reference(worker.setting)
    ]
    for worker, paused in entries:  # to warm up
        worker.time(workload, paused)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or not times:
        for worker, paused in entries + entries[::-1]:
            times[worker, paused].append(worker.time(workload, paused))
    for worker in team:
        if is_reference(worker.setting) and workload in REFERENCE_WORKLOADS:
            times[worker, False] = [worker.time(workload) for _ in range(REFERENCE_TURNS)]
    return times


def print_rows(title: str, team: list[Worker], times: Times) -> None:
    def turns(setting: Setting, paused: bool = False) -> list[list[float]]:
        return [times[worker, paused] for worker in team if worker.setting is setting]

    def paired(
        how: Callable[[float, float], float], left: list[list[float]], right: list[list[float]]
    ) -> str:
        return median_and_error([list(map(how, a, b)) for a, b in zip(left, right, strict=True)])

    plain = turns(workers.PLAIN)
    every_plain = [seconds * 1e6 for group in plain for seconds in group]
    print(f"\n{title}: {spread(every_plain, 2)} us each, {len(every_plain)} turns")
    for setting in {worker.setting.name: worker.setting for worker in team}.values():
        active = turns(setting)
        if is_reference(setting) and active[0]:
            ratio = statistics.median(active[0]) * 1e6 / statistics.median(every_plain)
            print(f"  {setting.name:25} against plain {ratio:.2f}")
        elif setting.preload:
            print(
                f"  {setting.name:25} against plain {paired(truediv, active, plain)}"
                f"  against paused {paired(truediv, active, turns(setting, True))}"
                f"  adds {paired(lambda a, b: (a - b) * 1e6, active, plain)} us"
            )
    sys.stdout.flush()


def print_footprint(team: list[Worker]) -> None:
    plain = resident_bytes(team[0].process.pid)
    print()
    for worker in team[1:3]:  # with CUPTI and without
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
    references = [workers.BLOCKING] + [workers.SANITIZER] * bool(shutil.which("compute-sanitizer"))
    everyone = settings * options.copies + references * options.references
    team = [Worker(options.build, command, setting) for setting in everyone]
    for worker in team:
        worker.wait_until_ready()
    for workload, title in titles.items():
        if re.search(options.only, workload):
            seconds = options.seconds * SHARES.get(workload, 1)
            # That step takes much of a card's memory, and varies little between processes.
            players = team[: len(settings)] if workload == "gpu-bound" else team
            print_rows(title, players, take_turns(players, workload, seconds))
    if titles is WORKLOADS and re.search(options.only, "footprint"):
        print_footprint(team)
    for worker in team:
        worker.process.stdin.close()
        worker.process.stdin = None
    print(f"Events lost: {sum(worker.finish() for worker in team)}", flush=True)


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
            steps += 2
        sizes = (resident_bytes(pid) / MIB for pid in (worker.process.pid, worker.monitor()))
        print(f"  {mark:3} {steps:6}", *(f"{size:8.1f}" for size in sizes), flush=True)
    print(f"Events lost: {worker.finish()}")


def main() -> None:
    parts = ["kernels", "start", "pytorch", "training"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of {', '.join(parts)}")
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default="build")
    parser.add_argument("--copies", type=int, default=4, help="processes for each setting")
    parser.add_argument("--seconds", type=float, default=4, help="for each workload; some get a multiple")
    parser.add_argument(
        "--only", default="", help="a pattern for the workloads, such as empty or launch-bound"
    )
    parser.add_argument(
        "--references",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also CUDA_LAUNCH_BLOCKING=1 and compute-sanitizer",
    )
    parser.add_argument("--recorded", action="store_true", help="also with GPUSHIM_LAUNCH_MARKS=off")
    options = parser.parse_args()
    program = [str(options.build / "bench/gpu/workloads")]
    recorded = [workers.RECORDED] * options.recorded
    if "kernels" in options.parts:
        compare(options, program, WORKLOADS, [workers.PLAIN, workers.DEFAULT, workers.HOOKS, *recorded])
    if "start" in options.parts:
        start_up(options, "A CUDA program", program, 12, [workers.HOOKS, workers.DEFAULT])
        start_up(options, "Any other program", ["/bin/true"], 200, [workers.DEFAULT])
    if not importlib.util.find_spec("torch"):
        print("\nPyTorch is not installed, so its steps were not measured.")
        return
    if "pytorch" in options.parts:
        compare(options, TRAINING, STEPS, [workers.PLAIN, workers.DEFAULT, *recorded])
    if "training" in options.parts:
        long_training(options)


if __name__ == "__main__":
    main()
