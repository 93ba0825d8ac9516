"""Median seconds per call, after a warm-up; shared by the Python peers."""

import json
import statistics
import time


def report(peer, name, call, budget=1.0):
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    seconds = median_seconds(call, budget)
    print(json.dumps({"peer": peer, "name": name, "seconds": seconds, "first_call": first}), flush=True)


def median_seconds(call, budget):
    repeats = 1
    while _elapsed(call, repeats) < budget / 20:
        repeats *= 2
    return statistics.median(_elapsed(call, repeats) / repeats for _ in range(11))


def _elapsed(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start
