"""A study for each model: the fit and the calls that follow it, as regkit and its peers spell them.

Calls are Python or R code, in which `d` is the data, `new` its complete rows, `one` the first of
those, `m` the fit and `s` the fit of a nested model. All data is simulated.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


def simulated(seed, rows, columns=4, levels=5, groups=None, correlation=0.4, missing=0.02,
              skew=0.0, tails=30):  # fmt: skip
    """Numbers x0, x1, ..., a text factor g, groups with a `skew` in size, and five responses."""
    random, groups = np.random.default_rng([seed, 7]), groups or max(rows // 100, 15)
    x = random.standard_t(tails, (columns, rows))
    for j in range(1, columns):
        x[j] = correlation * x[j - 1] + (1 - correlation**2) ** 0.5 * x[j]
    shares = np.arange(1.0, groups + 1) ** -skew
    group, level = random.choice(groups, rows, p=shares / shares.sum()), np.arange(rows) % levels
    index = np.tanh(x[0] / 2) - x[-1].clip(-5, 5) / 3 + np.sin(level) / 3 + np.cos(group) / 2
    error, z = random.standard_t(tails, rows), random.normal(size=(2, rows))
    latent = index + random.logistic(size=rows)
    return pd.DataFrame(
        {
            **{f"x{j}": x[j] + 5 for j in range(columns)},
            "x1": np.where(random.random(rows) < missing, np.nan, x[1] + 5),
            "g": np.array([f"level {n:04d}" for n in range(levels)], dtype=object)[level],
            "group": group,
            "year": random.integers(2000, 2012, rows),
            "z0": z[0],
            "z1": z[1],
            "e": z.sum(axis=0) + error / 2 + random.normal(size=rows),
            "y": index + error,
            "event": (latent > 0).astype(int),
            "count": random.poisson(np.exp(index) * random.gamma(3, 1 / 3, rows)),
            "amount": np.exp(index) * random.gamma(3, 1 / 3, rows),
            "grade": np.digitize(latent, [-1, 0.5]),
        }
    )


@dataclass
class Study:
    """`fit` is regkit's, and each peer's calls start with its own. {x} stands for the terms."""

    fit: str
    peers: dict[str, dict[str, str]] = field(default_factory=dict)
    lacks: str = ""  # the calls that regkit's result does not have


CALLS = {
    "summary": "str(m.summary())",
    "intervals": "m.conf_int()",
    "residuals": "m.resid",
    "predict one": "m.predict(one)",
    "predict": "m.predict(new)",
    "prediction intervals": "m.get_prediction(new).summary_frame()",
    "t_test": "m.t_test('x0 = x1').pvalue",
    "f_test": "m.f_test('x0 = 0, x1 = 0').pvalue",
    "compare": "rk.compare(s, m)",
    "anova": "m.anova()",
    "drop1": "m.drop1()",
    "vif": "m.vif()",
    "influence": "m.get_influence().cooks_distance",
    "diagnose": "m.diagnose()",
    "clustered": "m.get_robustcov_results('cluster', groups='group').bse",
    "HC3": "m.get_robustcov_results('HC3').bse",
    "marginal effects": "m.marginal_effects()",
    "adjusted means": "m.adjusted_means('g')",
    "augment": "m.augment()",
    "score": "m.score(new)",
    "cross_validate": "rk.cross_validate(m, cv=5)",
    "table": "str(rk.table([s, m]))",
    "plot": "drawn(m.plot())",
    "plot_effect": "drawn(m.plot_effect('x0'))",
    "save": "m.save(path)",
    "load": "rk.load(path)",
}

_STATSMODELS = {
    **{name: CALLS[name] for name in ("summary", "intervals", "predict one", "predict")},
    **{name: CALLS[name] for name in ("t_test", "f_test", "save")},
    "load": "type(m).load(path)",
}
_MODEL = {**_STATSMODELS, "table": "str(summary_col([s, m]))"}
_LIKELIHOOD = {
    **_MODEL,
    "prediction intervals": CALLS["prediction intervals"],
    "influence": CALLS["influence"],
}
_MARGINS = {"marginal effects": "m.get_margeff(dummy=True).summary_frame()"}
_R = {
    "summary": "capture.output(summary(m))",
    "predict one": "predict(m, one)",
    "predict": "predict(m, new)",
}
_R_MODEL = {**_R, "adjusted means": "summary(emmeans(m, 'g'))"}
_R_TESTS = {**_R_MODEL, "compare": "anova(s, m)", "anova": "Anova(m)"}
_R_LINEAR = {
    **_R_TESTS,
    "prediction intervals": "predict(m, new, se.fit = TRUE)",
    "drop1": "drop1(m)",
    "vif": "vif(m)",
    "influence": "cooks.distance(m)",
    "clustered": "vcovCL(m, new$group)",
    "HC3": "vcovHC(m)",
}
_CLASSES = "residuals, influence, plot, HC3"
_PENALISED = (
    "intervals, prediction intervals, t_test, f_test, compare, anova, drop1, vif, influence, "
    "diagnose, clustered, HC3"
)
_SCIKIT = {"predict one": "m.predict(coded(one))", "predict": "m.predict(coded(new))"}

STUDIES = {
    "OLS": Study(
        "rk.OLS('y ~ {x}', d).fit()",
        {
            "statsmodels": {
                "fit": "smf.ols('y ~ {x}', d).fit()",
                **_LIKELIHOOD,
                "compare": "anova_lm(s, m)",
                "anova": "anova_lm(m, typ=2)",
                "diagnose": "checks(m)",
                "clustered": "m.get_robustcov_results('cluster', groups=new['group']).bse",
                "HC3": CALLS["HC3"],
            },
            "R": {"fit": "lm(y ~ {x}, d)", **_R_LINEAR},
        },
    ),
    "absorbed": Study(
        "rk.OLS('y ~ {x} | group + year', d).fit()",
        {
            "R": {
                "fit": "feols(y ~ {x} | group + year, d, 'iid')",
                **_R,
                "clustered": "se(m, cluster = ~group)",
                "table": "capture.output(etable(s, m))",
            }
        },
        "adjusted means",
    ),
    "Logit": Study(
        "rk.Logit('event ~ {x}', d).fit()",
        {
            "statsmodels": {
                "fit": "smf.logit('event ~ {x}', d).fit(disp=0)",
                **_LIKELIHOOD,
                **_MARGINS,
            },
            "R": {"fit": "glm(event ~ {x}, binomial, d)", **_R_LINEAR},
        },
    ),
    "Poisson": Study(
        "rk.Poisson('count ~ {x}', d).fit()",
        {
            "statsmodels": {
                "fit": "smf.poisson('count ~ {x}', d).fit(disp=0)",
                **_LIKELIHOOD,
                **_MARGINS,
            },
            "R": {"fit": "glm(count ~ {x}, poisson, d)", **_R_LINEAR},
        },
    ),
    "gamma": Study(
        "rk.GLM('amount ~ {x}', d, family='gamma', link='log').fit()",
        {
            "statsmodels": {
                "fit": "smf.glm('amount ~ {x}', d, family=Gamma(links.Log())).fit()",
                **_LIKELIHOOD,
            },
            "R": {"fit": "glm(amount ~ {x}, Gamma('log'), d)", **_R_LINEAR},
        },
    ),
    "NegativeBinomial": Study(
        "rk.NegativeBinomial('count ~ {x}', d).fit()",
        {
            "statsmodels": {
                "fit": "smf.negativebinomial('count ~ {x}', d).fit(disp=0, maxiter=500)",
                **_MODEL,
            },
            "R": {"fit": "glm.nb(count ~ {x}, d)", **_R_LINEAR},
        },
    ),
    "OrderedLogit": Study(
        "rk.OrderedLogit('grade ~ {x}', d).fit()",
        {"R": {"fit": "polr(factor(grade) ~ {x}, d, Hess = TRUE)", **_R, "compare": "anova(s, m)"}},
        _CLASSES,
    ),
    "MNLogit": Study(
        "rk.MNLogit('grade ~ {x}', d).fit()",
        {
            "statsmodels": {
                "fit": "smf.mnlogit('grade ~ {x}', d).fit(disp=0)",
                **{k: code for k, code in _STATSMODELS.items() if not k.endswith("_test")},
                "marginal effects": "m.get_margeff().margeff_se",
            },
            "R": {"fit": "multinom(grade ~ {x}, d, trace = FALSE, Hess = TRUE)", **_R},
        },
        f"{_CLASSES}, diagnose, t_test, f_test",
    ),
    "IV": Study(
        "rk.IV('y ~ {x} + [e ~ z0 + z1]', d).fit()",
        {
            "R": {
                "fit": "feols(y ~ {x} | e ~ z0 + z1, d, 'iid')",
                **_R,
                "clustered": "se(m, cluster = ~group)",
                "table": "capture.output(etable(s, m))",
            }
        },
        "drop1, influence, plot",
    ),
    "QuantReg": Study(
        "rk.QuantReg('y ~ {x}', d).fit(q=0.3)",
        {
            "statsmodels": {"fit": "smf.quantreg('y ~ {x}', d).fit(0.3)", **_MODEL},
            # Its errors are left to the summary, and regkit's come with the fit.
            "R": {
                "fit": "local({{ m <- rq(y ~ {x}, 0.3, d, method = if (nrow(d) > 5000) 'pfn' "
                "else 'br'); summary(m, se = 'nid'); m }})",
                "predict one": _R["predict one"],
                "predict": _R["predict"],
            },
        },
        "drop1, influence, diagnose, HC3",
    ),
    "RLM": Study(
        "rk.RLM('y ~ {x}', d).fit()",
        {
            "statsmodels": {"fit": "smf.rlm('y ~ {x}', d).fit()", **_MODEL},
            "R": {"fit": "rlm(y ~ {x}, d)", **_R_MODEL},
        },
        "drop1, influence, diagnose, HC3",
    ),
    "MixedLM": Study(
        "rk.MixedLM('y ~ {x} + (1 | group)', d).fit()",
        {"R": {"fit": "lmer(y ~ {x} + (1 | group), d)", **_R_TESTS, "anova": "anova(m)"}},
        "drop1, influence, clustered, HC3",
    ),
    "Lasso": Study(
        "rk.Lasso('y ~ {x}', d).fit()",
        {"scikit-learn": {"fit": "LassoCV(cv=10).fit(coded(new, {x!r}), new['y'])", **_SCIKIT}},
        _PENALISED,
    ),
    "Ridge": Study(
        "rk.Ridge('y ~ {x}', d).fit()",
        {
            "scikit-learn": {
                "fit": "RidgeCV(np.geomspace(1e6, 1e-3, 100)).fit(coded(new, {x!r}), new['y'])",
                **_SCIKIT,
            }
        },
        _PENALISED,
    ),
}


def own_calls(study):
    lacks = study.lacks.split(", ")
    return {"fit": study.fit, **{name: CALLS[name] for name in CALLS if name not in lacks}}


def terms(data):
    """Of the full model and of the nested one."""
    numbers = " + ".join(name for name in data if name.startswith("x"))
    return f"{numbers} + g", numbers
