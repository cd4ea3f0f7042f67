"""Times `gpushim report DIR` on many ranks' logs, copied from two real runs on the simulator.

Each copy gets its own rank, host and pid, and is lengthened with the state lines of a longer run.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from command import RANKS_SCRIPT, wait_for_ranks  # noqa: E402
from harness import ROOT, Harness  # noqa: E402

STATES_PER_SECOND = 4
RANKS_PER_HOST = 8


def record(harness: Harness, part: str, seconds: int) -> tuple[dict, bytes]:
    """The start line of a rank that was killed in this part, and the rest of its log."""
    running = harness.start("ranks", [part], script=RANKS_SCRIPT, env={"GPUSHIM_TIMEOUT": "1s"})
    wait_for_ranks(running, 1)
    running.stop()
    start, *lines = running.wait().logs[0].read_bytes().splitlines(keepends=True)
    state = max((line for line in lines if line.startswith(b'{"type":"state"')), key=len)
    return json.loads(start), state * (seconds * STATES_PER_SECOND) + b"".join(lines)


def write_logs(harness: Harness, folder: Path, ranks: int, seconds: int) -> int:
    """Returns the bytes written. The last rank is the one that never joins the collective."""
    waiting, absent = record(harness, "wait", seconds), record(harness, "absent", seconds)
    folder.mkdir()
    size = 0
    for rank in range(ranks):
        start, rest = absent if rank == ranks - 1 else waiting
        host, pid = f"node{rank // RANKS_PER_HOST}", 1000 + rank
        start = start | {"rank": rank, "world_size": ranks, "job": "1", "host": host, "pid": pid}
        size += (folder / f"gpushim.{host}.{pid}.jsonl").write_bytes(
            json.dumps(start).encode() + b"\n" + rest
        )
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--ranks", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60, help="how long a run each log stands for")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        harness, logs = Harness(options.build.resolve(), False, Path(name)), Path(name) / "logs"
        try:
            size = write_logs(harness, logs, options.ranks, options.seconds)
        finally:
            harness.close()
        times = []
        for _ in range(options.repeats):
            began = time.monotonic()
            report = subprocess.check_output([harness.gpushim, "report", logs], text=True)
            times.append(time.monotonic() - began)
            if f"Odd one out: rank {options.ranks - 1} " not in report:
                sys.exit(f"the merge is wrong:\n{report}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(
        f"{options.ranks} logs, {size / 2**20:.0f} MiB: median {statistics.median(times):.2f} s "
        f"({min(times):.2f} to {max(times):.2f}), at most {peak:.0f} MiB of memory"
    )


if __name__ == "__main__":
    main()
