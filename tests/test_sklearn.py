"""The scikit-learn adapter."""

from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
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
