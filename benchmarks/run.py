"""Time every workload beside its peers: python benchmarks/run.py [part of a name ...]

Each runs on five seeds, and the worst is reported. R's peers run if Rscript is on the PATH.
Exits with 1 if any answers disagree.
"""

import importlib
import sys
import warnings
from pathlib import Path

from harness import difference, machine, peak_memory, seconds, timed, timed_in_r

SEEDS = range(5)


def everything():
    for path in sorted(Path(__file__).parent.glob("workloads_*.py")):
        yield from importlib.import_module(path.stem).everything()


def measured(workload, seed):
    """Our time, our peak memory and the data's size; then each peer's time and difference."""
    data, peers = workload.data(seed), []
    workload.run(data)  # anything to be compiled or loaded
    ours, time = timed(lambda: workload.run(data))
    peak = peak_memory(lambda: workload.run(data))
    for peer in workload.peers:
        in_r = isinstance(peer.run, str)
        found = timed_in_r(peer, data) if in_r else timed(lambda peer=peer: peer.run(data))
        peers.append(found and (found[1] / time, found[1], difference(ours, found[0])))
    return time, peak, data.memory_usage(index=False).sum(), peers


def rows_of(workload):
    """A line of the table for each peer, and whether that peer agrees."""
    times, peaks, sizes, peers = zip(*(measured(workload, seed) for seed in SEEDS))
    memory = f"{max(peaks) / 1e6:.1f} MB" if sizes[0] else ""
    if workload.memory_target:
        share = max(peaks) / sizes[0]
        memory += f" ({share:.0%} of the data{', missed' * int(share > workload.memory_target)})"
    own = [workload.name, seconds(max(times)), memory]
    if not workload.peers:
        yield [*own, "", "", "", "", ""], True
    for peer, runs in zip(workload.peers, zip(*peers)):
        if None in runs:
            yield [*own, peer.name, "not installed", "", "", ""], True
            continue
        (ratio, time, _), gap = min(runs), max(run[2] for run in runs)
        target = f"{peer.target:.3g}×{', missed' * (ratio < peer.target)}" if peer.target else ""
        agrees = all(run[2] <= peer.tolerance for run in runs)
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
