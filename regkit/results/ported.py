"""statsmodels' names for what results have. A result looks here for any name that it lacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.errors import RegkitError, Unavailable, check_choice, check_level, checking_keywords
from regkit.estimators.linear_fit import LinearFit
from regkit.fit import Fit
from regkit.inference import wald
from regkit.inference.distributions import chi2_pvalue
from regkit.inference.multiplicity import corrected
from regkit.inference.prediction import linear_predictor
from regkit.report.ported import Frames, retitled

_ROBUST = ("HC0", "HC1", "HC2", "HC3")
_LEFT_OUT = {
    "remove_data": "save(path) writes a model without its rows",
    "load": "use rk.load(path)",
    "mle_retvals": "a fit that does not converge is refused, so there is nothing to check",
    "fit_history": "a fit that does not converge is refused, so there is nothing to check",
    "bic_deviance": "bic is that of the likelihood",
    "el_test": "use bootstrap() for a test that assumes no distribution",
    "conf_int_el": "use bootstrap().conf_int()",
    "score_test": "use add1(terms), or rk.compare with the larger model",
    "get_distribution": "use predict(), with scipy.stats for the distribution",
    "resid_anscombe": "use resid_deviance, which is close to it",
    "diagn": "use diagnose().tests",
    "null": "fit the model with 1 as its only term, and use mu",
    "plot_partial_residuals": "use plot_effect(column)",
    "plot_ceres_residuals": "use plot_effect(column)",
    "lnalpha": "use np.log(result.dispersion)",
    "bcov_scaled": "use cov_params()",
    "get_hat_matrix_diag": "use get_influence().hat_matrix_diag",
}


class _Members:
    def __init__(self, result: Any) -> None:
        self._result, self._fit = result, result._fit


class _WithErrors(_Members):
    converged = True  # a fit that does not converge is refused

    @property
    def k_constant(self) -> int:
        return int(self._fit.spans_constant)

    @property
    def _letter(self) -> str:
        return "z" if wald.joint_df(self._fit) == np.inf else "t"

    @checking_keywords
    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
    ) -> Frames:
        """The summary, whose ``tables`` are frames: the statistics, then the coefficients."""
        document = retitled(self._result.summary(alpha), title, yname, xname, slim=False)
        ends = f"[{alpha / 2}", f"{1 - alpha / 2}]"
        columns = ["Coef.", "Std.Err.", self._letter, f"P>|{self._letter}|", *ends]
        index = self._fit.index if xname is None else list(xname)
        table = pd.DataFrame(wald.coefficients(self._fit).table(alpha), index, columns)
        return Frames(document, [pd.DataFrame(document.tables[0].data), table])

    @checking_keywords
    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool | None = True,
    ) -> Frames:
        """That each term's coefficients are zero, as they are coded; the frame is ``table``."""
        fit, use_f = self._fit, self._letter == "t"
        unit, labels = np.eye(len(fit.names)), (*fit.design.formula.labels, "Intercept")
        owned = {labels[t]: unit[fit.owners == t] for t in dict.fromkeys(fit.owners.tolist())}
        tested = [pair for pair in owned.items() if len(pair[1]) > skip_single]
        for part in combine_terms or ():
            inside = [part in labels[t] for t in fit.owners]
            tested.append((part, unit[inside]))
        tested += extra_constraints or ()
        tests = [self._result.wald_test(matrix, use_f=use_f) for _, matrix in tested]
        table = pd.DataFrame(
            [(t.statistic, t.pvalue, t.df_num, float(t.df_denom)) for t in tests],
            [label for label, _ in tested],
            ["statistic", "pvalue", "df_constraint", "df_denom"],
        ).iloc[:, : 3 + use_f]
        letter = "F" if use_f else "chi2"
        names = [letter, f"P>{letter}", "df constraint", "df denom"][: 3 + use_f]
        return Frames.of("Wald tests by term", table.set_axis(names, axis=1), table=table)

    @checking_keywords
    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> Frames:
        """Differences between one factor's levels, as it is coded; see ``result_frame``."""
        design = self._fit.design
        (term,) = design.formula.find(term_name, "term_name")
        first, *others = design.formula.terms[term]
        levels = design.variables[first].levels
        if others or levels is None or len(self._fit.names) != len(design.names):
            raise RegkitError(f"{term_name} must be one factor of one equation. Use pairwise(by).")
        names = list(levels if factor_labels is None else factor_labels)
        if len(names) != len(levels):
            raise RegkitError(f"factor_labels needs a label for each of the {len(levels)} levels.")
        coding, columns = np.zeros((len(levels), len(design.names))), design.term_columns[term]
        own = design._contrast(design.variables[first], len(columns) < len(levels))
        matrix = np.eye(len(levels))[:, own.chosen] if own.matrix is None else own.matrix.toarray()
        coding[:, np.isin(self._fit.names, np.take(design.names, columns))] = matrix
        a, b = np.triu_indices(len(levels), 1)
        labels = [f"{names[j]}-{names[i]}" for i, j in zip(a, b)]
        table = self._result.t_test(coding[b] - coding[a]).summary_frame().set_axis(labels)
        plain = table["P>|t|"].to_numpy()
        table = table.rename(columns={"t": self._letter, "P>|t|": f"P>|{self._letter}|"})
        for name in [method] if isinstance(method, str) else method:
            table[f"pvalue-{name}"] = pvalues = corrected(plain, name)
            table[f"reject-{name}"] = pvalues <= alpha
        parts = {"contrasts": coding[b] - coding[a], "contrast_labels": labels}
        return Frames.of(f"Pairs of {term_name}", table, result_frame=table, **parts)


def _covariance_under(kind: str) -> Any:
    return property(lambda self: self._result.get_robustcov_results(kind).cov_params().to_numpy())


class _LeastSquares(_Members):
    cov_HC0, cov_HC1, cov_HC2, cov_HC3 = map(_covariance_under, _ROBUST)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        loadings = (
            self._fit.root.loadings * np.where(np.isnan(self._fit.params), np.nan, 1)[:, None]
        )
        return pd.DataFrame(loadings @ loadings.T, self._fit.index, self._fit.index)

    @property
    def eigenvals(self) -> Array:
        """Of the weighted cross-products, largest first."""
        if self._fit.root.rank < len(self._fit.params):
            raise RegkitError("Some columns are collinear. Leave them out; diagnose() names them.")
        return np.linalg.svd(self._fit.root.loadings, compute_uv=False)[::-1] ** -2.0

    @checking_keywords
    def compare_lm_test(
        self, restricted: Any, demean: bool = True, use_lr: bool = False
    ) -> tuple[float, float, float]:
        """The Lagrange multiplier statistic, its p-value and df, under classical errors."""
        if self._result.cov_type != "nonrobust" or use_lr:
            raise RegkitError("This test is for classical errors, without use_lr. Use rk.compare.")
        df = self._result.compare_f_test(restricted)[2]
        statistic = self._result.nobs * (1 - self._result.ssr / restricted.ssr)
        return statistic, float(chi2_pvalue(statistic, df)), df

    @checking_keywords
    def info_criteria(self, crit: str, dk_params: int = 0) -> float:
        """AIC, BIC or Hannan and Quinn's criterion, with `dk_params` more parameters."""
        size = np.log(self._result.nobs)
        prices = {"aic": 2, "bic": size, "hqic": 2 * np.log(size)}
        check_choice("crit", crit := crit.lower(), prices)
        count = self._result.aic / 2 + self._result.llf + dk_params
        return float(prices[crit] * count - 2 * self._result.llf)


class _Likelihood(_Members):
    @property
    def resid_dev(self) -> pd.Series:
        return self._result.resid_deviance

    @property
    def resid_working(self) -> pd.Series:
        fit = self._result._verified
        return self._result.resid / fit.link.slope(linear_predictor(fit, fit.rows))

    @property
    def bic_llf(self) -> float:
        return self._result.bic

    @checking_keywords
    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Cox and Snell's ("cs") or McFadden's ("mcf")."""
        check_choice("kind", kind := kind.lower(), ("cs", "cox-snell", "lr", "mcf", "mcfadden"))
        llf, null = self._result.llf, self._result.llnull
        return 1 - llf / null if "mcf" in kind else -np.expm1(2 * (null - llf) / self._result.nobs)


class _Binary(_Members):
    @property
    def resid_generalized(self) -> pd.Series:
        fit = self._result._verified
        tails, rows = fit.link.tails(linear_predictor(fit, fit.rows)), fit.rows
        return pd.Series(
            np.where(rows.response, tails.slope_over_p, -tails.slope_over_q), rows.index
        )

    @checking_keywords
    def pred_table(self, threshold: float = 0.5) -> Array:
        """Counts by the observed outcome (the rows) and the predicted one."""
        rows = self._result._verified.source.in_memory("pred_table")
        cells = 2 * rows.response.astype(np.intp) + (self._result.predict().to_numpy() > threshold)
        return np.bincount(cells, rows.frequencies, 4).reshape(2, 2).astype(float)


_SERVED: dict[type[_Members], Callable[[Fit], bool]] = {
    _WithErrors: lambda fit: fit.sampling is not None,
    _LeastSquares: lambda fit: isinstance(fit, LinearFit) and fit.sampling is not None,
    _Likelihood: lambda fit: fit.has_family,
    _Binary: lambda fit: fit.has_family and fit.is_binary,
}


class Unlabelled:
    """A result with arrays for its Series and frames, for statsmodels' own functions."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_result"), name)
        return found.to_numpy() if isinstance(found, pd.Series | pd.DataFrame) else found


def holder(result: Any, name: str) -> object | None:
    """What has this member for the result, if anything does."""
    for kind, serves in _SERVED.items():
        if name in vars(kind) and serves(result._fit):
            return kind(result)
    if name in _LEFT_OUT:
        raise Unavailable(f"A result has no {name}: {_LEFT_OUT[name]}.")
    return None


def with_covariance_matrix(result: Any, matrix: Any) -> Any:
    """The result under the covariance that has this matrix."""
    for kind in (None, *_ROBUST):
        found = result.get_robustcov_results(kind) if kind else result
        own = found.cov_params().to_numpy()
        # Equal but for rounding, on the scale of correlations.
        slack = 1e-10 * np.sqrt(np.outer(own.diagonal(), own.diagonal()))
        if np.shape(matrix) == own.shape and (np.abs(np.asarray(matrix) - own) <= slack).all():
            return found
    raise RegkitError(
        "cov_p can only be the result's cov_params(), or one of cov_HC0 to cov_HC3. For another "
        "covariance, test on get_robustcov_results(...)."
    )


def outlier_table(
    table: pd.DataFrame, method: str, alpha: float, order: bool, cutoff: float | None
) -> pd.DataFrame:
    """From the table with Bonferroni's correction."""
    check_level(alpha)
    if method != "bonf":
        table = table.iloc[:, :2].assign(
            **{f"{method}(p)": corrected(table["unadj_p"].to_numpy(), method)}
        )
    if order:
        table = table.sort_values("student_resid", key=abs, ascending=False)
    return table if cutoff is None else table[table.iloc[:, 2] < cutoff]
