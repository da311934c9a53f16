"""Time every workload beside its peers: python benchmarks/run.py [part of a name ...]

Each runs on five seeds, and the worst is reported. A slow peer runs only on regkit's slowest seed.
R's peers run if Rscript is on the PATH. Exits with 1 if any answers disagree.
"""

import importlib
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import difference, machine, peak_memory, seconds, timed, timed_in_r

SEEDS = range(5)
SLOW_PEER = 1.5  # seconds


def everything():
    for path in sorted(Path(__file__).parent.glob("workloads_*.py")):
        yield from importlib.import_module(path.stem).everything()


class Run(NamedTuple):
    seconds: float
    answer: object
    data: object


def own_runs(workload):
    """On each seed, from the slowest."""
    runs = []
    for seed in SEEDS:
        data = workload.data(seed)
        if not runs:
            workload.run(data)  # anything to be compiled or loaded
        answer, time = timed(lambda data=data: workload.run(data))
        runs.append(Run(time, answer, data))
    return sorted(runs, key=lambda run: -run.seconds)


def beside(peer, runs):
    """The ratio, the peer's time and the difference on each seed; None if it is not installed."""
    found = []
    for run in runs:
        in_r = isinstance(peer.run, str)
        theirs = timed_in_r(peer, run.data) if in_r else timed(partial(peer.run, run.data))
        if theirs is None:
            return None
        answer, time = theirs
        found.append((time / run.seconds, time, difference(run.answer, answer)))
        if len(found) == 1 and time > SLOW_PEER:
            break
    return found


def rows_of(workload):
    """A line of the table for each peer, and whether that peer agrees."""
    runs = own_runs(workload)
    data = runs[0].data
    peak, size = peak_memory(lambda: workload.run(data)), data.memory_usage(index=False).sum()
    memory = f"{peak / 1e6:.1f} MB" if size else ""
    if workload.memory_target:
        missed = ", missed" * int(peak / size > workload.memory_target)
        memory += f" ({peak / size:.0%} of the data{missed})"
    own = [workload.name, seconds(runs[0].seconds), memory]
    if not workload.peers:
        yield [*own, "", "", "", "", ""], True
    for peer in workload.peers:
        if (found := beside(peer, runs)) is None:
            yield [*own, peer.name, "not installed", "", "", ""], True
            continue
        (ratio, time, _), gap = min(found), np.max([each[2] for each in found])
        target = f"{peer.target:.3g}×{', missed' * (ratio < peer.target)}" if peer.target else ""
        agrees = bool(gap <= peer.tolerance)
        cells = [peer.name, seconds(time), f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×"]
        yield [*own, *cells, target, f"{gap:.0e}{' DISAGREES' * (not agrees)}"], agrees
        own = ["", "", ""]


def main(wanted):
    warnings.simplefilter("ignore")
    print(machine(), end="\n\n")
    print("| Workload | regkit | Peak memory | Peer | Its time | Ratio | Target | Difference |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    agreed = True
    for workload in everything():
        if not wanted or any(part in workload.name for part in wanted):
            for cells, agrees in rows_of(workload):
                print("|", " | ".join(cells), "|", flush=True)
                agreed &= agrees
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
