"""Measures how often a fault report names the guilty launch, and whether a wrong one is given as certain."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import Harness  # noqa: E402

SCRIPT = "kernel increment take=5us; kernel scatter take=5us fault=700"
# The program, its arguments and the guilty kernel.
CASES: dict[str, list[tuple[str, list[str], str]]] = {
    "among hundreds": [
        ("trap", [], "normalise"),
        ("assert", [], "clear_bin"),
        ("index_overflow", [], "fill_row"),
    ],
    "behind a long kernel": [("fault", ["behind"], "scatter")],
    "beside a busy stream": [("fault", ["beside"], "scatter")],
    "CPUs overloaded": [("fault", [], "scatter")],
}


def outcome(build: Path, gpu: bool, case: tuple[str, list[str], str], cupti: str) -> str:
    program, arguments, guilty = case
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(build, gpu, Path(folder))
        script = SCRIPT if program == "fault" else None
        result = harness.run(program, arguments, script=script, env={"GPUSHIM_CUPTI": cupti}, timeout=60)
        findings = result.findings("device-fault")
    if len(findings) != 1 or "subject" not in findings[0]:
        return "no report"
    right = findings[0]["subject"].get("name") == guilty
    return f"{'right' if right else 'WRONG'}, {'certain' if findings[0]['certain'] else 'likeliest'}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--gpu", action="store_true", help="use the real GPU, not the simulator")
    parser.add_argument("--runs", type=int, default=100, help="of the first case; the others get a tenth")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    wrongly_certain = 0
    for index, (name, cases) in enumerate(CASES.items()):
        runs = options.runs if index == 0 else options.runs // 10
        count = 2 * (os.cpu_count() or 1) if name == "CPUs overloaded" else 0
        burners = [
            subprocess.Popen(["timeout", "300", "sh", "-c", "while :; do :; done"]) for _ in range(count)
        ]
        with ThreadPoolExecutor(options.jobs) as pool:
            futures = [
                pool.submit(
                    outcome,
                    options.build.resolve(),
                    options.gpu,
                    cases[run % len(cases)],
                    ("on", "off")[run % 2],
                )
                for run in range(runs)
            ]
        for burner in burners:
            burner.terminate()
        tally = Counter(future.result() for future in futures)
        wrongly_certain += tally["WRONG, certain"]
        print(f"{name}, {runs} runs: {dict(tally.most_common())}", flush=True)
    return 1 if wrongly_certain else 0


if __name__ == "__main__":
    sys.exit(main())
