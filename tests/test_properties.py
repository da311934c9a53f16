"""What must not change any answer, for every estimator, covariance, analysis and report.

Each test tells one simulated study in two ways, asks both results every question that the first can
answer, and compares. A question that the second refuses passes only where the manual says so.
"""

import inspect
import pickle
from dataclasses import dataclass, field, replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import close, quietly

import regkit as rk

ROWS = 240


def simulated(seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.integers(0, 2000, ROWS) / 256,
            "z": random.uniform(1, 9, ROWS),
            "g": random.choice([*"abc"], ROWS),
            "unit": np.arange(ROWS) // 12,
            "t": np.arange(ROWS),
            "w": random.uniform(0.5, 3, ROWS),
            "fold": np.arange(ROWS) % 3,
        }
    )
    data["push"] = 2 * data.w + random.normal(size=ROWS)
    index = 0.3 * data.x - 0.2 * data.z + (data.g == "b") + random.normal(size=20)[data.unit] / 2
    latent = index + random.logistic(size=ROWS)
    data["y"] = 10 + index + random.normal(size=ROWS) * (0.5 + data.z / 6)
    data["event"], data["count"] = (latent > 0.5) * 1, random.poisson(np.exp(index / 2))
    data["grade"] = np.digitize(latent, [0, 1.5])
    data.loc[[17, 90], "x"] = np.nan
    return data


COLUMNS = list(simulated(0))


@dataclass(frozen=True)
class Study:
    """The data, and how this telling names, codes and measures its parts."""

    data: object
    new: pd.DataFrame
    names: dict = field(default_factory=dict)
    right: str = "{x} * {g} + {z}"
    x_unit: float = 1.0
    x_origin: float = 0.0

    def __getitem__(self, name):
        return self.names.get(name, name)

    def formula(self, response="y", extra=""):
        quoted = {name: f"`{self[name]}`" for name in COLUMNS}
        return f"{{{response}}} ~ {self.right}{extra}".format(**quoted)


def clustered(s, kind="cluster"):
    return {"cov_type": kind, "cov_kwds": {"groups": s["unit"]}}


MODELS = {
    "ols": lambda s: rk.OLS(s.formula(), s.data).fit(),
    "hc3": lambda s: rk.OLS(s.formula(), s.data).fit(cov_type="HC3"),
    "wls cluster": lambda s: rk.WLS(s.formula(), s.data, weights=s["w"]).fit(**clustered(s)),
    "cr2": lambda s: rk.OLS(s.formula(), s.data).fit(**clustered(s, "CR2")),
    "hac": lambda s: rk.OLS(s.formula(), s.data).fit(cov_type="HAC", cov_kwds={"time": s["t"]}),
    "feasible": lambda s: rk.WLS(s.formula(), s.data, weights="feasible").fit(),
    "ar1": lambda s: rk.GLS(s.formula(), s.data, sigma=rk.AR1(time=s["t"])).fit(),
    "absorbed": lambda s: rk.OLS(s.formula(extra=" | {unit}"), s.data).fit(**clustered(s)),
    "ridge": lambda s: rk.Ridge(s.formula(), s.data, cv=s["fold"]).fit(),
    "lasso": lambda s: rk.Lasso(s.formula(), s.data, cv=s["fold"], weights=s["w"]).fit(),
    "stepwise": lambda s: rk.stepwise(s.formula(), s.data),
    "logit": lambda s: rk.Logit(s.formula("event"), s.data).fit(),
    "firth": lambda s: rk.Logit(s.formula("event"), s.data, firth=True).fit(),
    "probit": lambda s: rk.Probit(s.formula("event"), s.data).fit(**clustered(s)),
    "gamma": lambda s: rk.GLM(s.formula(), s.data, family="gamma", link="log").fit(),
    "poisson": lambda s: rk.Poisson(s.formula("count", " | {unit}"), s.data, exposure=s["w"]).fit(),
    "negative binomial": lambda s: rk.NegativeBinomial(s.formula("count"), s.data).fit(),
    "logistic lasso": lambda s: rk.Lasso(
        s.formula("event"), s.data, family="binomial", alpha=0.01
    ).fit(),
    "ordered": lambda s: rk.OrderedLogit(s.formula("grade"), s.data).fit(),
    "multinomial": lambda s: rk.MNLogit(s.formula("grade"), s.data).fit(cov_type="HC1"),
    "iv": lambda s: rk.IV(s.formula(extra=" + [{w} ~ {push}]"), s.data).fit(**clustered(s)),
    "quantile": lambda s: rk.QuantReg(s.formula(), s.data).fit(q=0.31),
    "huber": lambda s: rk.RLM(s.formula(), s.data).fit(),
    "bisquare": lambda s: rk.RLM(s.formula(), s.data, loss="bisquare").fit(),
    # The restricted likelihood depends on the columns' units.
    "mixed": lambda s: rk.MixedLM(s.formula(extra=" + (1 + {z} | {unit})"), s.data).fit(reml=False),
    "lags": lambda s: rk.OLS(s.formula(extra=" + lag({w}, 2)"), s.data, time=s["t"]).fit(),
}
# A penalty is on the columns as they are coded, and an interaction's margin on x's origin.
PENALISED = {"ridge", "lasso", "logistic lasso"}


def slopes(result, s):
    table = result.marginal_effects([s["x"], s["z"]]).iloc[:, :2].to_numpy()
    return table * np.repeat([s.x_unit, 1], len(table) // 2)[:, None]


def by_row(values, s):
    """In the order of time, which no telling changes."""
    values = values.compute() if hasattr(values, "compute") else values
    frame = s.data.compute() if hasattr(s.data, "compute") else s.data
    times = np.asarray(frame[s["t"]])[~np.isnan(np.asarray(frame[s["x"]], dtype=float))]
    lost_to_lags = len(times) - len(values)
    return np.asarray(values, dtype=float)[np.argsort(times[times >= lost_to_lags])]


def term_tests(result, s):
    table = result.anova()
    if hasattr(result, "cov_re"):  # as in lmerTest (see test_mixed), joint df depend on contrasts
        table.loc[table.df > 1, ["df_denom", "PR(>F)"]] = np.nan
    return np.sort(table.to_numpy(), axis=0)


def diagnosis(result, s):
    dated = "time" in inspect.signature(result.diagnose).parameters
    tests = result.diagnose(**({"time": s["t"]} if dated else {})).tests
    by_coding = "vif|condition_number|parallel "
    return tests.loc[~tests.index.str.match(by_coding), ["statistic"]]


QUESTIONS = {
    "z": lambda r, s: r.tidy().set_index("term").filter(regex=r"(^|\W)(z|Z)", axis=0),
    "glance": lambda r, s: r.glance().select_dtypes("number"),
    "predict": lambda r, s: r.predict(s.new),
    "intervals": lambda r, s: r.get_prediction(s.new).summary_frame().select_dtypes("number"),
    "score": lambda r, s: r.score(s.new),
    "anova": term_tests,
    "slopes": slopes,
    "means": lambda r, s: r.adjusted_means(s["g"]),
    "pairs": lambda r, s: r.pairwise(s["g"], at={s["x"]: 3 * s.x_unit + s.x_origin}),
    "fitted": lambda r, s: by_row(r.predict(), s),
    "leverage": lambda r, s: by_row(r.get_influence().hat_matrix_diag, s),
    "diagnose": diagnosis,
    "folds": lambda r, s: rk.cross_validate(r, cv=s["fold"]).folds if not hasattr(r, "lam") else 0,
    "table": lambda r, s: [
        float(row[1].strip("*()").replace(",", ""))
        for row in rk.table([r], keep=s["z"], digits=8).tables[0].data[1:2]
    ],
    "plot": lambda r, s: r.plot_effect(s["z"], ax=Recorder()).drawn,
}


class Recorder:
    """Stands in for matplotlib's axes, and keeps the numbers that are drawn."""

    def __init__(self):
        self.drawn = []

    def plot(self, x, y, *_, **__):
        self.x = x
        self.drawn += [np.asarray(x, dtype=float), np.asarray(y, dtype=float)]
        return [self]

    def get_xdata(self):
        return self.x

    def fill_between(self, x, low, high, **_):
        return self.plot(low, high)

    def get_texts(self):
        return []

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_, **__):
        return self

    __getitem__ = __call__


def told(seed):
    return Study(simulated(seed), simulated(seed + 100).iloc[::25])


_ANSWERS = {}


def expected_answers(model, seed):
    if (model, seed) not in _ANSWERS:
        study, found = told(seed), {}
        result = MODELS[model](study)
        for name, ask in QUESTIONS.items():
            try:
                found[name] = np.asarray(ask(result, study), dtype=float)
            except rk.RegkitError:
                continue
        assert len(found) >= 7
        _ANSWERS[model, seed] = found
    return _ANSWERS[model, seed]


def same_answers(model, study, seed, after=lambda result: result, may_refuse=None, rtol=2e-6):
    with quietly():
        expected = expected_answers(model, seed)
        try:
            result = after(MODELS[model](study))
        except rk.RegkitError as error:
            assert may_refuse and may_refuse in str(error)
            return
        for name, values in expected.items():
            try:
                found = np.asarray(QUESTIONS[name](result, study), dtype=float)
            except rk.RegkitError as error:
                assert may_refuse and may_refuse in str(error), name
            else:
                assert found.shape == values.shape, name
                rounding = 1e-8 + study.x_origin * np.finfo(float).eps
                np.testing.assert_allclose(found, values, rtol, rounding, err_msg=name)


def changed(study, change, **parts):
    return replace(study, data=change(study.data), new=change(study.new), **parts)


def respelt(study):
    names = {"x": "years of $x$", "z": "Z <|_&>", "g": "C", "y": "工资", "unit": "a:b", "t": "log"}
    names |= {"w": "Intercept", "event": "done?", "count": "n ~ 1"}
    levels = {"a": "1]:`", "b": "T.b", "c": "ç, 'c'"}  # in the same order
    return changed(study, lambda d: d.assign(g=d.g.map(levels)).rename(columns=names), names=names)


def measured(unit, origin):
    def tell(study):
        return changed(
            study, lambda d: d.assign(x=d.x * unit + origin), x_unit=unit, x_origin=origin
        )

    return tell


TELLINGS = {
    "row order": lambda s: replace(s, data=s.data.sample(frac=1, random_state=1)),
    "column order": lambda s: changed(s, lambda d: d.iloc[:, ::-1].assign(unused=None)),
    "index": lambda s: changed(s, lambda d: d.set_axis([7, "seven"] * (len(d) // 2))),
    "index levels": lambda s: replace(s, data=s.data.set_index(["fold", "w"])),
    "arrow dtypes": lambda s: changed(s, lambda d: d.convert_dtypes(dtype_backend="pyarrow")),
    "polars": lambda s: changed(s, pl.from_pandas),
    "spelling": respelt,
    "tiny units": measured(2.0**-30, 0),
    "huge units": measured(2.0**30, 0),
    "origin": measured(1, 2.0**30),
    "term order": lambda s: replace(s, right="{z} + {g} + {x} + {g}:{x}"),
    "contrasts": lambda s: replace(s, right="center({x}) * C({g}, Sum) + {z}"),
}
each_model = pytest.mark.parametrize("model", MODELS)


@each_model
@pytest.mark.parametrize("telling", TELLINGS)
def test_the_telling_does_not_matter(model, telling):
    seed = list(TELLINGS).index(telling) % 2
    if model in PENALISED and telling in ("origin", "contrasts"):
        pytest.skip("a penalty depends on the coding")
    same_answers(model, TELLINGS[telling](told(seed)), seed)


@each_model
def test_dask_partitions(model):
    study = told(0)
    frame = dd.from_pandas(study.data.sort_values("g").reset_index(drop=True), 3)
    same_answers(model, replace(study, data=frame), 0, may_refuse="Dask")
    if model not in ("cr2", "hac", "feasible", "ar1", "quantile", "lags"):
        with quietly():
            MODELS[model](replace(study, data=frame))


@each_model
def test_saving_and_loading(model, tmp_path):
    def reloaded(result):
        result.save(tmp_path / "model.json")
        loaded = rk.load(tmp_path / "model.json")
        assert str(loaded.summary()) == str(result.summary()) and type(loaded) is type(result)
        return loaded

    same_answers(model, told(1), 1, reloaded, may_refuse="needs the rows")


@each_model
def test_pickling(model):
    same_answers(model, told(1), 1, lambda r: pickle.loads(pickle.dumps(r)), may_refuse="no column")


@each_model
def test_what_the_caller_does_afterwards(model):
    study = told(0)
    own = study.data.copy()

    def meddled(result):
        for values in (result.params, result.predict(), getattr(result, "bse", result.params)):
            values.iloc[:] = 0
        own.loc[:, ["x", "y", "z"]] = 1.0
        del own["g"]
        return result

    with quietly():
        result = meddled(MODELS[model](replace(study, data=own)))
    same_answers(model, study, 0, lambda _: result, may_refuse="have changed since")


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_dummies_or_absorbed_effects(kind, weights):
    study, options = told(0), {"groups": "unit"} if kind == "CR2" else None
    with quietly():
        dummies, absorbed = (
            rk.WLS(f"y ~ x * g + z {effects}", study.data, weights=weights).fit(
                cov_type=kind, cov_kwds=options
            )
            for effects in ("+ C(unit) + C(fold)", "| unit + fold")
        )
        for name in ("z", "predict", "score", "slopes", "pairs", "fitted", "leverage", "table"):
            close(*(QUESTIONS[name](r, study) for r in (absorbed, dummies)), 1e-7, 1e-10)
        close([absorbed.aic, absorbed.rsquared], [dummies.aic, dummies.rsquared])
