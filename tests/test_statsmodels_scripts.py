"""Scripts written for statsmodels, run under both libraries."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api
from patsy import EvalEnvironment
from statsmodels.iolib.summary2 import summary_col
from statsmodels.sandbox.regression.predstd import wls_prediction_std
from statsmodels.stats import diagnostic, outliers_influence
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
    for name in [
        "cov_ratio", "resid_press", "dfbeta", "resid_studentized", "ess_press", "influence",
        "hat_diag_factor", "sigma2_not_obsi", "resid_std", "resid_var", "params_not_obsi",
    ]:  # fmt: skip
        yield getattr(measures, name)
    yield from measures.dffits_internal
    for method in ("sidak", "holm", "holm-sidak", "fdr_bh", "fdr_by", "bonferroni"):
        yield result.outlier_test(method=method)
    yield result.outlier_test(order=True, cutoff=0.9)
    assert "dffits" in str(measures.summary_table())


def anova_of(smf):
    return getattr(smf, "anova_lm", sm.stats.anova_lm)


def positions(smf, data):
    result = smf.ols("wage ~ educ + exper * sex + C(region)", data).fit()
    yield result.params.iloc[1]
    yield result.f_test(np.eye(len(result.params))[1:3]).fvalue
    yield result.model.exog[:, 1]


def labels(smf, data):
    formula = 'np.log( wage )~Q("educ")+I((exper**2)/100)+C(job,Treatment("prof"))+I(tenure*.50)'
    result = smf.ols(formula, data).fit()
    yield result.params
    yield result.params["I((exper ** 2) / 100)"]
    yield result.t_test('Q("educ") = 0.1').pvalue
    assert result.model.endog_names == "np.log(wage)"


def arguments(smf, data):
    holed = data.assign(tenure=data["tenure"].mask(data.index < 9))
    yield smf.ols("wage ~ educ", data, data["married"] == 1).fit(method="qr").params
    yield smf.ols("wage ~ educ + tenure + job", holed, drop_cols=["tenure"]).fit().bse
    yield (
        smf.ols("wage ~ half(educ)", data, eval_env=EvalEnvironment([{"half": lambda x: x / 2}]))
        .fit()
        .params
    )
    model = smf.wls("wage ~ educ + tenure", holed, weights=holed["w"], missing="drop")
    yield [model.nobs, model.df_model, model.df_resid, model.k_constant]
    yield from (model.wendog, model.wexog)
    yield from (model.weights, model.data.orig_exog, model.data.orig_endog, model.data.row_labels)


def anova_tables(smf, data):
    for formula in ("wage ~ educ + sex * job", "wage ~ C(sex, Sum) * C(job, Sum) + educ:sex"):
        result = smf.ols(formula, data).fit()
        yield anova_of(smf)(result)
        for robust in (None, "hc3"):
            yield anova_of(smf)(result, typ=3, robust=robust)
    result = smf.ols("wage ~ educ + sex * job", data).fit()
    yield anova_of(smf)(result, typ="II", test="F")
    yield anova_of(smf)(result, typ=2, robust="HC1")
    yield anova_of(smf)(smf.ols("wage ~ 0 + educ + job", data).fit(), typ=3)


def nested_anova(smf, data):
    terms = ("1", "educ", "educ + job", "educ * job")
    results = [smf.ols(f"wage ~ {right}", data).fit() for right in terms]
    yield anova_of(smf)(*results)
    yield anova_of(smf)(*results[1:3], scale=9.0)
    coded = [smf.ols(f"wage ~ {right}", data).fit() for right in terms[1::2]]
    # statsmodels' own version fails on a Series, so it is given its results of arrays.
    large, small = (getattr(result, "_results", result) for result in coded[::-1])
    yield large.compare_lm_test(small)


def members(smf, data):
    result = smf.wls("wage ~ educ * sex + C(job, Sum) + region", data, weights=data["w"]).fit()
    for name in ("cov_HC0", "cov_HC1", "cov_HC2", "cov_HC3", "eigenvals", "k_constant"):
        yield getattr(result, name)
    yield result.normalized_cov_params
    yield [result.info_criteria(name, dk_params=1) for name in ("aic", "bic", "hqic")]
    yield result.summary2(alpha=0.1).tables[1]
    yield result.wald_test_terms(scalar=True).table.astype(float)
    tests = result.wald_test_terms(skip_single=True, combine_terms=["sex"], scalar=True)
    yield tests.summary_frame().astype(float)
    yield result.t_test_pairwise("C(job, Sum)").result_frame.astype(float)
    yield result.t_test_pairwise("region", method=["bonferroni", "h"]).result_frame.astype(float)
    names = [f"b{j}" for j in range(len(result.params))]
    text = str(result.summary(title="Pay", yname="Dollars", xname=names, slim=True))
    assert all(word in text for word in ("Pay", "Dollars", "b7")) and "AIC  " not in text


def statsmodels_functions(smf, data):
    result = smf.ols("np.log(wage) ~ educ + exper + sex", data).fit()
    exog = result.model.exog
    yield diagnostic.het_breuschpagan(result.resid, exog)
    yield diagnostic.het_white(result.resid, exog)
    yield diagnostic.het_goldfeldquandt(result.model.endog, exog)[:2]
    yield [outliers_influence.variance_inflation_factor(exog, j) for j in (1, 2, 3)]
    yield [sm.stats.durbin_watson(result.resid), *sm.stats.jarque_bera(result.resid)]
    yield from wls_prediction_std(result)
    table = summary_col([result], stars=True, info_dict={"N": lambda r: f"{r.nobs:.0f}"})
    yield str(table)


def statsmodels_anova(smf, data):
    small, result = (smf.ols(f, data).fit() for f in ("wage ~ educ", "wage ~ educ + sex * job"))
    for typ, robust in ((1, None), (2, None), (3, None), (2, "hc3")):
        yield sm.stats.anova_lm(result, typ=typ, robust=robust)
    yield sm.stats.anova_lm(small, result)


def serial_correlation(smf, data):
    yield diagnostic.acorr_breusch_godfrey(smf.ols("wage ~ educ", data).fit(), nlags=2)


def statsmodels_influence(smf, data):
    result = smf.ols("wage ~ educ + exper", data.head(40)).fit()
    measures = outliers_influence.OLSInfluence(result)
    yield from (measures.hat_matrix_diag, measures.cooks_distance[0], measures.resid_press)


def graphics(smf, data):
    result = smf.ols("wage ~ educ + exper", data.head(40)).fit()
    for draw in (
        lambda: sm.graphics.plot_fit(result, "educ"),
        lambda: sm.graphics.influence_plot(result),
        lambda: sm.graphics.plot_leverage_resid2(result),
        lambda: sm.graphics.plot_ccpr(result, "educ"),
        lambda: sm.graphics.plot_partregress_grid(result),
        lambda: sm.graphics.plot_regress_exog(result, "educ"),
    ):
        axes = draw().axes[0]
        yield axes.lines[0].get_xydata() if axes.lines else axes.collections[0].get_offsets().data
        plt.close("all")


LIKELIHOOD = ["params", "bse", "pvalues", "llf", "aic", "df_model", "df_resid", "fittedvalues"]


def binary(smf, data):
    for model in (smf.logit, smf.probit):
        result = model("married ~ educ + exper + sex", data=data).fit(disp=0, maxiter=99, tol=1e-12)
        names = (*LIKELIHOOD, "bic", "llnull", "llr", "prsquared", "resid_dev", "resid_pearson")
        yield from (getattr(result, name) for name in names)
        yield from (result.pred_table(), result.pred_table(0.7), result.predict(data.head()))
        yield from (result.summary2().tables[1], np.exp(result.conf_int()))
        yield result.wald_test_terms(scalar=True).table.astype(float)
        yield result.resid_generalized
        yield from (curve(result.fittedvalues) for curve in (result.model.cdf, result.model.pdf))


def margins(smf, data):
    for model in (smf.logit, smf.probit, smf.poisson):
        result = model("married ~ educ + exper + I(exper**2) + sex", data).fit(disp=0)
        for options in ({}, {"at": "mean"}, {"at": "median"}, {"dummy": True}):
            yield result.get_margeff(**options).summary_frame()


def counts(smf, data):
    result = smf.poisson("numdep ~ educ + sex", data, exposure=data["w"]).fit(method="newton")
    yield from (getattr(result, name) for name in LIKELIHOOD)
    model = smf.glm("numdep ~ educ + sex", data, family=sm.families.Poisson(), offset=data["w"])
    result = model.fit(tol=1e-13)
    names = (*LIKELIHOOD, "deviance", "pearson_chi2", "null_deviance", "bic_llf", "resid_deviance")
    yield from (getattr(result, name) for name in names)
    yield result.resid_working
    yield [result.pseudo_rsquared(), result.pseudo_rsquared("mcf")]
    yield model.fit(scale="X2", tol=1e-13).bse


def families(smf, data):
    often, log = data["numdep"] + 1, sm.families.links.Log()
    data = data.assign(no=often, yes=data["tenure"], wed=data["married"] == 1)
    for formula, options in (
        ("wage ~ educ + job", {}),
        ("wage ~ educ + job", {"family": sm.families.Gamma(log), "var_weights": data["w"]}),
        ("married ~ educ + job", {"family": sm.families.Binomial(), "freq_weights": often}),
        ("yes + no ~ educ + job", {"family": sm.families.Binomial()}),
        ("sex ~ educ + job", {"family": sm.families.Binomial()}),
        ("wed ~ educ + job", {"family": sm.families.Binomial()}),
        ("I(wage > 5) ~ educ", {"family": sm.families.Binomial()}),
        ("I(1 * (wage > 5)) ~ educ", {"family": sm.families.Binomial()}),
        ("tenure ~ educ + job", {"family": sm.families.NegativeBinomial()}),
        ("tenure ~ educ + job", {"family": sm.families.NegativeBinomial(alpha=0.5)}),
    ):
        result = smf.glm(formula, data, **options).fit(tol=1e-13)
        yield from (result.params, result.bse, result.deviance)


def negative_binomial(smf, data):
    model = smf.negativebinomial("tenure ~ educ + sex", data)
    result = model.fit(disp=0, method="newton", start_params=[1.5, 0.5, 0, 1.5], maxiter=200)
    yield from (result.params.iloc[:3], result.llf)


def multinomial(smf, data):
    coded = data.assign(kind=pd.factorize(data["job"])[0])
    result = smf.mnlogit("kind ~ educ + sex", coded).fit(disp=0)
    yield from (result.params, result.bse, result.llf, np.asarray(result.pred_table()))


def resistant(smf, data):
    model = smf.rlm("wage ~ educ + sex", data, M=sm.robust.norms.HuberT())
    result = model.fit(tol=1e-13, maxiter=500, conv="coefs")
    yield from (result.params, result.bse)


def quantiles(smf, data):
    result = smf.quantreg("wage ~ w + exper + sex", data).fit(q=0.31, max_iter=9000, p_tol=1e-12)
    yield from (result.fittedvalues, result.prsquared)


def mixed(smf, data):
    model = smf.mixedlm("wage ~ educ + sex", data, groups=data["job"])
    result = model.fit(method="bfgs", gtol=1e-10)
    yield from (result.fe_params, result.llf, result.scale, result.cov_re)


# Iterative fits agree as far as statsmodels converges.
SCRIPTS = dict.fromkeys([
    fitting, robust_errors, hypotheses, predicting, influence, positions, labels, arguments,
    anova_tables, nested_anova, members, statsmodels_functions, statsmodels_anova,
    serial_correlation, statsmodels_influence, graphics,
], 1e-7) | dict.fromkeys([
    binary, margins, counts, families, negative_binomial, multinomial, resistant, quantiles, mixed,
], 1e-5)  # fmt: skip


@pytest.mark.parametrize("script", SCRIPTS)
def test_both_libraries_give_the_same(wages, script):
    with warnings.catch_warnings(action="ignore"):
        found = [list(script(smf, wages)) for smf in (regkit, statsmodels.formula.api)]
    for step, (ours, theirs) in enumerate(zip(*found, strict=True)):
        print(step)
        if all(isinstance(own, pd.Series | pd.DataFrame) for own in (ours, theirs)):
            assert [list(axis) for axis in ours.axes] == [list(axis) for axis in theirs.axes]
        if isinstance(theirs, str):
            assert ours == theirs
        else:
            close(ours, theirs, SCRIPTS[script], 1e-12)
