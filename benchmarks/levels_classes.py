"""Simulated designs for the level of tests in ordinal and multinomial models, and of diagnose."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import regkit as rk

CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}


def simulated(random, model, rows, slope=0.0, clustered=False):
    """`slope` is that of z, for the top class or in the latent index."""
    g = np.arange(rows) // 10
    x, z, shared = random.normal(size=(3, rows))
    if clustered:
        z, x = z[g], x + shared[g]
    if model is rk.MNLogit:
        utility = np.outer(x, [0, 0.5, -0.5]) + np.outer(z, [0, 0, slope])
        y = (utility + random.gumbel(size=(rows, 3))).argmax(axis=1)
    else:
        noise = random.logistic(size=rows) if model is rk.OrderedLogit else random.normal(size=rows)
        y = np.digitize(0.5 * x + slope * z + noise, [-1, 0, 1.2])
    return pd.DataFrame({"y": y, "x": x - shared[g] * clustered, "z": z, "g": g})


def term(model, rows, options, random, effect):
    data = simulated(random, model, rows, 0.3 * effect, clustered=bool(options))
    return model("y ~ x + z", data).fit(**options).anova().loc["z", "PR(>chi2)"] < 0.05


def probability(random, effect):
    result = rk.OrderedLogit("y ~ x + z", simulated(random, rk.OrderedLogit, 200)).fit()
    low, high = result.get_prediction({"x": [2.0 + effect], "z": [0.0]}).conf_int()[0, 0]
    return not low < special.expit(-2) < high


def parallel(model, rows, random, effect):
    data = simulated(random, model, rows)
    data["y"] += effect * ((data["y"] == 2) & (data["z"] > 1))
    return model("y ~ x + z", data).fit().diagnose().tests.loc["parallel_slopes", "pvalue"] < 0.05


def check(test, family, rows, random, effect):
    x, z, noise = random.normal(size=(3, rows))
    fault = 0.4 * noise if test in ("overdispersion", "zeros") else 0.2 * x**2
    index = 0.3 + 0.6 * x - 0.3 * z + effect * fault
    y = random.poisson(np.exp(index)) if family == "poisson" else random.logistic(index) > 0
    result = rk.GLM("y ~ x + z", {"y": y, "x": x, "z": z}, family=family).fit()
    return result.diagnose().tests.loc[test, "pvalue"] < 0.05


def designs():
    for model in (rk.OrderedLogit, rk.OrderedProbit, rk.MNLogit):
        yield f"{model.__name__}, a term, 150 rows", partial(term, model, 150, {})
        yield f"{model.__name__}, a term, 100 clusters", partial(term, model, 1000, CLUSTERS)
    yield "OrderedLogit, a probability, 200 rows", probability
    for model in (rk.OrderedLogit, rk.OrderedProbit):
        yield f"{model.__name__}, parallel slopes, 200 rows", partial(parallel, model, 200)
    for test in ("overdispersion", "zeros", "link"):
        yield f"Poisson, diagnose: {test}, 300 rows", partial(check, test, "poisson", 300)
    for test in ("link", "calibration"):
        yield f"Logit, diagnose: {test}, 300 rows", partial(check, test, "binomial", 300)
