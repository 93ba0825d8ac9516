"""Compares loading a safetensors file in Furnace and with safetensors.numpy.load_file.

Every run is a fresh process with the file in the page cache, and the best of seven is shown. Memory is how much
Furnace's peak resident size grew, over the size of the file; it is measured only on Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RUNS = 7
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "one tensor": [(8192, 8200)],
    "a transformer": [(50257, 768)] + [(768, 2304), (768, 768), (768, 3072), (3072, 768), (768,), (3072,)] * 6,
    "10,000 small tensors": [(4100,)] * 10_000,
}
PEER = """
import sys, time
from safetensors.numpy import load_file
start = time.perf_counter()
tensors = load_file(sys.argv[1])
print(time.perf_counter() - start)
"""


def output(command: list[str], environment: dict[str, str] | None = None) -> str:
    root = Path(__file__).resolve().parents[2]
    return subprocess.run(command, check=True, cwd=root, env=environment, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `cargo bench`.")
    build = ["cargo", "bench", "--bench", "loading", "--no-run", "--message-format=json", *parser.parse_known_args()[1]]
    artifacts = [json.loads(line) for line in output(build).splitlines()]
    program = next(artifact["executable"] for artifact in artifacts if artifact.get("executable"))
    print(f"{'file':22} {'MB':>5} {'Furnace ms':>11} {'Python ms':>10} {'memory':>7}")
    for name, shapes in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            path, random = Path(folder) / "model.safetensors", np.random.default_rng(0)
            save_file({f"t{n}": random.random(shape, dtype=np.float32) for n, shape in enumerate(shapes)}, path)
            ours, theirs, memory, size = [], [], [], path.stat().st_size
            for _ in range(RUNS):
                seconds, grown = map(float, output([program], os.environ | {"FURNACE_LOAD": str(path)}).split())
                ours.append(seconds)
                memory.append(grown / size)
                theirs.append(float(output([sys.executable, "-c", PEER, str(path)])))
        print(f"{name:22} {size / 1e6:5.0f} {min(ours) * 1e3:11.1f} {min(theirs) * 1e3:10.1f} {max(memory):7.3f}")


if __name__ == "__main__":
    main()
