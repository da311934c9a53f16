"""The scikit-learn adapter."""

import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, refuses

import regkit as rk
from regkit.sklearn import FormulaRegressor


def test_the_adapter_matches_scikit_learn(sim):
    x, y = sim[["x", "z", "k"]], sim.y
    ours = FormulaRegressor("y ~ .", rk.Ridge, options={"standardize": False})
    grid = {"alpha": [0.1, 50, 5000]}
    scores = [
        GridSearchCV(m, grid).fit(x, y).cv_results_["mean_test_score"]
        for m in (ours, linear_model.Ridge())
    ]
    close(*scores)
    pipeline = make_pipeline(StandardScaler(), FormulaRegressor("y ~ x0 + x1 + x2"))
    close(cross_val_score(pipeline, x, y), cross_val_score(linear_model.LinearRegression(), x, y))
    close(
        clone(FormulaRegressor()).fit(x, y, sim.w).predict(x),
        linear_model.LinearRegression().fit(x, y, sim.w).predict(x),
    )


def test_the_adapter_predicts_on_the_scale_of_y(sim):
    model = FormulaRegressor("log(y) ~ x + g", rk.stepwise).fit(sim.drop(columns="y"), sim.y)
    close(model.predict(sim), rk.OLS("log(y) ~ x + g", sim).fit().predict(sim, scale="original"))
    with refuses("TransformedTargetRegressor"):
        FormulaRegressor("sqrt(y) ~ x").fit(sim, sim.y)


def test_the_adapter_never_overwrites_a_feature(sim):
    with refuses("not the target"):
        FormulaRegressor().fit(sim[["x", "y"]], sim.z)


@pytest.mark.filterwarnings("ignore::regkit.RegkitWarning")  # its data is often rank-deficient
@parametrize_with_checks([FormulaRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_columns_without_names_are_matched_by_position(sim):
    frame = sim[["x", "z", "k"]].set_axis(["x1", "x2", "x0"], axis=1)
    expected = rk.OLS("y ~ x + z", sim).fit().fittedvalues
    model = FormulaRegressor("y ~ x1 + x2").fit(frame.rename_axis("row"), sim.y)
    assert list(model.feature_names_in_) == list(frame)
    for new in (frame.values, frame.values.tolist(), frame.iloc[:, ::-1]):
        close(model.predict(new), expected)
    with refuses("expecting 3 features"):
        model.predict(frame.values[:, :2])
    close(
        FormulaRegressor("y ~ x0 + x1").fit(frame.values, sim.y).predict(frame.add_prefix("a")),
        expected,
    )
    mixed = FormulaRegressor("y ~ x + g").fit(sim[["g", "x"]], sim.y)
    for new in (sim[["g", "x"]].values, sim[["g", "x"]].values.tolist()):
        close(mixed.predict(new), mixed.predict(sim))


def test_a_sparse_step_in_a_pipeline(sim):
    pipeline = make_pipeline(OneHotEncoder(drop="first"), FormulaRegressor())
    predicted = pipeline.fit(sim[["g", "h"]], sim.y).predict(sim[["g", "h"]])
    close(predicted, rk.OLS("y ~ g + h", sim).fit().fittedvalues)


def test_a_penalty_chooses_the_default_estimator(sim):
    x, options = sim[["x", "z"]], {"options": {"standardize": False}}
    for kind, given in (("Ridge", {}), ("ElasticNet", {"l1_ratio": 0.3})):
        expected = getattr(linear_model, kind)(0.5, tol=1e-12, **given).fit(x, sim.y).predict(x)
        close(
            FormulaRegressor(alpha=0.5, **given, **options).fit(x, sim.y).predict(x), expected, 1e-7
        )
