"""Designs for the level of the tests of QuantReg and RLM. All data is simulated."""

from functools import partial

import numpy as np
import pandas as pd

import regkit as rk


def _data(random, effect, rows, errors):
    x, z, e = random.normal(size=(3, rows))
    firm = np.arange(rows) % 50
    if errors == "heavy tails":
        e = random.standard_t(3, rows)
    elif errors == "unequal spread":  # in z, so that x has no effect on any quantile
        z = random.uniform(0, 3, rows)
        e *= 0.5 + z
    elif errors == "clusters":
        x, e = np.array([x, e]) + random.normal(size=(2, 50))[:, firm]
    y = 1 + z + e + effect * 4 * x / rows**0.5
    bad = np.arange(rows) < rows // 10
    if errors.startswith("bad leverage"):
        x, y = x + 10 * bad, y + 30 * bad
    if errors == "bad leverage near the plane":  # some fall on it, above as often as below
        y, z = y + 8 * z, z * np.where(bad, -3, 1)
    if errors == "leverage just above the plane":  # a bias, which no standard error mends
        x, y = x + 10 * bad, y + 8 * bad
    return pd.DataFrame({"y": y, "x": x, "z": z, "firm": firm})


def _trial(model, options, rows, errors, random, effect):
    if errors == "clusters":
        options = {**options, "cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    return (
        model("y ~ x + z", _data(random, effect, rows, errors)).fit(**options).pvalues["x"] < 0.05
    )


def designs():
    usual = ("normal", "heavy tails", "unequal spread", "clusters")
    leverage = ("bad leverage", "bad leverage near the plane", "leverage just above the plane")
    models = {
        "QuantReg, q = 0.5": (rk.QuantReg, {"q": 0.5}, usual),
        "QuantReg, q = 0.9": (rk.QuantReg, {"q": 0.9}, usual),
        "RLM, Huber": (rk.RLM, {}, usual),
        "RLM, bisquare": (partial(rk.RLM, loss="bisquare"), {}, ("normal", *leverage)),
    }
    for name, (model, options, kinds) in models.items():
        for errors in kinds:
            for rows in (100, 1000):
                yield (
                    f"{name}, {errors}, {rows} rows",
                    partial(_trial, model, options, rows, errors),
                )
