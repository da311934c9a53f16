"""The logistic Lasso, and the ordinal and multinomial models, on simulated data."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import Peer, Workload

import regkit as rk


def _columns(seed, rows, columns):
    """Correlated columns, an index of a few of them, and the generator."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) + 0.6 * random.normal(size=(rows, 1))
    index = x[:, : columns // 5] @ random.normal(0, 0.4, columns // 5)
    return pd.DataFrame(x).add_prefix("x"), index, random


def logistic_lasso(rows, columns):
    """Both libraries get the same folds and all 100 penalties."""

    def data(seed):
        frame, index, random = _columns(seed, rows, columns)
        return frame.assign(y=(random.logistic(index) > 0) * 1, fold=np.arange(rows) % 10 + 1)

    glmnet = f"""x <- as.matrix(d[1:{columns}])
        top <- max(abs(crossprod(scale(x), d$y - mean(d$y)))) / sqrt({rows} * {rows - 1})
        grid <- top * 1e-4^(0:99 / 99)
        min(cv.glmnet(x, d$y, family = "binomial", foldid = d$fold, lambda = grid)$cvm)"""
    return Workload(
        "logistic lasso",
        data,
        lambda d: rk.Lasso("y ~ .", d, family="binomial", cv="fold").fit().cv["mean_error"].min(),
        [Peer("glmnet", glmnet, 2, 1e-4, "glmnet")],  # it stops at its default tolerance
    )


def classes(rows, columns):
    def data(seed):
        frame, index, random = _columns(seed, rows, columns)
        return frame.assign(y=np.digitize(random.logistic(index), [-1.5, -0.5, 0.5, 1.5]))

    formula = "y ~ " + " + ".join(f"x{j}" for j in range(columns))
    polr = "sqrt(diag(vcov(polr(factor(y) ~ ., d, Hess = TRUE))))"
    yield Workload(
        "ordered logit",
        data,
        lambda d: rk.OrderedLogit(formula, d).fit().bse,
        [Peer("polr", polr, 2, 1e-3, "MASS")],
    )
    yield Workload(
        "multinomial logit",
        data,
        lambda d: rk.MNLogit(formula, d).fit().bse,
        [Peer("statsmodels", lambda d: smf.mnlogit(formula, d).fit(disp=0).bse, 2, 1e-6)],
    )


def everything(share=1.0):
    yield logistic_lasso(int(20_000 * share), 80)
    yield from classes(int(200_000 * share), 10)
