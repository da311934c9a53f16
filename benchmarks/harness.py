"""Timing regkit beside its peers, and checking that they agree."""

import gc
import json
import os
import platform
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info


@dataclass
class Peer:
    """`run` is a Python function of the data, or R code in which the data is `d`."""

    name: str
    run: Callable | str
    target: float | None = None
    tolerance: float = 1e-7
    libraries: str = ""


@dataclass
class Workload:
    name: str
    data: Callable[[int], pd.DataFrame]  # from a seed
    run: Callable  # gives the numbers to compare
    peers: list[Peer] = field(default_factory=list)
    memory_target: float | None = None  # as a share of the data's size


def machine():
    blas = {
        (pool.get("architecture"), pool["num_threads"])
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    python = f"Python {platform.python_version()}"
    return f"{platform.machine()}, {os.cpu_count()} cores, BLAS {sorted(blas)}, {python}"


def timed(function, budget=0.5):
    """The answer and the median time, after a first call unless that alone takes 2 seconds."""
    gc.collect()
    time.sleep(0.2)  # lets the last library's BLAS threads stop spinning
    times = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 300):
        start = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - start)
        if times[0] > 4 * budget:
            return answer, times[0]
    return answer, float(np.median(times[1:]))


def peak_memory(function):
    """The most that numpy and Python allocate at once during a call, in bytes."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def in_r(steps, libraries, data, setup=""):
    """The last step's numbers and each step's median time; None if R or a package is lacking."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        text = [name for name in data if data[name].dtype.kind not in "fi"]
        coded = data.assign(**{name: pd.factorize(data[name], sort=True)[0] for name in text})
        coded.to_numpy(float).T.tofile(Path(folder, "data"))
        task = {
            "rows": len(data), "names": list(data), "text": text, "steps": steps, "setup": setup,
            "whole": [name for name in data if data[name].dtype.kind == "i"],
            "libraries": libraries.split(), "threads": os.cpu_count(),
        }  # fmt: skip
        Path(folder, "task.json").write_text(json.dumps(task))
        script = Path(__file__).with_name("peer.R")
        run = subprocess.run(["Rscript", script, folder], capture_output=True, text=True)
    if run.returncode == 3:
        return None
    if run.returncode:
        raise RuntimeError(run.stderr)
    numbers = list(map(float, run.stdout.split()))
    return numbers[: -len(steps)], numbers[-len(steps) :]


def timed_in_r(peer, data):
    """Like `timed`, or None."""
    found = in_r([peer.run], peer.libraries, data)
    return found and (found[0], found[1][0])


def difference(ours, theirs):
    """The largest relative difference, in order of size, since peers order columns differently."""
    ours, theirs = (np.sort(np.ravel(np.asarray(values, dtype=float))) for values in (ours, theirs))
    return np.abs(ours / theirs - 1).max() if ours.shape == theirs.shape else np.inf


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
