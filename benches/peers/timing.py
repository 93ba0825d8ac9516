"""Median seconds per call, after a warm-up; shared by the Python peers.

`wait` returns when the device has finished. A sample is a run of calls and then one wait, as in Furnace's benchmarks.
"""

import json
import statistics
import time


def no_wait():
    pass


def report(peer, name, call, budget=1.0, wait=no_wait, extra=None):
    first = _elapsed(call, 1, wait)
    seconds = median_seconds(call, budget, wait)
    row = {"peer": peer, "name": name, "seconds": seconds, "first_call": first}
    print(json.dumps(row | (extra or {})), flush=True)


def median_seconds(call, budget, wait=no_wait):
    # These may still be slow, which would pass for a full sample.
    _elapsed(call, 3, wait)
    repeats = 1
    while _elapsed(call, repeats, wait) < budget / 20:
        repeats *= 2
    return statistics.median(_elapsed(call, repeats, wait) / repeats for _ in range(11))


def _elapsed(call, repeats, wait):
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return time.perf_counter() - start
