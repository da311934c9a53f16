"""Simulated designs for the level of the tests of an IV fit."""

from functools import partial

import numpy as np
import pandas as pd

import regkit as rk

FORMULA = "y ~ x + [d ~ z1 + z2]"
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}


def simulated(random, strength, errors, endogeneity=0.8, rows=1000, size=10):
    g = np.arange(rows) // size
    draws = random.normal(size=(5, rows))
    if errors == "clustered":
        draws = (draws + random.normal(size=(5, rows // size))[:, g]) / 2**0.5
    z1, z2, x, u, v = draws
    d = strength * (z1 + z2) + x + endogeneity * u + 0.6 * v
    y = x + u * ((1 + np.abs(z1)) / 2 if errors == "unequal" else 1)
    return pd.DataFrame(
        {"y": y, "d": d, "x": x, "z1": z1, "z2": z2, "g": g, "unit": np.arange(rows) // 2}
    )


def slope(formula, method, errors, options, random, effect):
    data = simulated(random, 0.5, errors)
    data["y"] += 0.2 * effect * data["d"]
    return rk.IV(formula, data, method=method).fit(**options).pvalues["d"] < 0.05


def anderson_rubin(formula, errors, options, random, effect):
    data = simulated(random, 0.03, errors)
    data["y"] += 5 * effect * data["d"]
    return rk.IV(formula, data).fit(**options).anderson_rubin().pvalue < 0.05


def specification(test, formula, errors, options, random, effect):
    data = simulated(random, 0.5, errors, 0.2 * effect if test == "wu_hausman" else 0.8)
    data["y"] += 0.1 * (effect and test == "sargan") * (data["z1"] - data["z2"])
    return rk.IV(formula, data).fit(**options).diagnose().tests.at[test, "pvalue"] < 0.05


def designs():
    for label, formula, errors, options in (
        ("classical", FORMULA, "equal", {}),
        ("HC1", FORMULA, "unequal", {"cov_type": "HC1"}),
        ("100 clusters", FORMULA, "clustered", CLUSTERS),
        ("absorbed pairs", f"{FORMULA} | unit", "equal", {}),
        ("absorbed pairs, HC1", f"{FORMULA} | unit", "unequal", {"cov_type": "HC1"}),
    ):
        for method in ("2sls", "liml"):
            yield f"{method.upper()}, {label}", partial(slope, formula, method, errors, options)
        yield f"Anderson-Rubin, weak, {label}", partial(anderson_rubin, formula, errors, options)
        for test in ("wu_hausman", "sargan"):
            yield f"IV {test}, {label}", partial(specification, test, formula, errors, options)
