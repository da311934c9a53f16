"""Look for cliffs: python benchmarks/cliffs.py [model ...]

Runs each model's study on simulated data, changes one thing at a time, and lists the calls whose
time or peak memory grows by more than twice what the change calls for.
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from calls import NAMES
from harness import machine, seconds
from studies import STUDIES, own_calls, simulated, terms

BASE = {"rows": 30_000, "columns": 4, "levels": 5, "groups": 300}
# Each change, and the growth that it calls for. 46 columns have 21 times the products of 10.
CHANGES = {
    "ten times the rows": ({"rows": 300_000}, 10),
    "ten times the columns": ({"columns": 40}, 21),
    "ten times the levels": ({"levels": 50}, 10),
    "ten times the groups": ({"groups": 3_000}, 2),
    "a third missing": ({"missing": 0.33}, 1),
    "skewed groups": ({"skew": 1.3}, 1),
    "near collinearity": ({"correlation": 1 - 1e-9}, 2),
    "heavy tails": ({"tails": 1.2}, 2),
}
SECONDS, BYTES = 0.03, 20e6  # less is not worth listing


def measured(study, data, folder, traced):
    """Each call's time, or its peak memory; or the refusal that it meets."""
    (full, nested), new = terms(data), data.dropna()
    names = {**NAMES, "d": data, "new": new, "one": new.iloc[:1], "path": Path(folder, "model")}
    names["s"], found = eval(study.fit.format(x=nested), names), {}
    for call, code in (own_calls(study) | {"fit": f"m = {study.fit.format(x=full)}"}).items():
        if traced and call.startswith("plot"):
            continue
        if traced:
            tracemalloc.start()
        start = time.perf_counter()
        try:
            exec(code, names)
        except NAMES["rk"].RegkitError as error:
            print(f"  {call} is refused: {str(error)[:150]}")
        found[call] = tracemalloc.get_traced_memory()[1] if traced else time.perf_counter() - start
        tracemalloc.stop()
    return found


def settled(study, data, folder, traced):
    """Times are the better of two, since the first use of fresh memory is slow."""
    runs = [measured(study, data, folder, traced) for _ in range(1 if traced else 2)]
    return {call: min(run[call] for run in runs) for call in runs[0]}


def main(wanted):
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    print(machine())
    kinds = (False, SECONDS, seconds), (True, BYTES, lambda size: f"{size / 1e6:.0f} MB")
    for model in wanted or STUDIES:
        study, data = STUDIES[model], simulated(0, **BASE)
        with tempfile.TemporaryDirectory() as folder:
            bases = [settled(study, data, folder, traced) for traced, _, _ in kinds]
            for change, (settings, allowed) in CHANGES.items():
                data = simulated(0, **BASE | settings)
                for (traced, least, shown), base in zip(kinds, bases):
                    for call, cost in settled(study, data, folder, traced).items():
                        refits = 8 if "columns" in change and call in ("anova", "drop1") else 1
                        if cost > max(least, 2 * allowed * refits * base[call]):
                            growth = f"{shown(base[call])} to {shown(cost)}"
                            print(f"{model}, {change}: {call}, {growth}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
