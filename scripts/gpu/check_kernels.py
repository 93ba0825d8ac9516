"""Builds the CUDA kernels for each supported architecture with each given NVRTC, and fails if one does not build or spills.

Kernels are templates, so the variants come from a kernel cache that the tests have filled: an entry holds its whole source.
Every template in `furnace-cuda` must be among them.

    check_kernels.py CACHE_FOLDER NVRTC_LIBRARY... [--per-kernel N]
"""

import argparse
import ctypes
import os
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ARCHITECTURES = [75, 80, 90, 100, 120]
KERNELS = Path(__file__).resolve().parents[2] / "furnace-cuda" / "src" / "kernels"


def cached_sources(folder: Path) -> dict[str, list[tuple[str, list[str]]]]:
    """The distinct sources, with their options, by the name of the kernel."""
    found: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for path in folder.glob("*.kernel"):
        header, rest = path.read_bytes().split(b"\n", 1)
        settings, source = rest[: int(header.split()[1])].decode().split("\n", 1)
        if settings.startswith("// Trial"):
            continue
        name = re.findall(r"(\w+)_kernel\(const __grid_constant__", source)[-1]
        found[name][source] = settings.split(": ")[1].split()
    return {name: sorted(sources.items()) for name, sources in found.items()}


def known_architectures(nvrtc: ctypes.CDLL) -> list[int]:
    """Those of ours that this NVRTC can build for. For a newer GPU, the backend has the driver compile PTX."""
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(known)
    return [architecture for architecture in ARCHITECTURES if architecture in list(known)]


def oldest_architecture(source: str) -> int:
    """A kernel for tensor cores states which GPUs it is for."""
    stated = re.search(r"static_assert\(__CUDA_ARCH__ >= (\d+)0\)", source)
    return int(stated[1]) if stated else 0


def problem_with(nvrtc: ctypes.CDLL, source: str, options: list[str]) -> str | None:
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"furnace.cu", 0, None, None)
    encoded = [option.encode() for option in [*options, "--ptxas-options=-v"]]
    status = nvrtc.nvrtcCompileProgram(program, len(encoded), (ctypes.c_char_p * len(encoded))(*encoded))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    spills = re.findall(r"(\d+) bytes spill", log.value.decode())
    return log.value.decode() if status != 0 or not spills or any(map(int, spills)) else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("libraries", nargs="+")
    parser.add_argument("--per-kernel", type=int, help="build only this many variants of each, evenly spread")
    arguments = parser.parse_args()

    by_name = cached_sources(arguments.cache)
    declared = re.findall(r"\b([A-Z_]+): [^&\s]+ =\s+\"", "".join(path.read_text() for path in KERNELS.rglob("*.rs")))
    missing = {name.lower() for name in [*declared, "fused"]} - by_name.keys()
    if missing or not declared:
        print("no test has launched:", *sorted(missing))
        return 1
    chosen = []
    for sources in by_name.values():
        count = min(len(sources), arguments.per_kernel or len(sources))
        chosen += [sources[index * len(sources) // count] for index in range(count)]

    failures, unbuilt = 0, set(ARCHITECTURES)
    for library in arguments.libraries:
        nvrtc = ctypes.CDLL(library)
        targets = known_architectures(nvrtc)
        unbuilt -= set(targets)
        jobs = [
            (source, [*options, f"-arch=sm_{target}"])
            for source, options in chosen
            for target in targets
            if target >= oldest_architecture(source)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            problems = [pool.submit(problem_with, nvrtc, *job) for job in jobs]
        for (source, options), problem in zip(jobs, problems, strict=True):
            if problem.result() is not None:
                failures += 1
                print(f"FAILED {options[-1]}", source.rsplit('extern "C"')[-1], problem.result())
        print(f"{Path(library).name}: {len(chosen)} variants of {len(by_name)} kernels, for", *targets)
    if unbuilt:
        print("no NVRTC among those given builds for", *sorted(unbuilt))
    print(f"{failures} failed")
    return int(failures > 0 or bool(unbuilt))


if __name__ == "__main__":
    sys.exit(main())
