"""Scripts written for statsmodels, run under both libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api
from support import close

import regkit

NUMBERS = [
    "nobs",
    "df_model",
    "df_resid",
    "rsquared",
    "rsquared_adj",
    "fvalue",
    "f_pvalue",
    "llf",
    "aic",
    "bic",
    "ssr",
    "ess",
    "centered_tss",
    "uncentered_tss",
    "scale",
    "mse_resid",
    "mse_model",
    "mse_total",
    "condition_number",
    "params",
    "bse",
    "tvalues",
    "pvalues",
    "fittedvalues",
    "resid",
    "resid_pearson",
]


def fitting(smf, data):
    for model in (
        smf.ols(
            formula="np.log(wage) ~ educ + I(exper**2) + C(job, Treatment(reference='prof'))",
            data=data,
        ),
        smf.wls("wage ~ educ * sex + I(tenure > 3) + Q('numdep')", data, weights=data["w"]),
        smf.gls(
            "wage ~ standardize(educ)",
            data,
            sigma=0.5 ** np.abs(np.subtract.outer(range(526), range(526))),
        ),
        smf.ols("wage ~ educ + C(region, Sum)", data, subset=data["married"] == 1, missing="drop"),
    ):
        result = model.fit()
        assert "educ" in str(result.summary().tables[1]) and result.summary().as_latex()
        yield from (getattr(result, name) for name in NUMBERS)
        yield result.conf_int(alpha=0.1)
        yield result.cov_params()
        yield result.model.endog
        yield pd.DataFrame(result.model.exog, columns=result.model.exog_names)


def robust_errors(smf, data):
    model = smf.ols("wage ~ educ + exper", data)
    yield model.fit().HC1_se
    yield model.fit(cov_type="HC3", use_t=True).pvalues
    yield model.fit(cov_type="hc0", use_t=False).conf_int()
    yield model.fit(cov_type="cluster", cov_kwds={"groups": data["cl"]}, use_t=True).pvalues
    yield model.fit(cov_type="cluster", cov_kwds={"groups": data[["cl", "numdep"]].to_numpy()}).bse
    yield model.fit(cov_type="HAC", cov_kwds={"maxlags": 3, "use_correction": True}).bse
    yield np.asarray(model.fit().get_robustcov_results(cov_type="HC2").bse)


def hypotheses(smf, data):
    small, full = (
        smf.ols("wage ~ educ", data).fit(),
        smf.ols("wage ~ educ + exper + tenure", data).fit(),
    )
    yield full.compare_f_test(small)
    yield full.compare_lr_test(small)
    for test in (
        full.f_test("exper = tenure, educ = 0.5"),
        full.f_test("(exper = 0), (tenure = 0)"),
        full.f_test(np.eye(4)[2:]),
    ):
        yield [test.fvalue, test.pvalue, test.df_num, test.df_denom]
    for test in (
        full.t_test("educ = 2*exper"),
        full.t_test("educ + 1 = 0.5, exper"),
        full.t_test([0, 1, -1, 0]),
    ):
        yield from (np.ravel(part) for part in (test.sd, test.tvalue, test.pvalue))
    yield full.t_test([0, 1, -1, 0]).conf_int()
    yield float(full.t_test("educ = 0.5").pvalue)
    yield full.wald_test("exper = 0, tenure = 0", scalar=True).pvalue


def predicting(smf, data):
    result = smf.ols("wage ~ bs(exper, df=4) + educ + job", data).fit()
    new = pd.DataFrame({"exper": [5, 20], "educ": [12, 16], "job": ["prof", "other"]}, index=[7, 9])
    yield result.predict(new)
    yield result.predict(exog={"exper": [5], "educ": [12], "job": ["prof"]})
    yield np.asarray(result.predict())
    prediction = result.get_prediction(new)
    yield prediction.summary_frame(alpha=0.1).reset_index(drop=True)
    yield from (prediction.predicted_mean, prediction.se_mean, prediction.conf_int(obs=True))


def influence(smf, data):
    result = smf.ols("wage ~ educ + exper", data.head(60)).fit()
    measures = result.get_influence()
    yield from (
        measures.summary_frame(),
        measures.hat_matrix_diag,
        measures.dfbetas,
        *measures.cooks_distance,
        *measures.dffits,
    )
    yield from (
        measures.resid_studentized_internal,
        measures.resid_studentized_external,
        result.outlier_test(),
    )


@pytest.mark.parametrize("script", [fitting, robust_errors, hypotheses, predicting, influence])
def test_both_libraries_give_the_same(wages, script):
    for ours, theirs in zip(
        script(regkit, wages), script(statsmodels.formula.api, wages), strict=True
    ):
        if isinstance(ours, pd.Series | pd.DataFrame) and isinstance(
            theirs, pd.Series | pd.DataFrame
        ):
            assert ours.shape == theirs.shape
            ours = ours.reindex_like(theirs)  # statsmodels puts categorical terms first
        close(ours, theirs, 1e-7, 1e-12)
