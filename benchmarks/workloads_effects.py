"""The workloads of effects and tables, their peers and their targets. All data is simulated.

Beside R, which is timed on one piece of code, a workload includes the fit. Beside statsmodels it is
the call alone, on a fit made beforehand.
"""

import numpy as np
import statsmodels.formula.api as smf
from harness import Peer, Workload
from simulated import numeric, terms
from statsmodels.iolib.summary2 import summary_col

import regkit as rk


def events(seed, rows, columns, **levels):
    data = numeric(seed, rows, columns, signals=3, **levels)
    noise = np.random.default_rng([seed, 1]).logistic(size=rows)
    return data.assign(y=((data["y"] - data["y"].mean()) / data["y"].std() > noise).astype(int))


def after(fit, call):
    """The call alone: the harness does not count a first run, in which the fit is made."""
    last = {}

    def run(data):
        if last.get("data") is not data:
            last.update(data=data, fit=fit(data))
        return call(last["fit"])

    return run


def prepared(make, runs):
    """Data on which each of the runs has made its fit."""

    def data(seed):
        found = make(seed)
        for run in runs:
            run(found)
        return found

    return data


def slopes(name, make, formula):
    ours = after(lambda d: rk.Logit(formula, d).fit(), lambda f: f.marginal_effects()["std_error"])
    theirs = after(
        lambda d: smf.logit(formula, d).fit(disp=0), lambda f: f.get_margeff().margeff_se
    )
    return Workload(name, prepared(make, [ours, theirs]), ours, [Peer("statsmodels", theirs, 2)])


def with_fit(name, make, formula, column, in_r=None):
    def ours(data):
        return rk.Logit(formula, data).fit().marginal_effects(column)["estimate"]

    model = f"glm({in_r or formula}, binomial, d)"
    code = f"avg_slopes({model}, variables = '{column}', newdata = d)$estimate"
    return Workload(
        name, make, ours, [Peer("marginaleffects", code, 2, 1e-4, "marginaleffects splines")]
    )


def tables(name, make):
    def rendered(table, fits):
        table.as_latex()
        return fits[-1].bse

    formulas = [terms(count) for count in (2, 5, 10)]
    ours = after(
        lambda d: [rk.OLS(f, d).fit() for f in formulas],
        lambda fits: rendered(rk.table(fits), fits),
    )
    theirs = after(
        lambda d: [smf.ols(f, d).fit() for f in formulas],
        lambda fits: rendered(summary_col(fits), fits),
    )
    return Workload(name, prepared(make, [ours, theirs]), ours, [Peer("statsmodels", theirs, 2)])


def everything(large=1_000_000):
    for rows in (500, large):
        size, levels = f"{rows:,} rows", 5 if rows == 500 else 20

        def wide(seed, rows=rows):
            return events(seed, rows, 20)

        # marginaleffects holds a copy of the rows for each level.
        def coded(seed, rows=rows, levels=levels):
            return events(seed, min(rows, 10_000), 3, g=levels)

        yield slopes(f"Effects, logit, 20 columns, {size}", wide, terms(20))
        # The knots are given, since with df= marginaleffects finds a slope of zero.
        yield with_fit(
            f"Fit and effect, spline, {size}",
            wide,
            "y ~ ns(x0, knots=[2, 3, 4], lower_bound=0, upper_bound=6) + x1 + x2",
            "x0",
            "y ~ ns(x0, knots=2:4, Boundary.knots=c(0, 6)) + x1 + x2",
        )
        yield with_fit(f"Fit and effects, {levels} levels", coded, terms(3) + " + g", "g")
        yield tables(f"Table of three models, {size}", lambda seed, n=rows: numeric(seed, n, 10))
