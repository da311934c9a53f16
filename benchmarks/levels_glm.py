"""Simulated designs for the level of the tests of generalised linear models."""

from functools import partial

import numpy as np
import pandas as pd

import regkit as rk

CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
DRAWS = {
    "binary": lambda random, index: random.logistic(size=len(index)) < index,
    "normal": lambda random, index: random.normal(size=len(index)) < index,
    "rare": lambda random, index: random.logistic(size=len(index)) < index - 3,
    "counts": lambda random, index: random.poisson(np.exp(index)),
    "spread": lambda random, index: random.poisson(random.gamma(2, np.exp(index))),
    "amounts": lambda random, index: random.gamma(3, np.exp(index)),
}


def simulated(random, draw, effect, shared=0.0, rows=400):
    """x has the effect; `shared` is the spread of what it and the index have by group."""
    g = np.arange(rows) // 5
    x, z = random.normal(size=(2, rows))
    by_group = shared * random.normal(size=(2, rows // 5))[:, g]
    x = x + 0.5 * z + 2 * by_group[0]
    y = DRAWS[draw](random, 0.2 * effect * x + 0.5 * z + by_group[1])
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": np.arange(rows) % 4})


def slope(model, formula, draw, shared, options, random, effect):
    return (
        model(formula, simulated(random, draw, effect, shared)).fit(**options).pvalues["x"] < 0.05
    )


def ratio(model, draw, random, effect):
    result = model("y ~ z + x:C(h)", simulated(random, draw, effect)).fit()
    return result.anova().iloc[-1, -1] < 0.05


def average_effect(random, effect):
    result = rk.Logit("y ~ x * z", simulated(random, "binary", effect)).fit()
    return result.marginal_effects("x")["p_value"].item() < 0.05


def after_search(family, draw, true, random, effect):
    """The chosen columns that are noise; or else the interval of the one that is not."""
    if effect:
        return None
    x = random.normal(size=(300, 6)) + 0.6 * random.normal(size=(300, 1))
    data = pd.DataFrame(x, columns=list("abcdef")).assign(
        y=DRAWS[draw](random, 0.7 * x[:, 0] - 0.5)
    )
    result = rk.stepwise("y ~ .", data, family=family)
    if true:
        low, high = result.conf_int().loc["a"]
        return not low < 0.7 < high
    return result.pvalues.drop(["Intercept", "a"]).to_numpy() < 0.05


def designs():
    plain, absorbed = "y ~ x + z", "y ~ x + z | g"
    for label, *design in (
        ("logit", rk.Logit, plain, "binary", 0, {}),
        ("probit", rk.Probit, plain, "normal", 0, {}),
        ("Firth, rare events", partial(rk.Logit, firth=True), plain, "rare", 0, {}),
        ("logit, 80 clusters", rk.Logit, plain, "binary", 0.7, CLUSTERS),
        ("Poisson", rk.Poisson, plain, "counts", 0, {}),
        ("Poisson, overdispersed, HC1", rk.Poisson, plain, "spread", 0, {"cov_type": "HC1"}),
        ("Poisson, amounts", rk.Poisson, plain, "amounts", 0, {}),
        ("Poisson, absorbed", rk.Poisson, absorbed, "counts", 0.7, {}),
        ("Poisson, absorbed and clustered", rk.Poisson, absorbed, "spread", 0.7, CLUSTERS),
        ("negative binomial", rk.NegativeBinomial, plain, "spread", 0, {}),
        ("gamma", partial(rk.GLM, family="gamma", link="log"), plain, "amounts", 0, {}),
    ):
        yield f"{label}: slope", partial(slope, *design)
    yield "logit: likelihood ratio", partial(ratio, rk.Logit, "binary")
    yield "negative binomial: likelihood ratio", partial(ratio, rk.NegativeBinomial, "spread")
    yield "logit: marginal effect", average_effect
    for family, draw in (("binomial", "binary"), ("poisson", "counts")):
        yield f"{family}, after stepwise: noise", partial(after_search, family, draw, False)
        yield f"{family}, after stepwise: interval", partial(after_search, family, draw, True)
