"""The workloads of mixed models, their peers and their targets. All data is simulated."""

import numpy as np
import statsmodels.formula.api as smf
from harness import Peer, Workload
from simulated import numeric, terms, with_gaps

import regkit as rk


def sloped(seed, rows, groups):
    """Text labels, with an intercept and a slope on x0 for each."""
    data, random = numeric(seed, rows, 3, g=groups), np.random.default_rng([seed, 1])
    codes = data["g"].str[6:].astype(int)
    return data.assign(y=data["y"] + 0.5 * random.normal(size=groups)[codes] * (data["x0"] - 2))


def against_lme4(name, data, formula, target):
    code = f"sqrt(diag(vcov(lmer({formula}, d))))"
    # lme4's own optimiser stops at about four digits.
    peer = Peer("lme4", code, target, tolerance=1e-3, libraries="lme4")
    return Workload(name, data, lambda d: rk.MixedLM(formula, d).fit().bse, [peer])


def small():
    def summary(module, data):
        result = module.mixedlm(terms(3), data, groups="g", re_formula="~x0").fit()
        str(result.summary())
        return result.fe_params

    peer = Peer("statsmodels", lambda d: summary(smf, d), 5, tolerance=1e-2)
    name = "mixed: small fit and summary"
    return Workload(name, lambda seed: sloped(seed, 500, 25), lambda d: summary(rk, d), [peer])


def everything(scale=1.0):
    rows, many, few = (round(n * scale) for n in (100_000, 3000, 1000))
    slope, groups = f"{terms(3)} + (1 + x0 | g)", round(5000 * scale)
    yield against_lme4("mixed: slope", lambda seed: sloped(seed, 2 * rows, groups), slope, 50)
    yield against_lme4(
        "mixed: slope, missing values", lambda s: with_gaps(sloped(s, 2 * rows, groups)), slope, 50
    )
    yield against_lme4(
        "mixed: crossed",
        lambda seed: numeric(seed, rows, 3, g=many, h=few),
        f"{terms(3)} + (1 | g) + (1 | h)",
        4,
    )
    yield against_lme4(
        "mixed: nested",
        lambda seed: numeric(seed, 2 * rows, 3, g=groups, h=4).pipe(
            lambda d: d.assign(y=d["y"] + np.sin(d.groupby(["g", "h"]).ngroup() ** 2))
        ),
        f"{terms(3)} + (1 | g/h)",
        None,
    )
    yield small()
