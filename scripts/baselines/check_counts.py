#!/usr/bin/env python3
"""Counts the instructions and heap allocations of the cases in benches/counts.rs, and fails if one has risen by 10%.

Usage: scripts/baselines/check_counts.py [--update] [--isa TIER]

Counts, unlike times, hardly depend on the machine or its load. Each is the total of ten warm calls on one thread, and
benches/counts.json is the baseline. It needs valgrind, and an x86-64 processor with AVX2.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASELINE = ROOT / "benches" / "counts.json"
LIMIT_PERCENT = 10

Counts = dict[str, dict[str, int]]


def build() -> str:
    command = ["cargo", "bench", "--bench", "counts", "--no-run", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return next(
        str(message["executable"]) for message in map(json.loads, output.splitlines()) if message.get("executable")
    )


def instructions(dump: Path) -> int:
    total = re.search(r"^totals: (\d+)$", dump.read_text(errors="replace"), re.MULTILINE)
    if not total or not int(total[1]):
        sys.exit(f"callgrind counted nothing in {dump.name}")
    return int(total[1])


def measure(program: str, isa: str) -> Counts:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FURNACE_")}
    environment |= {"FURNACE_NUM_THREADS": "1", "FURNACE_ISA": isa}
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--dump-before=count_boundary", "--callgrind-out-file=dump"]
        run = subprocess.run([*callgrind, program], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
        if run.returncode:
            sys.exit(f"the cases failed under valgrind, with status {run.returncode}")
        cases = [line.split() for line in run.stdout.splitlines()]
        # Each case makes two dumps: its preparation and warm-up, then its counted calls.
        dumps = sorted(Path(folder).glob("dump.*"), key=lambda dump: int(dump.suffix[1:]))
        if not cases or len(dumps) != 2 * len(cases):
            sys.exit(f"callgrind made {len(dumps)} dumps for {len(cases)} cases, and each needs two")
        return {
            name: {"instructions": instructions(dump), "allocations": int(allocations)}
            for (name, allocations), dump in zip(cases, dumps[1::2], strict=True)
        }


def compare(baseline: Counts, counts: Counts) -> list[str]:
    """Prints every count beside its baseline, and gives the problems."""
    problems = [f"{name} is in the baseline but did not run" for name in baseline if name not in counts]
    print(f"{'':34}{'baseline':>12}{'now':>12}")
    for name, case in counts.items():
        if name not in baseline:
            problems.append(f"{name} has no baseline")
            continue
        for kind, now in case.items():
            before = baseline[name][kind]
            change = f"{now / before - 1:+.1%}" if before else ""
            print(f"{name:21}{kind:13}{before:12,}{now:12,}{change:>10}")
            if now > before and 100 * now >= (100 + LIMIT_PERCENT) * before:
                problems.append(f"{name}: {kind} rose from {before:,} to {now:,}")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--update", action="store_true", help="rewrite the baseline")
    parser.add_argument("--isa", choices=["avx2", "portable"], default="avx2", help="portable shows the check failing")
    options = parser.parse_args()
    if options.update and options.isa != "avx2":
        parser.error("the baseline is for avx2")
    if not shutil.which("valgrind"):
        sys.exit("valgrind is missing; install it, as with `apt-get install valgrind`")
    counts = measure(build(), options.isa)
    if options.update:
        BASELINE.write_text(json.dumps(counts, indent=2) + "\n")
        print(f"wrote {len(counts)} cases to {BASELINE.relative_to(ROOT)}")
    elif problems := compare(json.loads(BASELINE.read_text()), counts):
        advice = "If that is intended, run scripts/baselines/check_counts.py --update and commit the baseline."
        sys.exit("\n".join([*(f"FAILED {problem}" for problem in problems), advice]))


if __name__ == "__main__":
    main()
