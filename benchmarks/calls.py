"""Time each call on each model beside its fastest peer: python benchmarks/calls.py [model ...]

A study's calls run in order on a new fit, so none finds its own answer cached. A time is the median
of the repeats, on the worst of five seeds. Peers run on the seed on which regkit's study was
slowest. The fit and `predict` are also timed from polars and Dask, against the same peers' times.
"""

import gc
import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from harness import in_r, machine, seconds
from sklearn.linear_model import LassoCV, RidgeCV
from statsmodels.genmod.families import Gamma, links
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic
from statsmodels.stats.anova import anova_lm
from studies import STUDIES, own_calls, simulated, terms

import regkit as rk

SIZES, SEEDS, GOAL = (300, 100_000), range(5), 2
LIBRARIES = "MASS nnet car sandwich emmeans quantreg fixest lmerTest"


def drawn(artist):
    artist.figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def checks(result):
    """Four of the ten or so that `diagnose` makes."""
    diagnostic.het_breuschpagan(result.wresid, result.model.exog)
    diagnostic.acorr_breusch_godfrey(result, nlags=1)
    diagnostic.linear_reset(result, use_f=True)
    return diagnostic.het_white(result.wresid, result.model.exog)


def coded(rows, formula="g"):
    """The matrix that scikit-learn needs."""
    numbers = rows.filter(regex="^x").to_numpy()
    levels = np.array([f"level {n:04d}" for n in range(1, 5)], dtype=object)
    dummies = pd.Index(levels).get_indexer(rows["g"])[:, None] == np.arange(4)
    return np.hstack([numbers, dummies]) if formula.endswith("g") else numbers


NAMES = {
    "rk": rk, "np": np, "smf": smf, "Gamma": Gamma, "links": links, "anova_lm": anova_lm,
    "summary_col": summary_col, "LassoCV": LassoCV, "RidgeCV": RidgeCV, "drawn": drawn,
    "checks": checks, "coded": coded,
}  # fmt: skip


def in_python(calls, data, folder, budget=0.4, convert=lambda frame: frame):
    """The median time of each call."""
    full, nested = terms(data)
    new, times = data.dropna(), {name: [] for name in calls}
    frames = {"d": convert(data), "new": convert(new), "one": convert(new.iloc[:1])}
    names = {**NAMES, **frames, "path": str(Path(folder, "model"))}
    names["s"] = eval(calls["fit"].format(x=nested), names)
    steps = calls | {"fit": f"m = {calls['fit'].format(x=full)}; getattr(m, 'bse', None)"}
    steps = {name: compile(code, name, "exec") for name, code in steps.items()}
    gc.freeze()  # or a full collection of every library's objects lands on some call
    begun = time.perf_counter()
    while not times["fit"] or time.perf_counter() - begun < budget:
        for name, code in steps.items():
            start = time.perf_counter()
            exec(code, names)
            times[name].append(time.perf_counter() - start)
    return {name: float(np.median(each)) for name, each in times.items()}


def peer_times(library, calls, data, folder):
    if library != "R":
        in_python(calls, data.iloc[:300], folder, 0)
        return in_python(calls, data, folder, 1)
    full, nested = terms(data)
    smaller = calls["fit"].format(x=nested)
    setup = f"new <- na.omit(d); one <- new[1, ]; s <- {smaller}"
    steps = calls | {"fit": f"m <- {calls['fit'].format(x=full)}"}
    found = in_r(list(steps.values()), LIBRARIES, data, setup)
    return {} if found is None else dict(zip(steps, found[1]))


def own_times(study, data, folder):
    calls = own_calls(study)
    plots = {name: calls.pop(name) for name in list(calls) if name.startswith("plot")}
    times = in_python({"fit": study.fit, **plots}, data, folder, 0) | in_python(calls, data, folder)
    reading = {name: calls[name] for name in ("fit", "predict")}
    frames = {"polars": (reading, pl.from_pandas)}
    if len(data) > SIZES[0] and "QuantReg" not in study.fit:  # which needs its rows in memory
        lazy = reading | {"predict": "m.predict(new).compute()"}
        frames["Dask"] = lazy, lambda frame: dd.from_pandas(frame, 2)
    for library, (steps, convert) in frames.items():
        found = in_python(steps, data, folder, 0.1, convert)
        times |= {f"{name}, {library}": time for name, time in found.items()}
    return times


def compared(study, rows, folder):
    """For each call: regkit's time, and the fastest peer's time and name if it has one."""
    runs = [(own_times(study, simulated(seed, rows), folder), seed) for seed in SEEDS]
    data = simulated(max(runs, key=lambda run: sum(run[0].values()))[1], rows)
    theirs = {name: peer_times(name, calls, data, folder) for name, calls in study.peers.items()}
    for call in runs[0][0]:
        plain = call.partition(",")[0]
        peers = [(times[plain], name) for name, times in theirs.items() if plain in times]
        yield call, (max(times[call] for times, _ in runs), min(peers, default=None))


def cell(own, peer):
    return seconds(own) + (f" ({peer[0] / own:.1f}× {peer[1]})" if peer else "")


def main(wanted):
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    print(machine(), end="\n\n")
    print("| Model | Call |", " | ".join(f"{n:,} rows" for n in SIZES), "|\n|---|---|--:|--:|")
    ratios = {}
    for model in wanted or STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            own_times(STUDIES[model], simulated(9, 3000), folder)  # anything to be loaded
            found = {rows: dict(compared(STUDIES[model], rows, folder)) for rows in SIZES}
        for call in found[SIZES[-1]]:
            cells = [cell(*each[call]) if call in each else "" for each in found.values()]
            print(f"| {model} | {call} |", " | ".join(cells), "|", flush=True)
        for rows, each in found.items():
            for call, (own, peer) in each.items():
                if peer:
                    ratios[f"{model}, {call}, {rows:,} rows"] = peer[0] / own
    missed = sorted((ratio, name) for name, ratio in ratios.items() if ratio < GOAL)
    print(f"\n{len(ratios) - len(missed)} of {len(ratios)} reach {GOAL}×, and the median is")
    print(f"{np.median(list(ratios.values())):.1f}×. The others:")
    print(*(f"- {ratio:.2f}× {name}" for ratio, name in missed), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
