"""How the benchmarks take times and memory, and print them."""

import math
import multiprocessing
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch


def fastest(device, repeats, **calls):
    """The least time of each call; they take turns, so that all meet the same machine."""
    times = dict.fromkeys(calls, math.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            if device == "cuda":
                torch.cuda.synchronize()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


def peak_memory(device):
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if sys.platform == "linux":  # there a child's count starts at its parent's
        host = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return torch.cuda.max_memory_allocated() if device == "cuda" else host


def isolated(device, function, case):
    """In a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, device, *case).result()


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")
