"""Absorbed effects on Dask against the same rows in memory. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from support import close, quietly, refuses, same_fit

import regkit as rk
from regkit import limits
from regkit.data.dask_table import DaskTable
from regkit.linalg import equations

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def jobs():
    """Two islands of firms, a chain of singletons, and a first partition with no complete row."""
    random = np.random.default_rng(0)
    worker = random.integers(0, 70, 300)
    firm = random.integers(0, 5, 300) + 5 * (worker < 30)
    worker[-5:], firm[-5:] = [0, 80, 80, 81, 81], [20, 20, 21, 21, 22]
    x, noise = random.normal(size=(2, 300))
    return pd.DataFrame(
        {
            "worker": worker,
            "firm": [f"firm {n}" for n in firm],
            "team": worker // 3,
            "year": random.integers(2001, 2006, 300),
            "g": random.choice(list("abc"), 300),
            "w": random.uniform(1, 3, 300),
            "n": random.integers(1, 3, 300),
            "x": np.where(np.arange(300) < 80, np.nan, x),
            "y": x + np.sin(worker) + firm + noise,
        }
    )


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ("worker", {}),
        ("worker + firm", {"weights": "w"}),
        ("worker + team + year", {"frequencies": "n"}),
        ("firm:year + worker", {}),
        ("worker[year] + firm[year, w]", {"weights": "w"}),
    ],
)
def test_equals_the_fit_in_memory(jobs, effects, options, tmp_path):
    frame, model = dd.from_pandas(jobs, 4), rk.WLS if "weights" in options else rk.OLS
    with quietly():
        ours, theirs = (model(f"y ~ x + g | {effects}", d, **options).fit() for d in (frame, jobs))
        same_fit(ours, theirs, 1e-8)
        close(ours.HC1_se, theirs.HC1_se, 1e-8)
        for groups in ("team", ["worker", "firm"]):
            a, b = (r.get_robustcov_results("cluster", groups=groups) for r in (ours, theirs))
            close(a.conf_int(), b.conf_int(), 1e-8)
        close(ours.resid.compute(), theirs.resid, atol=1e-8)
        new = jobs.assign(worker=jobs.worker[::-1].to_numpy()).dropna()
        new = new[new.worker.isin(jobs.dropna().worker)]
        expected = theirs.get_prediction(new).summary_frame()
        close(ours.predict(dd.from_pandas(new, 2)).compute(), expected["mean"], 1e-7)
        close(ours.get_prediction().se_mean, theirs.get_prediction().se_mean, 1e-7)
        ours.save(tmp_path / "model.json")
        close(rk.load(tmp_path / "model.json").get_prediction(new).summary_frame(), expected, 1e-7)


def test_a_row_fitted_exactly_is_found(jobs):
    data = jobs.assign(own=1.0 * (jobs.index == 150))
    with quietly():
        ours, theirs = (
            rk.OLS("y ~ x + own | worker + firm", d).fit(cov_type="HC1")
            for d in (dd.from_pandas(data, 3), data)
        )
    assert ours.bse.isna().tolist() == [False, True]
    close(ours.bse, theirs.bse)


def test_another_loss(jobs):
    def poisson(response, index):
        return np.exp(index) - response * index, response - np.exp(index), np.exp(index)

    class Poisson(rk.Estimator):
        def estimate(self, sample):
            return rk.minimise(sample, poisson, start=np.log, dispersion=1.0)

    data = jobs.assign(y=np.exp(jobs.y / 9))
    ours, theirs = (
        Poisson("y ~ x | team[year] + firm", d).fit(cov_type="cluster", cov_kwds={"groups": "team"})
        for d in (dd.from_pandas(data, 2), data)
    )
    close(ours.conf_int(), theirs.conf_int(), 1e-8)


def test_few_passes_and_any_number_of_levels(monkeypatch):
    random, passes, reduce = np.random.default_rng(0), [], DaskTable.reduce
    levels = {
        "a": random.integers(0, 2 * limits.COLUMNS, 60_000),
        "b": random.integers(0, 9, 60_000),
    }
    data = pd.DataFrame(random.normal(size=(60_000, 2)), columns=["x", "y"]).assign(**levels)
    monkeypatch.setattr(DaskTable, "reduce", lambda *a: passes.append(1) or reduce(*a))
    ours, theirs = (
        rk.OLS("y ~ x | a + b", d).fit(cov_type="cluster", cov_kwds={"groups": "a"})
        for d in (dd.from_pandas(data, 3), data)
    )
    same_fit(ours, theirs)
    assert len(passes) == 4  # levels, sums by level, scores, and the check for a lone cluster


def test_what_needs_all_rows_is_refused(jobs, monkeypatch):
    model = rk.OLS("y ~ x | worker + firm", dd.from_pandas(jobs, 3))
    with refuses(r"data\.compute\(\).*HC1"):
        model.fit(cov_type="HC3")
    with refuses(r"data\.compute\(\)"):
        model.fit(cov_type="CR2", cov_kwds={"groups": "team"})
    monkeypatch.setattr(equations, "MOST_PAIRS", 20)
    with refuses("pairs of absorbed levels"):
        rk.OLS("y ~ x | worker + firm", dd.from_pandas(jobs, 3)).fit()
