"""Runs a paced mixed load on the simulator, and fails unless the tally is exact and memory stays flat."""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

from evidence import monitor_of
from harness import Harness

TWO_GPUS = "set devices=2"
THREADS, OWN_CONTEXT_EVERY, OPERATIONS_PER_SECOND = 64, 8, 5000
GROWTH_LIMIT_KIB = 2048


def private_kib(pid):
    """Resident memory outside files and the record, or None once the process has ended."""
    try:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return None
    return int(found[1]) if found else None


def sample_memory(running, period):
    """Yields the program's memory and the monitor's, until one of them ends."""
    pids = running.pid, monitor_of(running)
    while all(sizes := [private_kib(pid) for pid in pids]):
        yield sizes
        time.sleep(period)


def growth_kib(samples):
    """For each process, how far its highest size in the second half is above that in the first."""
    half = len(samples) // 2
    return [max(sizes[half:]) - max(sizes[:half]) for sizes in zip(*samples, strict=True)]


def assert_exact(result):
    """The monitor's tally is the program's own, and its only finding is the blocks left to their contexts."""
    assert (result.returncode, result.stderr) == (0, ""), result
    tally = json.loads(result.stdout)
    (summary,) = result.of_type("summary")
    counts, memory = summary["counts"], summary["memory"]
    assert (counts["launches"], counts["errors"], counts["lost_events"]) == (tally["launches"], 0, 0)
    for name in ("allocations", "frees", "unfreed_blocks", "unfreed_bytes"):
        assert memory[name] == tally[name], name
    assert memory["live_bytes"] == 0
    assert {finding["kind"] for finding in result.findings()} == {"leak"}
    return tally


def main(build, seconds):
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(Path(build).resolve(), False, Path(folder))
        load = [THREADS, int(seconds) * OPERATIONS_PER_SECOND, OWN_CONTEXT_EVERY, OPERATIONS_PER_SECOND]
        samples = []
        try:
            running = harness.start("host_load", load, script=TWO_GPUS)
            print("seconds  program KiB  monitor KiB")
            for second, sizes in enumerate(sample_memory(running, 1)):
                samples.append(sizes)
                if second % 30 == 0:
                    print(f"{second:7}  {sizes[0]:11}  {sizes[1]:11}", flush=True)
            print("exact tally:", assert_exact(running.wait()))
        finally:
            harness.close()
    growth = growth_kib(samples)
    print(f"growth from the first half to the second: program {growth[0]} KiB, monitor {growth[1]} KiB")
    return max(growth) > GROWTH_LIMIT_KIB


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
