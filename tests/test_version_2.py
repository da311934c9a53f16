"""Files of format version 2 give what a fresh fit gives.

Never regenerate them: they stand for what users have saved. `python tests/test_version_2.py`
adds those of new entries. Their data, in data.csv, is simulated.
"""

from pathlib import Path

import pandas as pd
import pytest
from support import quietly

import regkit as rk

FOLDER = Path(__file__).with_name("version_2")
BY_UNIT = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
PANEL = {"time": "t", "panel": "unit"}
MODELS = {
    "ols": lambda d: rk.OLS("log(y) ~ poly(x, 2) + bs(z, df=4) + C(g, Sum)", d).fit(),
    "hc3": lambda d: rk.OLS("y ~ x + I(2 * x) + g", d, frequencies="n").fit(cov_type="HC3"),
    "cr2": lambda d: rk.WLS("y ~ x + g", d, weights="w").fit(**BY_UNIT | {"cov_type": "CR2"}),
    "hac": lambda d: rk.OLS("y ~ x + z", d).fit(cov_type="HAC"),
    "driscoll_kraay": lambda d: rk.OLS("y ~ x + z", d, **PANEL).fit(cov_type="DK"),
    "feasible": lambda d: rk.WLS("y ~ x + z", d, weights="feasible").fit(),
    "ar1": lambda d: rk.GLS("y ~ x", d, sigma=rk.AR1(time="t", group="unit")).fit(),
    "lags": lambda d: rk.OLS("y ~ lag(y) + diff(x)", d, **PANEL).fit(),
    "event_study": lambda d: rk.OLS("y ~ sunab(start, t) | unit + t", d).fit(**BY_UNIT),
    "absorbed": lambda d: rk.OLS("y ~ x | unit[z] + g", d).fit(),
    "lasso": lambda d: rk.Lasso("y ~ x * g + z", d, alpha=[0.3, 0.1, 0.01], cv="fold").fit(),
    "stepwise": lambda d: rk.stepwise("y ~ x + z + g + w", d),
    "subsets": lambda d: rk.best_subset("y ~ x + z + g + w", d),
    "ported": lambda d: rk.ols("y ~ x + C(g) + bs(z, df=4)", d).fit(),
    "logit": lambda d: rk.Logit("event ~ x + g", d).fit(),
    "separated": lambda d: rk.Logit("I((event == 1) | (g == 'c')) ~ x + g", d).fit(),
    "firth": lambda d: rk.Logit("event ~ x + g", d, firth=True).fit(),
    "probit": lambda d: rk.Probit("event ~ x + g", d).fit(**BY_UNIT),
    "gamma": lambda d: rk.GLM("y ~ x + g", d, family="gamma", link="log").fit(),
    "tweedie": lambda d: rk.GLM("count ~ x", d, family="tweedie", power=1.5).fit(),
    "poisson": lambda d: rk.Poisson("count ~ x | unit", d, exposure="w").fit(),
    "negative_binomial": lambda d: rk.NegativeBinomial("I(count * n) ~ x + g", d).fit(),
    "logistic_lasso": lambda d: rk.Lasso("event ~ x + g", d, family="binomial", alpha=0.01).fit(),
    "logistic_search": lambda d: rk.stepwise("event ~ x + z + w", d, family="binomial"),
    "ordered": lambda d: rk.OrderedLogit("grade ~ x + g", d).fit(),
    "multinomial": lambda d: rk.MNLogit("grade ~ x + g", d).fit(cov_type="HC1"),
    "iv": lambda d: rk.IV("y ~ x + [w ~ push + z]", d).fit(**BY_UNIT),
    "quantile": lambda d: rk.QuantReg("y ~ x + z", d).fit(q=0.31),
    "huber": lambda d: rk.RLM("y ~ x + g", d).fit(),
    "bisquare": lambda d: rk.RLM("y ~ x + g", d, loss="bisquare").fit(cov_type="nonrobust"),
    "jackknife": lambda d: rk.RLM("y ~ x + g", d, loss="bisquare").fit(),
    "hc1": lambda d: rk.OLS("y ~ x + z", d).fit(cov_type="HC1"),
    "mixed": lambda d: rk.MixedLM("y ~ x + g + (1 + z | unit) + (1 | t)", d).fit(),
}
# These files hold a variance function with coarser curves than a fresh fit's, and no doubt.
COARSE_VARIANCES = {"hc3", "cr2", "hac", "driscoll_kraay"}
QUESTIONS = {
    "tidy": lambda r, d: r.tidy(),
    "glance": lambda r, d: r.glance(),
    "predict": lambda r, d: r.predict(d),
    "intervals": lambda r, d: r.get_prediction(d).summary_frame(),
    "forecast": lambda r, d: r.forecast(d[d.t == 11].assign(t=12)),
    "events": lambda r, d: r.event_study(),
    "variances": lambda r, d: r.variance_components,
    "path": lambda r, d: r.path,
    "steps": lambda r, d: r.steps,
}


def data():
    return pd.read_csv(FOLDER / "data.csv")


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens_whole(name, monkeypatch):
    if name in COARSE_VARIANCES:
        monkeypatch.setattr("regkit.linalg.log_variance._BINS", 8)
        monkeypatch.setattr("regkit.linalg.log_variance._WAVES", 4)
        monkeypatch.setattr("regkit.estimators.linear_fit.LinearFit.variance_doubt", 0.0)
    rows, answered = data(), 0
    with quietly():
        loaded, fresh = rk.load(FOLDER / f"{name}.json"), MODELS[name](rows)
        assert type(loaded) is type(fresh) and loaded.formula in str(loaded.summary())
        for ask in QUESTIONS.values():
            try:
                expected = pd.DataFrame(ask(fresh, rows))
            except rk.RegkitError:
                continue
            found, answered = pd.DataFrame(ask(loaded, rows)), answered + 1
            pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-5, atol=1e-8)
    assert answered >= 3


if __name__ == "__main__":
    for name, model in MODELS.items():
        if not (FOLDER / f"{name}.json").exists():
            with quietly():
                model(data()).save(FOLDER / f"{name}.json")
