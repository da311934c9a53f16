"""The workloads of least squares, their peers and their targets. All data is simulated."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.formula.api as smf
from harness import Peer, Workload
from scipy import signal
from simulated import numeric, terms, with_gaps
from sklearn import linear_model, model_selection

import regkit as rk


def least_squares(name, data, formula, targets, memory=None, cov_type="nonrobust"):
    clustered = cov_type == "cluster"

    def fit(module, d):
        return (
            module.ols(formula, d)
            .fit(cov_type=cov_type, cov_kwds={"groups": d["firm"]} if clustered else None)
            .bse
        )

    vcov = {"nonrobust": '"iid"', "HC3": '"HC3"', "cluster": "~firm"}[cov_type]
    peers = [Peer("statsmodels", lambda d: fit(smf, d), targets[0])]
    if targets[1:]:
        peers.append(
            Peer(
                "fixest", f"se(feols({formula}, d, vcov = {vcov}))", targets[1], libraries="fixest"
            )
        )
    return Workload(name, data, lambda d: fit(rk, d), peers, memory)


def small():
    formula = terms(3) + " + C(g)"

    def summary(module, data):
        result = module.ols(formula, data).fit()
        str(result.summary())
        return result.bse

    def data(seed):
        return numeric(seed, 500, 3, g=5)

    yield least_squares("small: refit", data, formula, [10])
    yield Workload(
        "small: fit and summary",
        data,
        lambda d: summary(rk, d),
        [Peer("statsmodels", lambda d: summary(smf, d), 4)],
    )


def large():
    yield least_squares("tall", lambda seed: numeric(seed, 2_000_000, 20), terms(20), [30, 8], 0.5)
    yield least_squares(
        "tall, missing values",
        lambda seed: with_gaps(numeric(seed, 2_000_000, 20, correlation=0.9)),
        terms(20),
        [30, 8],
        0.5,
    )
    yield least_squares(
        "dummies",
        lambda seed: numeric(seed, 500_000, 8, g=50, h=200),
        terms(8) + " + g + h",
        [200, 20],
        0.5,
    )
    wide = least_squares("wide", lambda seed: numeric(seed, 50_000, 400), terms(400), [8])
    yield wide

    def slopes(d):
        return linear_model.LinearRegression().fit(d.drop(columns="y"), d["y"]).coef_

    def ours(d):
        result = rk.OLS(terms(400), d).fit()
        return result.params.iloc[1:] + 0 * result.bse.iloc[1:]

    yield Workload("wide, coefficients", wide.data, ours, [Peer("scikit-learn", slopes, 2)])


def ill_conditioned():
    def data(seed, columns):
        frame, random = numeric(seed, 1_000_000, columns, g=4), np.random.default_rng([seed, 1])
        near = frame["x0"] + 1e-4 * random.normal(size=len(frame))
        return frame.assign(near=near, t=random.integers(1990, 2021, len(frame)))

    for name, columns, more in (("tall", 20, "near"), ("years and text", 5, "t + I(t**2) + g")):
        shaped, formula = partial(data, columns=columns), f"{terms(columns)} + {more}"
        yield least_squares(f"ill-conditioned: {name}", shaped, formula, [15])


def many_levels():
    """The peer here is the fit itself."""
    formula, fits = terms(2) + " + firm", {}

    def data(seed):
        frame = numeric(seed, 1_000_000, 2, firm=5_000)
        fits[id(frame)] = rk.OLS(formula, frame).fit()
        return frame

    def errors(d):
        return fits[id(d)].get_robustcov_results("HC3").bse.size

    def saved(d):
        with tempfile.TemporaryDirectory() as folder:
            fits[id(d)].save(Path(folder, "model.json"))
        return fits[id(d)].params.size

    own = Peer("its fit", lambda d: rk.OLS(formula, d).fit().bse.size, 1)
    yield Workload("5,000 levels: HC3", data, errors, [own])
    fits.clear()
    yield Workload("5,000 levels: save", data, saved, [own])


def robust():
    def data(seed):
        return numeric(seed, 1_000_000, 10).assign(
            firm=np.random.default_rng([seed, 1]).integers(0, 1000, 1_000_000)
        )

    for cov_type in ("HC3", "cluster"):
        yield least_squares(f"robust: {cov_type}", data, terms(10), [8, 2], cov_type=cov_type)


def absorbed():
    def data(seed, rows, workers, firms, chained):
        random = np.random.default_rng([seed, 1])
        worker, firm = random.integers(0, workers, rows), random.integers(0, firms, rows)
        if chained:  # workers move only between neighbouring firms
            firm = worker * firms // workers + random.integers(0, 3, rows)
        frame = numeric(seed, rows, 5).assign(worker=worker, firm=firm)
        return frame.assign(y=frame["y"] + np.sin(worker) + np.cos(firm))

    formula = terms(5) + " | worker + firm"

    def ours(d):
        return rk.OLS(formula, d).fit(cov_type="cluster", cov_kwds={"groups": "worker"}).bse

    def fixest(options=""):
        return Peer(
            "fixest", f"se(feols({formula}, d, cluster = ~worker{options}))", 2.5, 1e-5, "fixest"
        )

    python = Peer("pyfixest", lambda d: pyfixest.feols(formula, d, vcov={"CRV1": "worker"}).se(), 3)
    yield Workload(
        "absorbed",
        lambda seed: data(seed, 1_000_000, 50_000, 1_000, False),
        ours,
        [fixest(), python],
        1.0,
    )
    # Here fixest needs a tighter tolerance to reach five digits, and pyfixest does not converge.
    peers = [fixest(", fixef.tol = 1e-8")]
    yield Workload(
        "absorbed, weakly linked", lambda seed: data(seed, 200_000, 10_000, 200, True), ours, peers
    )


def lasso(name, rows, columns, signals, target):
    """Every library gets the same folds and penalties, on unstandardised columns."""

    def data(seed):
        return numeric(seed, rows, columns, signals).assign(fold=np.arange(rows) % 10 + 1)

    ratio = 1e-4 if rows > columns else 1e-2

    def scikit(d):
        folds = model_selection.PredefinedSplit(d["fold"])
        model = linear_model.LassoCV(eps=ratio, cv=folds, max_iter=10_000)
        return model.fit(d.drop(columns=["y", "fold"]), d["y"]).mse_path_.mean(axis=1).min()

    glmnet = f"""x <- as.matrix(d[2:{columns + 1}])
        top <- max(abs(crossprod(x, d$y - mean(d$y)))) / {rows}
        grid <- top * {ratio}^(0:99 / 99)
        min(cv.glmnet(x, d$y, foldid = d$fold, standardize = FALSE, lambda = grid)$cvm)"""
    return Workload(
        f"lasso: {name}",
        data,
        lambda d: rk.Lasso("y ~ .", d, cv="fold", standardize=False).fit().cv["mean_error"].min(),
        # The peers stop at their default tolerances, so they agree only to a few digits.
        [
            Peer("glmnet", glmnet, target, 1e-2, "glmnet"),
            Peer("scikit-learn", scikit, target, 1e-2),
        ],
    )


def elastic_net():
    def data(seed):
        return numeric(seed, 2_000, 500, 50).assign(fold=np.arange(2_000) % 10)

    def ours(d):
        return rk.ElasticNet("y ~ .", d, cv="fold", standardize=False).fit().cv["mean_error"].min()

    def scikit(d):
        model = linear_model.ElasticNetCV(eps=1e-4, cv=model_selection.PredefinedSplit(d["fold"]))
        return model.fit(d.drop(columns=["y", "fold"]), d["y"]).mse_path_.mean(axis=1).min()

    return Workload("elastic net: square", data, ours, [Peer("scikit-learn", scikit, 3, 1e-2)])


def penalised():
    yield lasso("tall", 100_000, 100, 20, 10)
    yield lasso("square", 2_000, 500, 50, 3)
    yield lasso("wide", 200, 5_000, 20, 3)
    yield elastic_net()
    alphas = np.geomspace(1e7, 1e-2, 100)

    def scikit(d):
        return -linear_model.RidgeCV(alphas).fit(d.drop(columns="y"), d["y"]).best_score_

    for name, cv, tolerance in (("10 folds", 10, 1e-3), ("leave-one-out", "loo", 1e-7)):
        yield Workload(
            f"ridge: {name}",
            lambda seed: numeric(seed, 100_000, 100, 20),
            lambda d, cv=cv: (
                rk.Ridge("y ~ .", d, alpha=alphas, cv=cv, standardize=False)
                .fit()
                .cv["mean_error"]
                .min()
            ),
            [
                Peer("scikit-learn", scikit, 10 if cv == 10 else None, tolerance)
            ],  # it leaves one out
        )


def selection():
    yield Workload(
        "stepwise",
        lambda seed: numeric(seed, 20_000, 40, 10),
        lambda d: rk.stepwise("y ~ .", d).ssr,
        [Peer("R step", 'deviance(step(lm(y ~ ., d), direction = "both", trace = 0))', 200)],
    )
    leaps = Peer("leaps", "summary(regsubsets(y ~ ., d, nvmax = 40))$rss", 2, libraries="leaps")
    for name, signals in (("sparse", 6), ("dense", 40)):
        yield Workload(
            f"best subset: {name}",
            lambda seed, signals=signals: numeric(seed, 2_000, 40, signals),
            lambda d: rk.best_subset("y ~ .", d).subsets["ssr"].iloc[1:],
            [leaps],
        )


def autoregressive():
    def data(seed, rows):
        frame = numeric(seed, rows, 3)
        return frame.assign(
            y=frame["x0"]
            + signal.lfilter([1], [1, -0.6], np.random.default_rng([seed, 1]).normal(size=rows))
        )

    def ours(d):
        return rk.GLS(terms(3), d, sigma=rk.AR1()).fit().bse

    nlme = f'sqrt(diag(vcov(gls({terms(3)}, d, corAR1(), method = "ML"))))'
    yield Workload(
        "AR(1)", lambda seed: data(seed, 2_000), ours, [Peer("nlme", nlme, 100, 1e-5, "nlme")]
    )
    for rows in (100_000, 1_000_000):
        yield Workload(f"AR(1), {rows:,} rows", lambda seed, rows=rows: data(seed, rows), ours)


def start_up():
    def first_fit(module):
        code = (
            f"import pandas as pd, {module} as m\n"
            "d = pd.DataFrame({'y': [1., 3, 2, 5, 4, 7], 'x': range(6), 'g': list('ababab')})\n"
            "print(m.ols('y ~ x + C(g)', d).fit().bse['x'])"
        )
        return lambda _: float(subprocess.check_output([sys.executable, "-c", code]))

    yield Workload(
        "start-up",
        lambda seed: pd.DataFrame(),
        first_fit("regkit"),
        [Peer("statsmodels", first_fit("statsmodels.formula.api"), 1 / 0.6)],
    )


def everything():
    sizes = small, large, ill_conditioned, many_levels
    for group in (*sizes, robust, absorbed, penalised, selection, autoregressive, start_up):
        yield from group()
