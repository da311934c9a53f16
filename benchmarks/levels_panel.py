"""Simulated designs for the level of event studies, forecasts and tests of autocorrelation."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import regkit as rk

ORDER = {"time": "year", "panel": "firm"}


def autoregressive(random, rho, firms, years):
    return lfilter([1], [1, -rho], random.normal(size=(firms, years + 50)))[:, 50:].ravel()


def panel(random, firms, years):
    firm, year = np.divmod(np.arange(firms * years), years)
    return pd.DataFrame({"firm": firm, "year": year, "x": random.normal(size=len(firm))})


def event_study(term, test, random, effect):
    data = panel(random, 200, 8)
    data["treated"] = data["firm"] % 2
    data["cohort"] = np.where(data["treated"], 4 + data["firm"] % 3, np.nan)
    moved = data["treated"] * (data["year"] - 3) * 0.15 * effect
    data["y"] = autoregressive(random, 0.6, 200, 8) + moved
    model = rk.OLS(f"y ~ {term} | firm + year", data)
    result = model.fit(cov_type="cluster", cov_kwds={"groups": "firm"})
    if test == "pre-periods":
        return result.pretrend_test().pvalue < 0.05
    return result.event_study("overall")["p_value"].iloc[0] < 0.05


def autocorrelation(test, formula, firms, random, effect):
    data = panel(random, firms, years := 400 // firms)
    errors = autoregressive(random, 0.3 * effect, firms, years).reshape(firms, years)
    y = errors + data["x"].to_numpy().reshape(firms, years) * ("x" in formula)
    data["y"] = (lfilter([1], [1, -0.5], y) if "lag" in formula else y).ravel()
    result = rk.OLS(formula, data[random.random(len(data)) > 0.05], **ORDER).fit()
    return getattr(result, test)(4)["pvalue"] < 0.05


def forecast(formula, sigma, rho, random, effect):
    data = panel(random, 1, 206)
    data["y"] = autoregressive(random, rho, 1, 206) + data["x"] * ("x" in formula)
    found = rk.GLS(formula, data[:200], sigma, **ORDER).fit().forecast(data[200:]).iloc[-1]
    return not found["obs_ci_lower"] < data["y"].iloc[-1] + 5 * effect < found["obs_ci_upper"]


def designs():
    for term in ("i(year, treated, ref=3)", "sunab(cohort, year)"):
        for test in ("pre-periods", "overall"):
            yield f"{term}, {test}", partial(event_study, term, test)
    for test in ("breusch_godfrey", "ljung_box"):
        for formula, firms in (("y ~ x", 1), ("y ~ x", 50), ("y ~ lag(y)", 1)):
            yield (
                f"{test}, {formula}, {firms} series",
                partial(autocorrelation, test, formula, firms),
            )
    yield "forecast 6 ahead, lagged response", partial(forecast, "y ~ lag(y)", None, 0.8)
    yield "forecast 6 ahead, random walk", partial(forecast, "diff(y) ~ 1", None, 1.0)
    yield "forecast 6 ahead, AR(1) errors", partial(forecast, "y ~ x", rk.AR1(), 0.8)
