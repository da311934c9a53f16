import numpy as np
import pytest
from support import R, both_kinds, close, refuses, warns, weighted

import regkit as rk


def fits(data, *formulas, **options):
    return [rk.OLS(formula, data).fit(**options) for formula in formulas]


@both_kinds
def test_a_chain_matches_anova_in_r(wages, kind):
    formulas = ["wage ~ educ + exper + job", "wage ~ educ", "wage ~ educ + exper"]
    results = [weighted(kind, formula, wages).fit() for formula in formulas]
    comparison = rk.compare(*results)
    close(comparison.table.iloc[:, :6], R[kind]["chain"])
    close(comparison.table["aic_change"].iloc[-1], results[0].aic - results[2].aic)
    assert (comparison.df_num, comparison.df_denom) == (3, 520)


@both_kinds
@pytest.mark.parametrize("small", ["wage ~ educ", "wage ~ I(3 * educ - 1)"])
def test_a_robust_comparison_matches_waldtest(wages, kind, small):
    results = [
        weighted(kind, f, wages).fit(cov_type="HC3") for f in (small, "wage ~ educ + exper + job")
    ]
    comparison = rk.compare(*results)
    close([comparison.statistic, comparison.pvalue], R[kind]["wald"], 1e-8)
    assert "HC3" in str(comparison)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ cl", "y ~ C(cl)"),
        ("y ~ x + I(x**2)", "y ~ poly(x, 3)"),
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ offset(x)", "y ~ x"),
        ("y ~ 0 + x", "y ~ x"),
        ("y ~ 1", "y ~ 0 + g"),
        ("y ~ x", "y ~ x | g"),
        ("y ~ x | g", "y ~ x | g + h"),
        ("y ~ x | g", "y ~ x + g + z"),
    ],
)
def test_nesting_is_by_column_space(sim, small, large):
    a, b = fits(sim, small, large)
    close(rk.compare(a, b).statistic, (a.ssr - b.ssr) / (a.df_resid - b.df_resid) / b.scale)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ x", "y ~ z + g"),
        ("y ~ x", "y ~ I(x + 1e-5 * k) + z"),
        ("y ~ 1", "y ~ 0 + x + z"),
        ("y ~ offset(z)", "y ~ x"),
        ("y ~ x | h", "y ~ x + z | g"),
    ],
)
def test_models_that_are_not_nested_are_refused(sim, small, large):
    with refuses("not nested"):
        rk.compare(*fits(sim, small, large))


def test_the_values_count_and_not_the_names(sim):
    small, large = fits(sim, "y ~ x", "y ~ x + z")
    with refuses("not nested"):
        rk.compare(fits(sim.assign(x=sim.k), "y ~ x")[0], large)
    with refuses("different values of 'y'"):
        rk.compare(fits(sim.assign(y=sim.k), "y ~ x")[0], large)
    with refuses("different rows"):
        rk.compare(fits(sim.iloc[1:], "y ~ x")[0], fits(sim.iloc[:-1], "y ~ x + z")[0])
    shuffled = fits(sim.sample(frac=1, random_state=0), "y ~ x")[0]
    close(rk.compare(shuffled, large).statistic, rk.compare(small, large).statistic)


def test_the_same_count_of_different_rows_is_refused(sim):
    sim.loc[0, "z"], sim.loc[1, "w"] = np.nan, np.nan
    with refuses("different rows"):
        rk.compare(*fits(sim, "y ~ z", "y ~ w + x"))


def test_correlated_errors_must_be_the_same(sim):
    def gls(formula, rho):
        return rk.GLS(formula, sim, sigma=rk.AR1(rho)).fit()

    large = gls("y ~ x + z", None)
    with refuses("full.rho"):
        rk.compare(gls("y ~ x", None), large)
    close(rk.compare(gls("y ~ x", large.rho), large).statistic, large.tvalues["z"] ** 2)


def test_degenerate_comparisons(sim):
    with refuses("nothing to test"):
        rk.compare(*fits(sim, "y ~ x", "y ~ I(2 * x)"))
    with refuses("at least 2"):
        rk.compare(*fits(sim, "y ~ x"))
    with refuses(r"\.fit\(\)"):
        rk.compare(rk.OLS("y ~ x", sim), rk.OLS("y ~ x + z", sim))
    with warns("no residual variance"):
        assert np.isnan(
            rk.compare(*fits(sim.assign(y=sim.x + sim.z), "y ~ x", "y ~ x + z")).statistic
        )
