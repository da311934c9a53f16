"""The workloads of generalised linear models, their peers and targets. All data is simulated."""

import glum
import numpy as np
import statsmodels.formula.api as smf
from harness import Peer, Workload
from simulated import numeric, terms, with_gaps
from sklearn.linear_model import LogisticRegression

import regkit as rk

# The peers run at their own tolerances, which leave about this much in the smallest coefficient.
LOOSE = 1e-4


def events(seed, rows, columns, **options):
    data = numeric(seed, rows, columns, **options)
    index = (data["y"] - data["y"].mean()) / data["y"].std()
    return data.assign(y=(np.random.default_rng([seed, 1]).logistic(size=rows) < 2 * index) * 1)


def counts(seed, data):
    index = 0.6 * (data["y"] - data["y"].mean()) / data["y"].std()
    return data.assign(y=np.random.default_rng([seed, 1]).poisson(np.exp(index)))


def with_errors(result):
    return result.params + 0 * result.bse


def by_glum(family, formula, data):
    model = glum.GeneralizedLinearRegressor(
        family=family, alpha=0, formula=formula, drop_first=True, gradient_tol=1e-7
    ).fit(data.dropna())
    return [model.intercept_, *model.coef_]


def by_scikit_learn(data):
    data = data.dropna()
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-7)
    model.fit(data.drop(columns="y"), data["y"])
    return [*model.intercept_, *model.coef_[0]]


def logit(name, data, formula, targets):
    peers = [
        Peer("statsmodels", lambda d: with_errors(smf.logit(formula, d).fit(disp=0)), targets[0])
    ]
    if targets[1:]:
        peers.append(Peer("glum", lambda d: by_glum("binomial", formula, d), targets[1], LOOSE))
        peers.append(Peer("scikit-learn", by_scikit_learn, targets[1], LOOSE))
    return Workload(
        name,
        data,
        lambda d: with_errors(rk.Logit(formula, d).fit()),
        peers,
        0.5 if targets[1:] else None,
    )


def dummies(rows):
    formula = terms(8) + " + g + h"
    return Workload(
        "Poisson, dummies",
        lambda seed: counts(seed, numeric(seed, rows, 8, g=50, h=200)),
        lambda d: with_errors(rk.Poisson(formula, d).fit()),
        [
            Peer("glum", lambda d: by_glum("poisson", formula, d), 2, LOOSE),
            Peer("statsmodels", lambda d: with_errors(smf.poisson(formula, d).fit(disp=0)), 50),
        ],
    )


def absorbed(rows):
    def data(seed):
        random = np.random.default_rng([seed, 2])
        worker, firm = random.integers(0, rows // 20, rows), random.integers(0, 1000, rows)
        frame = numeric(seed, rows, 5).assign(worker=worker, firm=firm)
        return counts(seed, frame.assign(y=frame["y"] + 2 * np.sin(worker) + 2 * np.cos(firm)))

    formula, clusters = terms(5) + " | worker + firm", {"groups": "worker"}
    fixest = f"se(fepois({formula}, d, cluster = ~worker, ssc = ssc(K.adj = FALSE)))"
    return Workload(
        "Poisson, two absorbed effects, clustered",
        data,
        lambda d: rk.Poisson(formula, d).fit(cov_type="cluster", cov_kwds=clusters).bse,
        [Peer("fixest", fixest, 2, 3 * LOOSE, "fixest")],
    )


def everything(rows=1_000_000):
    yield logit("logit, small", lambda seed: events(seed, 500, 3, g=5), terms(3) + " + g", [5])
    yield logit("logit, tall", lambda seed: events(seed, rows, 20), terms(20), [8, 2])
    yield logit(
        "logit, tall, missing values",
        lambda seed: with_gaps(events(seed, rows, 20, correlation=0.9)),
        terms(20),
        [8, 2],
    )
    yield dummies(rows // 2)
    yield absorbed(rows)
