#!/usr/bin/env python3
"""Tests Furnace on this machine's GPU, and times it beside PyTorch, in under ten minutes.

This is `run.py` in the folder that `scripts/pack-gpu-check` makes. Run it with the Python that has PyTorch, whose wheels
also supply NVRTC and cuBLAS if no CUDA toolkit does.

The tests (cuda, conformance, library) run side by side. Then the work at scale, the workloads and the matrix are timed, one
process at a time, for one round. A part that fails or runs out of time fails the whole, but the others still run and what it had
measured is kept. OUTPUT gets summary.md with the tables, workloads.svg, and a log for each of the six.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import compare
import present

HERE = Path(__file__).resolve().parent
TESTS = ["cuda", "conformance", "library"]
LIBRARY_TESTS = ["pitfalls::", "compiled::", "numbers::", "masking::", "loops::", "windows::"]
# Each stage's share of the time, the most important first. What one leaves goes to those after it.
TEST_SHARE = 26
TIMING_SHARES = {
    ("at_scale", "furnace"): 12,
    ("at_scale", "pytorch"): 8,
    ("at_scale", "torch.compile"): 24,
    ("workloads", "furnace"): 7,
    ("workloads", "pytorch"): 4,
    ("workloads", "cuda-graph"): 4,
    ("workloads", "torch.compile"): 9,
    ("matrix", "furnace"): 3,
    ("matrix", "pytorch"): 3,
}


@dataclass
class Part:
    """One process."""

    log: str
    name: str
    command: list[str | Path]
    variables: dict[str, str] = field(default_factory=dict)
    output: str = ""
    seconds: float = 0
    problem: str | None = None

    def run(self, limit: float) -> None:
        start, limit = time.monotonic(), max(limit, 1)
        # `timeout` also ends the process's children. A pipe would keep us waiting for any that escaped it.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = subprocess.run(
                ["timeout", "--kill-after=2", f"{limit:.1f}", *self.command],
                env=os.environ | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ).returncode
            output.seek(0)
            self.output, self.seconds = output.read(), time.monotonic() - start
        if status:
            self.problem = "out of time" if self.seconds >= limit - 0.1 else f"exit status {status}"

    def verdict(self) -> str:
        return f"FAILED: {self.problem}" if self.problem else "ok"

    def record(self, folder: Path) -> None:
        heading = f"== {self.name}: {self.verdict()} ({self.seconds:.0f} s)"
        print(heading, flush=True)
        with open(folder / f"{self.log}.log", "a", encoding="utf-8") as log:
            log.write(f"{heading}\n{self.output}\n")


def conformance_parts(payload: Path, cases: str, stride: int) -> list[Part]:
    """Deals the files out to several processes, since each spends most of its time in NVRTC, on one core."""
    files = sorted((payload / cases).glob("*.jsonl"), key=lambda file: -file.stat().st_size)
    count, parts = min(len(files), max(1, len(os.sched_getaffinity(0)) // 3), 6), []
    for number in range(count):
        folder = payload / f"{cases}-{number}"
        folder.mkdir()
        for file in files[number::count]:
            file.rename(folder / file.name)
        name = f"conformance, {cases} with stride {stride}, {number + 1} of {count}"
        variables = {"FURNACE_CASES": str(folder), "FURNACE_CASES_STRIDE": str(stride)}
        parts.append(Part("conformance", name, [payload / "conformance", "--nocapture"], variables))
    return parts


def test_parts(payload: Path, stride: int) -> list[Part]:
    return [
        Part("cuda", "cuda", [payload / "cuda", "--nocapture"]),
        *conformance_parts(payload, "own-cases", 1),
        *conformance_parts(payload, "more-cases", stride),
        Part("library", "library", [payload / "library", *LIBRARY_TESTS, "--nocapture"]),
    ]


def run_test(part: Part, limit: float) -> Part:
    part.run(limit)
    if not part.problem and "test result: ok. 0 passed" in part.output:
        part.problem = "no test ran"
    return part


def run_timing(payload: Path, suite: str, peer: str, names: list[str], limit: float) -> Part:
    """A peer is timed on `names`, which are those that Furnace reported."""
    ours: list[str | Path] = [payload / suite, "--json"]
    command = ours if peer == "furnace" else compare.command(peer, suite, names, sys.executable)
    part = Part(suite, f"{suite}, {peer}", command)
    if not command:
        part.problem = "no result of Furnace's to compare with"
        return part
    part.run(limit)
    if not part.problem and not compare.parse(part.output):
        part.problem = "nothing was timed"
    return part


def gpu_name() -> str:
    # In the backend's order, so that the stand-in driver is named if that is what the tests get.
    for library in ("libcuda.so", "libcuda.so.1"):
        try:
            driver = ctypes.CDLL(library)
        except OSError:
            continue
        name, version = ctypes.create_string_buffer(256), ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetName(name, 256, 0) or driver.cuDriverGetVersion(ctypes.byref(version)):
            return "a driver that sees no GPU"
        return f"{name.value.decode()}, with a driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    return "a machine with no NVIDIA driver"


def describe_run() -> str:
    torch = next((f"PyTorch {found.version}" for found in metadata.distributions(name="torch")), "no PyTorch")
    return f"Furnace {(HERE / 'version').read_text().strip()} and {torch}, on {gpu_name()}."


def summary(description: str, parts: list[Part], tables: dict[str, object]) -> str:
    lines = ["# GPU check", "", description, "", "| Part | Result | Seconds |", "|---|---|--:|"]
    lines += [f"| {part.name} | {part.verdict()} | {part.seconds:.0f} |" for part in parts]
    for suite, table in tables.items():
        if table:
            lines += ["", f"## The {suite}", "", present.markdown(table)]
    return "\n".join(lines) + "\n"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="a new or empty folder")
    everything = [*TESTS, *dict.fromkeys(suite for suite, _ in TIMING_SHARES)]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--seconds", type=int, default=570, help="the limit for the whole (default: 570)")
    parser.add_argument("--stride", type=int, default=16, help="run every Nth of the extra cases (default: 16)")
    options = parser.parse_args()
    if options.seconds < 1 or options.stride < 1:
        parser.error("--seconds and --stride must be at least 1")
    if options.output.exists() and (not options.output.is_dir() or any(options.output.iterdir())):
        parser.error(f"{options.output} exists; name a new or empty folder")
    return options


def check(payload: Path, options: argparse.Namespace, deadline: float) -> tuple[list[Part], dict[str, object]]:
    tests = [part for part in test_parts(payload, options.stride) if part.log in options.only]
    timings = {stage: share for stage, share in TIMING_SHARES.items() if stage[0] in options.only}
    shares = [TEST_SHARE, *timings.values()]

    def limit(stage: int) -> float:
        return (deadline - time.monotonic()) * shares[stage] / sum(shares[stage:])

    parts = []
    with ThreadPoolExecutor(len(tests) + 1) as pool:
        for part in pool.map(run_test, tests, [limit(0)] * len(tests)):
            part.record(options.output)
            parts.append(part)
    tables = {}
    for stage, (suite, peer) in enumerate(timings, 1):
        rows = [row for part in parts if part.log == suite for row in compare.parse(part.output)]
        parts.append(run_timing(payload, suite, peer, compare.reported(rows), limit(stage)))
        parts[-1].record(options.output)
        tables[suite] = compare.medians(rows + compare.parse(parts[-1].output))
    return parts, tables


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    options.output.mkdir(parents=True, exist_ok=True)
    print(description := describe_run(), flush=True)
    with tempfile.TemporaryDirectory() as payload:
        subprocess.run(["tar", "-xzf", HERE / "payload.tar.gz", "-C", payload], check=True)
        # The backend asks the first `python3` on the path where the wheels are.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        os.environ["FURNACE_DEVICE"] = "cuda"
        parts, tables = check(Path(payload), options, deadline)
    (options.output / "summary.md").write_text(summary(description, parts, tables), encoding="utf-8")
    if tables.get("workloads"):
        (options.output / "workloads.svg").write_text(present.chart(tables["workloads"]), encoding="utf-8")
    failures = sum(part.problem is not None for part in parts)
    print(f"{failures} of {len(parts)} parts failed; see {options.output / 'summary.md'}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
