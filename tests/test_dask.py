"""A Dask frame gives what the same rows give in memory."""

import pickle
import threading

import dask
import dask.dataframe as dd
import datasets
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from support import close, quietly, refuses, same_fit, warns

import regkit as rk

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")
FORMULA = "y ~ x * g + z + C(h, Sum)"


@pytest.fixture(scope="module")
def data():
    """Sorted, so that most partitions lack most levels, with a run of incomplete rows."""
    frame = datasets.simulated(1200).sort_values(["g", "z"], ascending=False, ignore_index=True)
    return frame.assign(x=frame.x.where((frame.index >= 110) & (frame.index % 37 > 0)))


def partitioned(data):
    parts = [data.iloc[start : start + 100] for start in range(0, len(data), 100)]
    return dd.from_map(lambda part: part, [data.iloc[:0], *parts], meta=data.iloc[:0])


@pytest.fixture
def frame(data):
    with dask.config.set(scheduler="synchronous"):
        yield partitioned(data)


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "y ~ 0 + g:h + I(k + 1e9)",
        "scale(y) ~ poly(x, 3) + center(log(z)):g + I(center(k) * scale(w))",
        "y ~ bs(x, df=6) + ns(z, df=3) + winsorize(k, 0.1) + C(cl, Treatment(7)) + I(k > 50)",
    ],
)
def test_fits_match(data, frame, formula):
    ours, expected = (rk.WLS(formula, d, weights="w").fit() for d in (frame, data))
    same_fit(ours, expected, 1e-8)
    assert str(ours.summary()) == str(expected.summary())
    close(ours.resid.compute(), expected.resid, atol=1e-9)
    close(ours.predict(frame).compute(), expected.predict(data), atol=1e-9)


def test_analyses_match(data, frame):
    ours, expected = (rk.OLS(FORMULA, d).fit() for d in (frame, data))
    for ask in (
        lambda r, d: r.vif(),
        lambda r, d: r.anova(3),
        lambda r, d: r.HC3_se,
        lambda r, d: r.drop1(),
        lambda r, d: r.get_robustcov_results("cluster", groups=d.cl).bse,
        lambda r, d: r.get_robustcov_results("cluster", groups=["k", "cl"]).bse,
        lambda r, d: rk.compare(rk.OLS("y ~ x", d).fit(), r).statistic,
        lambda r, d: (
            rk.compare(rk.OLS("y ~ I(x + z)", d).fit(), r.get_robustcov_results()).statistic
        ),
        lambda r, d: rk.compare(rk.OLS("y ~ z", d).fit(), r, common_rows=True).statistic,
        lambda r, d: r.score(d),
        lambda r, d: rk.cross_validate(r, cv="cl").folds,
        lambda r, d: dask.compute(r.get_prediction(d).summary_frame())[0],
        lambda r, d: dask.compute(r.get_prediction().summary_frame())[0],
    ):
        with quietly():
            close(ask(ours, frame), ask(expected, data), 1e-8, 1e-12)
    for small, message in (("y ~ z", "different rows"), ("y ~ I(x * k)", "not nested")):
        with refuses(message):
            rk.compare(rk.OLS(small, frame).fit(), ours)


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: rk.Lasso(FORMULA, d, cv="h", weights=d.w).fit(),
        lambda d: rk.Ridge(FORMULA + " + I(2 * z)", d, cv=3, groups="cl").fit(),
        lambda d: rk.Ridge(FORMULA, d, cv="loo", standardize=False).fit(),
        lambda d: rk.Ridge("y ~ scale(x) + g", d, cv="h").fit(),
        lambda d: rk.stepwise(FORMULA, d),
        lambda d: rk.best_subset(FORMULA, d),
    ],
)
def test_penalties_and_searches_match(data, frame, fit):
    ours, expected = fit(frame), fit(data)
    close(ours.params, expected.params, 1e-7)
    assert str(ours.summary()) == str(expected.summary())


def test_shuffled_folds_use_every_row_once(data, frame):
    validation = rk.cross_validate(rk.Ridge("y ~ x + z", frame, lam=1), cv=4)
    assert (
        validation.folds["nobs"].sum() == len(data.dropna())
        and validation.folds["nobs"].min() > 200
    )
    close(rk.Ridge("y ~ x + z", frame, lam=1, cv=4).fit().cv["mean_error"], [validation.mse])


def test_collinearity_and_category_order(data, frame):
    with warns("collinear with z"):
        assert rk.OLS("y ~ z + I(z / 3)", frame).fit().params.isna().tolist() == [
            False,
            False,
            True,
        ]
    ordered = data.astype({"g": pd.CategoricalDtype(list("cdeab"))})
    same_fit(rk.OLS("y ~ g", partitioned(ordered)).fit(), rk.OLS("y ~ g", ordered).fit())


@pytest.mark.parametrize(("formula", "passes"), [(FORMULA, 1), ("y ~ center(x) + scale(z) + g", 2)])
def test_only_the_needed_columns_are_read_in_few_passes(data, formula, passes):
    reads = []

    def read(start, columns=None):
        reads.append(columns)
        return data.iloc[start : start + 400][columns or list(data)]

    with dask.config.set(scheduler="synchronous"):
        str(rk.OLS(formula, dd.from_map(read, [0, 400, 800], meta=data.iloc[:0])).fit().summary())
    assert len(reads) == 3 * passes and all("k" not in columns for columns in reads)


def test_a_search_takes_one_more_pass(data):
    reads = []
    frame = dd.from_map(lambda part: reads.append(1) or part, [data], meta=data.iloc[:0])
    with dask.config.set(scheduler="synchronous"):
        rk.stepwise("y ~ x + z + k + w", frame, criterion="bic")
    assert len(reads) == 2


def test_what_needs_all_rows_is_refused(frame):
    result = rk.OLS("y ~ x", frame).fit()
    for call in (
        lambda: rk.GLS("y ~ x", frame, sigma=np.eye(1200)),
        rk.GLS("y ~ x", frame, sigma=rk.AR1()).fit,
        rk.OLS("y ~ I(x - x.mean())", frame).fit,
        result.diagnose,
        lambda: result.get_robustcov_results("HAC"),
    ):
        with refuses("all rows"):
            call()
    with refuses("No rows are left|no rows"):
        rk.OLS("y ~ x", frame[frame.z < 0]).fit()


def test_on_a_cluster_that_loses_a_worker(data, tmp_path):
    marker = tmp_path / "lost"

    def read(start):
        import os

        if start == 600 and not marker.exists():
            marker.touch()
            os._exit(1)  # this worker, which the test started, dies mid-fit
        return data.iloc[start : start + 100]

    frame = dd.from_map(read, range(0, 1200, 100), meta=data.iloc[:0])
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "k"}}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        result = rk.OLS(FORMULA, frame).fit(**options)
        lasso, predicted = rk.Lasso(FORMULA, frame, cv="h").fit(), result.predict(frame).compute()
    assert marker.exists()
    same_fit(result, rk.OLS(FORMULA, data).fit(**options))
    close(lasso.cv, rk.Lasso(FORMULA, data, cv="h").fit().cv, 1e-7)
    close(predicted, result.predict(data))


def test_series_arguments_and_pickles(data, frame):
    def fit(d):
        return rk.WLS("y ~ .", d[["y", "x", "g"]], weights=1 / d.z, subset=d.k > 20).fit()

    result = fit(frame)
    same_fit(result, fit(data))
    close(result.resid.compute(), fit(data).resid, atol=1e-9)
    plain = rk.OLS("y ~ x", dd.from_pandas(data, npartitions=3)).fit()
    close(plain.resid.compute(), pickle.loads(pickle.dumps(plain)).resid.compute())


def test_a_factor_with_many_levels():
    data = datasets.simulated(6000).assign(firm=lambda d: d.index // 5)
    frame = dd.from_pandas(data, npartitions=4)
    same_fit(*(rk.OLS("y ~ x + C(firm)", d).fit() for d in (frame, data)), 1e-8)
    with refuses("6,000 levels"):
        rk.OLS("y ~ C(x)", frame).fit()


def test_a_dummy_per_cluster(data, frame):
    with warns("one cluster only"):
        errors = [
            rk.OLS("y ~ z + C(cl)", d).fit(cov_type="cluster", cov_kwds={"groups": "cl"}).bse
            for d in (frame, data)
        ]
    close(*errors)
    assert errors[0].notna().sum() == 1


def test_partitions_share_no_index(data, monkeypatch):
    """pandas builds an Index's lookup table on first use, and two threads at once can spoil it."""
    users, look_up = {}, pd.Index.get_indexer

    def watched(index, *arguments, **keywords):
        thread = threading.current_thread()
        if thread is not threading.main_thread() and index.dtype.kind in "if":
            users.setdefault(id(index), (index, set()))[1].add(thread)
        return look_up(index, *arguments, **keywords)

    monkeypatch.setattr(pd.Index, "get_indexer", watched)
    frame = partitioned(data.assign(unit=data.index % 40, cluster=data.index % 7))
    with dask.config.set(scheduler="threads", num_workers=4), quietly():
        rk.OLS("y ~ x | unit + g", frame).fit(cov_type="cluster", cov_kwds={"groups": "cluster"})
        rk.MixedLM("y ~ x + (1 | unit)", frame).fit().predict(frame).compute()
    assert {len(threads) for _, threads in users.values()} == {1}
