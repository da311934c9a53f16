"""The wild cluster bootstrap beside pyfixest, which needs wildboottest. The data is simulated."""

import numpy as np
import pyfixest
from harness import Peer, Workload
from simulated import numeric, terms

import regkit as rk

DRAWS = 9999
# The two draw different weights, so p-values near 0.5 agree only to five times their noise.
SAME_PVALUE = 0.075


def data(seed, rows=100_000):
    """The slope of x0 is moved to 0.7 of its standard error, where a p-value is worth comparing."""
    frame = numeric(seed, rows, 5, firm=40)
    frame["firm"] = frame["firm"].str[-4:].astype(np.int64)
    result = fitted(frame)
    return frame.assign(y=frame["y"] - (result.params - 0.7 * result.bse)["x0"] * frame["x0"])


def fitted(frame):
    return rk.OLS(terms(5), frame).fit(cov_type="cluster", cov_kwds={"groups": "firm"})


def ours(frame):
    return fitted(frame).wild_test("x0 = 0", reps=DRAWS).pvalue


def theirs(frame):
    fit = pyfixest.feols(terms(5), frame, vcov={"CRV1": "firm"})
    return float(fit.wildboottest(param="x0", reps=DRAWS, seed=0)["Pr(>|t|)"])


def everything():
    yield Workload("wild cluster bootstrap", data, ours, [Peer("pyfixest", theirs, 2, SAME_PVALUE)])
