"""Simulated designs for the level of a mixed model's tests and intervals."""

from functools import partial

import numpy as np
import pandas as pd

import regkit as rk


def simulated(random, groups, slope=0.0, intercept=1.0, crossed=0.0, inner=0.0):
    """Groups of 3 to 15 rows. `arm` and `treated` are the groups' own; x varies within them."""
    g = np.repeat(np.arange(groups), 3 + 5 * np.arange(groups) % 13)
    item, part, x = (
        random.integers(0, 12, len(g)),
        np.arange(len(g)) % 2,
        random.normal(size=len(g)),
    )
    u = random.normal(size=(5, max(2 * groups, 12)))
    y = (
        intercept * u[0, g]
        + slope * u[1, g] * x
        + crossed * u[2, item]
        + inner * u[3, 2 * g + part]
    )
    columns = {"x": x, "g": g, "item": item, "part": part, "treated": g % 2, "arm": g % 3}
    return pd.DataFrame({"y": y + random.normal(size=len(g)), "kind": item % 2, **columns})


def coefficient(formula, name, options, random, effect):
    data = simulated(random, **options)
    data["y"] += effect * data[name]
    return rk.MixedLM(formula, data).fit().pvalues[name] < 0.05


def term(random, effect):
    data = simulated(random, 12)
    data["y"] += effect * data["arm"]
    return rk.MixedLM("y ~ x + C(arm) + (1 | g)", data).fit().anova().loc["C(arm)", "PR(>F)"] < 0.05


def variance(random, effect):
    data = simulated(random, 30, intercept=0.4 * effect)
    fits = rk.OLS("y ~ x", data).fit(), rk.MixedLM("y ~ x + (1 | g)", data).fit()
    return rk.compare(*fits).pvalue < 0.05


def random_slope(random, effect):
    data = simulated(random, 30, slope=0.4 * effect)
    fits = [rk.MixedLM(f"y ~ x + ({effects} | g)", data).fit() for effects in ("1", "x")]
    return rk.compare(*fits).pvalue < 0.05


def interval(random, effect):
    result = rk.MixedLM("y ~ x + (1 | g)", simulated(random, 12, intercept=1 + effect)).fit()
    low, high = result.variance_intervals().iloc[0, 1:]
    return not low <= 1 <= high


def prediction(known, random, effect):
    data = simulated(random, 9, slope=0.5)
    new, rest = data[:1], data[1:] if known else data[data["g"] > 0]
    low, high = rk.MixedLM("y ~ x + (x | g)", rest).fit().get_prediction(new).conf_int(obs=True)[0]
    return not low <= new["y"].iloc[0] + 4 * effect <= high


def designs():
    for label, formula, name, options in [
        ("8 groups, treated whole", "y ~ x + treated + (1 | g)", "treated", {"groups": 8}),
        ("12 groups, random slope", "y ~ x + (x | g)", "x", {"groups": 12, "slope": 0.5}),
        ("nested", "y ~ treated + (1 | g/part)", "treated", {"groups": 12, "inner": 0.7}),
        ("crossed", "y ~ kind + (1 | g) + (1 | item)", "kind", {"groups": 20, "crossed": 0.7}),
    ]:
        yield f"MixedLM t, {label}", partial(coefficient, formula, name, options)
    yield "MixedLM F, 12 groups in 3 arms", term
    yield "MixedLM against OLS", variance
    yield "MixedLM, test of a random slope", random_slope
    yield "MixedLM, interval of a variance", interval
    yield "MixedLM, new row of a known group", partial(prediction, True)
    yield "MixedLM, new row of a new group", partial(prediction, False)
