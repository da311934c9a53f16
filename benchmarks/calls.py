"""Time each public call at three sizes, beside its counterpart.

python benchmarks/calls.py [design ...]

The simulated inputs differ from those of run.py: text categories, missing values, crossed
factors, splines, weights, ill-conditioned columns and a factor of 5,000 levels. Each cell
gives the time, how many times faster that is than statsmodels, and the peak memory of quick calls.
"""

import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import machine, peak_memory, seconds
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import OLSInfluence, variance_inflation_factor

import regkit as rk

SIZES = (100, 10_000, 1_000_000)
# Each design's formula, a model nested in it, and the most rows that statsmodels is given.
DESIGNS = {
    "mixed": ("y ~ bs(x, df=5) + np.log(z) + g * h", "y ~ np.log(z) + g", 1_000_000),
    "ill-conditioned": ("y ~ x + near + t + I(t**2) + I(t**3) + g", "y ~ x + t", 1_000_000),
    "5,000 levels": ("y ~ x + z + firm", "y ~ x", 100),
}


def simulated(rows):
    random, row = np.random.default_rng(5), np.arange(rows)
    x, z, noise, wobble = random.uniform(1, 9, (4, rows))
    names = np.array([f"firm {n}" for n in range(min(5000, rows // 4))], dtype=object)
    return pd.DataFrame(
        {
            "y": 5 + np.sin(x) + z + row % 4 + noise,
            "x": x,
            "z": np.where(row % 29, z, np.nan),
            "near": x + 1e-4 * wobble,
            "t": 1990 + row % 31,
            "w": wobble,
            "firm": names[row % len(names)],
            "g": np.array(["north", "south", "east", "west"])[row % 4],
            "h": np.array(["low", "mid", "high"])[row // 4 % 3],
        }
    ).assign(y=lambda d: d.y.where(d.z.notna()))


def best_time(function):
    times = []
    while len(times) < 2 or (sum(times) < 0.2 and len(times) < 20):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
        if times[0] > 3:
            break
    return min(times)


def drawn(artist):
    artist.figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def checks(result):
    diagnostic.het_breuschpagan(result.wresid, result.model.exog)
    diagnostic.acorr_breusch_godfrey(result, nlags=1)
    diagnostic.linear_reset(result, use_f=True)
    return diagnostic.het_white(result.wresid, result.model.exog)


def calls(formula, nested, data, path, with_peer):
    """Each call's name, regkit's version and statsmodels', if it has one that can run."""
    complete, big = data.dropna(), len(data) > 10_000
    one = complete.iloc[:1]

    def fit(module, text=formula, **options):
        return module.wls(text, data, weights=data["w"]).fit(**options)

    ours, small = fit(rk), fit(rk, nested)
    theirs, their_small = (fit(smf), fit(smf, nested)) if with_peer else (None, None)
    columns = range(1, len(ours.params))
    yield "fit", lambda: fit(rk).bse, lambda: fit(smf).bse
    yield "fit, HC3", lambda: fit(rk, cov_type="HC3").bse, lambda: fit(smf, cov_type="HC3").bse
    yield "summary", lambda: str(ours.summary()), lambda: str(theirs.summary())
    yield "predict, one row", lambda: ours.predict(one), lambda: theirs.predict(one)
    yield "predict, all rows", lambda: ours.predict(complete), lambda: theirs.predict(complete)
    yield (
        "intervals",
        lambda: ours.get_prediction(complete).summary_frame(),
        lambda: theirs.get_prediction(complete, weights=complete["w"]).summary_frame(),
    )
    yield (
        "vif",
        ours.vif,
        None if big else lambda: [variance_inflation_factor(theirs.model.exog, j) for j in columns],
    )
    yield "anova", ours.anova, lambda: anova_lm(theirs, typ=2)
    yield "compare", lambda: rk.compare(small, ours), lambda: anova_lm(their_small, theirs)
    yield (
        "t_test",
        lambda: ours.t_test(np.eye(1, len(columns) + 1, 1)),
        lambda: theirs.t_test(np.eye(1, len(columns) + 1, 1)),
    )
    yield (
        "leverage",
        lambda: ours.get_influence().cooks_distance,
        lambda: OLSInfluence(theirs).cooks_distance,
    )
    yield "diagnose", ours.diagnose, None if big else lambda: checks(theirs)
    yield "marginal effects", ours.marginal_effects, None
    yield "plot", lambda: drawn(ours.plot()), None
    yield "plot_effect", lambda: drawn(ours.plot_effect("x")), None
    yield (
        "table",
        lambda: str(rk.table([small, ours])),
        lambda: str(summary_col([their_small, theirs])),
    )
    yield "save", lambda: ours.save(path), lambda: theirs.save(f"{path}.pickle")
    yield "load", lambda: rk.load(path), lambda: type(theirs).load(f"{path}.pickle")


def main(wanted):
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    print(machine())
    for design in wanted or DESIGNS:
        formula, nested, most = DESIGNS[design]
        table = {}
        for rows in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                for name, ours, theirs in calls(
                    formula, nested, simulated(rows), Path(folder, "model"), rows <= most
                ):
                    own = best_time(ours)
                    ratio = f" ({best_time(theirs) / own:.1f}×)" if theirs and rows <= most else ""
                    memory = (
                        f", {peak_memory(ours) / 1e6:,.1f} MB" if rows > 100 and own < 2 else ""
                    )
                    table.setdefault(name, []).append(seconds(own) + ratio + memory)
        print(
            f"\n{design}: `{formula}`\n\n| Call |",
            " | ".join(f"{n:,} rows" for n in SIZES),
            "|\n|---|--:|--:|--:|",
        )
        for name, cells in table.items():
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
