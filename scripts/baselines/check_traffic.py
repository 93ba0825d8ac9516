"""Compares the output of `cargo bench --bench traffic -- --json`, on the standard input, with benches/traffic.json.

It fails if a count has risen, or if a case that memory bounds misses its target. With --update it rewrites that file.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

BASELINE = Path(__file__).resolve().parents[2] / "benches" / "traffic.json"
COUNTS = ["bytes", "launches", "bank_conflicts"]
# These must come this close to their least bytes, with no bank conflict.
MEMORY_BOUND = (
    "add",
    "argmax",
    "batch_norm",
    "cast",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "softmax",
    "sum",
    "transpose",
)
MOST_OVER_LEAST = 1.15


def missed_targets(case: dict[str, Any]) -> list[str]:
    if not case["name"].removeprefix("op/").startswith(MEMORY_BOUND):
        return []
    ratio = case["bytes"] / case["least_bytes"]
    missed = [f"it moves {ratio:.2f} times its least bytes"] if ratio > MOST_OVER_LEAST else []
    return missed + (["it has bank conflicts"] if case["bank_conflicts"] else [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--update", action="store_true", help="rewrite the baseline")
    options = parser.parse_args()
    cases = {case["name"]: case for case in map(json.loads, sys.stdin)}
    if options.update:
        rows = [f'  "{name}": {json.dumps({count: case[count] for count in COUNTS})}' for name, case in cases.items()]
        BASELINE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    baseline = json.loads(BASELINE.read_text())
    problems = [f"{name}: only one of the run and the baseline has it" for name in cases.keys() ^ baseline.keys()]
    for name in cases.keys() & baseline.keys():
        now, before = cases[name], baseline[name]
        risen = [f"{count} rose from {before[count]} to {now[count]}" for count in COUNTS if now[count] > before[count]]
        problems += [f"{name}: {problem}" for problem in risen + missed_targets(now)]
    print(*sorted(problems), f"traffic: {len(cases)} cases, {len(problems)} problems", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
