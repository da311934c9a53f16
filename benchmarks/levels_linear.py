"""Simulated designs for the level of least squares' default tests and intervals.

No method's constants were chosen on these, but for the AR(1) at 0.85 and the predictions other than
the V. Errors are skewed, except in predictions, and the dynamics and variance functions are not the
ones that the methods work with.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import regkit as rk

FORMULA = "y ~ x + z"
UNEQUAL = [4, 6, 7, 10, 14, 19, 27, 45, 90]


def skewed(random, size):
    return (random.gamma(4, size=size) - 4) / 2


def rejects(test, result):
    return test(result) < 0.05


def slope(result):
    return result.pvalues["x"]


def overall(result):
    return result.f_pvalue


def wild(result):
    return result.wild_test("x = 0", reps=999).pvalue


def bootstrapped(result):
    low, high = result.bootstrap(499).conf_int().loc["x"]
    return float(low < 0 < high)


def independent(random, rows=60, spread=0.0):
    x, z = random.uniform(-1.7, 1.7, rows), random.exponential(size=rows)
    y = skewed(random, rows) * (1 + spread * x**2) / (1 + spread)
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": np.arange(rows) % 4})


def clustered(random, sizes, treated=None):
    g = np.arange(len(sizes)).repeat(sizes)
    x, z = random.normal(size=(2, len(g))) + random.normal(size=(2, len(sizes)))[:, g]
    if treated:
        x = 2.0 * np.isin(g, random.choice(len(sizes), treated, replace=False))
    y = skewed(random, len(g)) + 0.6 * random.normal(size=len(sizes))[g]
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": g, "t": np.arange(len(g)) % 4})


def crossed(random, size):
    g, t = np.divmod(np.arange(size**2), size)
    x, z, y = random.normal(size=(3, size**2)) + sum(
        0.5 * random.normal(size=(3, size))[:, labels] for labels in (g, t)
    )
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": g, "t": t})


def serial(random, series, periods, ar, ma=(1,), common=0.0, gaps=0.0):
    shocks = skewed(random, (3, series, periods + 100))
    shocks += common * random.normal(size=(3, 1, periods + 100))
    x, z, y = signal.lfilter(ma, [1, *-np.array(ar)], shocks)[..., 100:].reshape(3, -1)
    g, t = np.divmod(np.arange(series * periods), periods)
    data = pd.DataFrame({"x": x, "z": z, "y": y, "g": g, "t": t})
    return data[random.random(len(data)) >= gaps]


def tested(make, size, kind, options, test, random, effect, formula=FORMULA):
    data = make(random)
    data = data.assign(y=data["y"] + size * effect * data["x"])
    return rejects(test, rk.OLS(formula, data).fit(cov_type=kind, cov_kwds=options))


def covariances():
    by_g, by_t, within = {"groups": "g"}, {"time": "t"}, {"time": "t", "group": "g"}
    uneven, nine = partial(independent, spread=2), partial(clustered, sizes=UNEQUAL)
    many = partial(clustered, sizes=[8, 12] * 30)
    four = partial(clustered, sizes=[10] * 40, treated=4)
    one, several = partial(serial, series=1, periods=250), partial(serial, gaps=0.1)
    arma = partial(one, ar=[0.5, 0.25], ma=[1, 0.4], gaps=0.2)
    long = partial(several, series=4, periods=120, ar=[0.6, 0.1])
    short = partial(several, series=25, periods=12, ar=[0.9])
    shocked = partial(several, series=30, periods=45, ar=[0.55], ma=[1, 0.3], common=0.8)
    t, both, two_way = {"t": slope}, {"t": slope, "F": overall}, {"groups": ["g", "t"]}
    for label, make, size, kind, options, tests in (
        ("classical, 60 rows", independent, 0.35, None, None, both),
        ("HC3, 60 rows, U-shaped variance", uneven, 0.5, "HC3", None, both),
        ("60 rows, U-shaped variance", uneven, 0.5, None, None, {"bootstrap": bootstrapped}),
        ("60 clusters", many, 0.15, "cluster", by_g, both | {"bootstrap": bootstrapped}),
        ("9 unequal clusters", nine, 0.5, "cluster", by_g, t | {"wild": wild}),
        ("CR2, 9 unequal clusters", nine, 0.5, "CR2", by_g, both),
        ("4 of 40 clusters treated", four, 0.6, "cluster", by_g, t | {"wild": wild}),
        ("CR2, 4 of 40 clusters treated", four, 0.6, "CR2", by_g, t),
        ("30 by 30 clusters", partial(crossed, size=30), 0.15, "cluster", two_way, t),
        ("HAC, 250 independent rows", partial(one, ar=[0]), 0.2, "HAC", None, both),
        ("HAC, AR(1) at 0.85", partial(one, ar=[0.85]), 0.5, "HAC", None, both),
        ("HAC, ARMA(2, 1), gaps", arma, 0.5, "HAC", by_t, t),
        ("HAC, 4 series of 120, gaps", long, 0.3, "HAC", within, t),
        ("HAC, 25 series of 12, gaps", short, 0.4, "HAC", within, t),
        ("DK, 30 series of 45, common shocks", shocked, 0.3, "DK", by_t, both),
    ):
        for name, test in tests.items():
            yield f"{name}: {label}", partial(tested, make, size, kind, options, test)
    absorbed = partial(tested, nine, 0.3, "CR2", by_g, overall, formula=f"{FORMULA} | g + t")
    yield "F: CR2, 9 unequal clusters, two-way effects", absorbed


def searched(search, options, random, effect):
    """The tests of the chosen terms that have no effect; or whether a real one is found."""
    columns = random.normal(size=(9, 150)) + 0.7 * random.normal(size=150)
    data = dict(zip("xzabcdefg", columns))
    data["y"] = 0.4 * effect * data["x"] + 0.5 * data["z"] + skewed(random, 150)
    pvalues = search("y ~ .", data, **options).pvalues
    return (
        pvalues.get("x", 1) < 0.05
        if effect
        else pvalues.drop(["Intercept", "z"], errors="ignore") < 0.05
    )


def pairs(random, effect):
    data = independent(random, 80)
    data["y"] += effect * (data["g"] == 0)
    return (rk.OLS("y ~ x + C(g)", data).fit().pairwise("g")["p_value"] < 0.05).any()


def predicted(spread, kind, rows, random, effect):
    """Whether new observations in the noisiest fifth fall outside their intervals."""
    if effect:
        return None
    data = independent(random, rows + 200)
    data["sd"] = spread(data)
    data["y"] = data["x"] + data["sd"] * random.normal(size=len(data))
    new = data[rows:].nlargest(40, "sd")
    result = rk.OLS("y ~ x + z + C(g)", data[:rows]).fit(cov_type=kind)
    low, high = result.get_prediction(new).conf_int(obs=True).T
    return (new["y"] < low) | (new["y"] > high)


def hump(data):
    return (0.4 + np.exp(-(data["x"] ** 2))) * (1 + data["g"] / 3)


def designs():
    yield from covariances()
    yield "Tukey: any of 6 pairs", pairs
    for label, search, options in (
        ("stepwise by AIC", rk.stepwise, {}),
        ("forward by BIC", rk.stepwise, {"direction": "forward", "criterion": "bic"}),
        ("best subset by AIC", rk.best_subset, {"criterion": "aic"}),
    ):
        yield f"t: after {label}, 9 correlated candidates", partial(searched, search, options)
    for label, spread, kind in (
        ("classical, equal variance", lambda d: 1.0, None),
        ("HC3, equal variance", lambda d: 1.0, "HC3"),
        ("HC3, variance grows with z", lambda d: np.sqrt(0.2 + d["z"]), "HC3"),
        ("HC3, a step in x", lambda d: 1 + 1.5 * (d["x"] > 0.9), "HC3"),
        ("HC3, a hump in x times a group", hump, "HC3"),
        ("HC3, a V in x", lambda d: 0.4 + np.abs(d["x"] + 0.3), "HC3"),
    ):
        for rows in (60, 400):
            name = f"New observation, noisiest fifth: {label}, {rows} rows"
            yield name, partial(predicted, spread, kind, rows)
