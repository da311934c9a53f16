"""Time every workload beside its peers: python benchmarks/run.py [part of a name ...]

R's peers run if Rscript is on the PATH. Exits with 1 if any answers disagree.
"""

import sys
import warnings

from harness import difference, machine, peak_memory, seconds, timed, timed_in_r
from workloads import everything


def rows_of(workload):
    """A line of the table for each peer, and whether that peer agrees."""
    data = workload.data()
    ours, time = timed(lambda: workload.run(data))
    peak, size = peak_memory(lambda: workload.run(data)), data.memory_usage(index=False).sum()
    memory = f"{peak / 1e6:.1f} MB" if size else ""
    if workload.memory_target:
        missed = ", missed" if peak > workload.memory_target * size else ""
        memory += f" ({peak / size:.0%} of the data{missed})"
    own = [workload.name, seconds(time), memory]
    if not workload.peers:
        yield [*own, "", "", "", "", ""], True
    for peer in workload.peers:
        in_r = isinstance(peer.run, str)
        found = timed_in_r(peer, data) if in_r else timed(lambda peer=peer: peer.run(data))
        if found is None:
            yield [*own, peer.name, "not installed", "", "", ""], True
            continue
        gap, ratio = difference(ours, found[0]), found[1] / time
        target = f"{peer.target:.3g}×{', missed' * (ratio < peer.target)}" if peer.target else ""
        agrees = gap <= peer.tolerance
        ratio_text = f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×"
        yield (
            [
                *own,
                peer.name,
                seconds(found[1]),
                ratio_text,
                target,
                f"{gap:.0e}{' DISAGREES' * (not agrees)}",
            ],
            agrees,
        )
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
