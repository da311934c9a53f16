"""The residuals' correlation over time, at any lag. No pair of rows spans a gap or two series."""

import math

import numpy as np
import pandas as pd
import scipy

from regkit import limits
from regkit.arrays import Array
from regkit.errors import RegkitError, check_count
from regkit.estimators.linear_fit import LinearFit
from regkit.inference.distributions import chi2_pvalue, f_pvalue
from regkit.inference.projection import outside
from regkit.linalg.factor import squared_norms
from regkit.linalg.subspace import span
from regkit.linear.diagnostics.residual_tests import NEW_COLUMN
from regkit.sample.time import timeline

# Each absorbed effect pulls a correlation down by 1 / n, which must stay below this many of its
# standard errors.
_MOST_BIAS = 0.5
_TRANSFORM_COST = 4  # of a period in a Fourier transform, in pairs of rows


class Serial:
    """The whitened residuals of a fit, in time order."""

    def __init__(self, fit: LinearFit, lags: int | None) -> None:
        self.fit, rows = fit, fit.source.in_memory("Measuring autocorrelation")
        if rows.frequencies is not None or not fit.ssr:
            reason = (
                "frequencies give the observations no order" if fit.ssr else "the fit is perfect"
            )
            raise RegkitError(f"Autocorrelation cannot be measured: {reason}.")
        history = fit.design.history  # it has the time and groups that AR1 was given
        names = (history.time, history.panel) if history else (None, None)
        time, group = (name if name and name in rows.table else None for name in names)
        self.order, gaps, _ = timeline(rows, time, group)
        times, starts = gaps.cumsum(), np.flatnonzero(gaps == 0)
        longest = int((times[np.append(starts[1:], 0) - 1] - times[starts]).max())
        self.lags = max(min(int(10 * math.log10(rows.count)), longest), 1) if lags is None else lags
        check_count("lags", self.lags, 1)
        if self.lags > longest:
            raise RegkitError(
                f"lags is {self.lags}, but the series spans {longest + 1} periods. Use fewer."
            )
        self.times = times + (self.lags + 1) * np.cumsum(gaps == 0)
        self.residuals = fit.whitened_residuals()

    def pairs(self, lag: int) -> tuple[Array, Array]:
        """The rows that have another so many periods before, and those others."""
        before = self.times.searchsorted(self.times - lag)
        found = self.times[before] == self.times - lag
        return self.order[found], self.order[before[found]]

    def _sums(self) -> tuple[Array, Array]:
        """For each lag, the share of the sum of squares in its products, and their number."""
        centred = self.residuals - self.residuals.mean()
        length = int(self.times[-1]) + 1 + self.lags
        if length < self.lags * len(centred) / _TRANSFORM_COST and length <= limits.CELLS / 10:
            series = np.zeros((2, scipy.fft.next_fast_len(length, real=True)))
            series[0, self.times], series[1, self.times] = centred[self.order], 1.0
            products = np.fft.irfft(np.abs(np.fft.rfft(series)) ** 2, series.shape[1])
            sums, counts = products[0, 1 : self.lags + 1], products[1, 1 : self.lags + 1].round()
        else:  # the gaps are long, or the lags few
            pairs = map(self.pairs, range(1, self.lags + 1))
            sums, counts = np.array([(centred[a] @ centred[b], len(a)) for a, b in pairs]).T
        if not counts.any():
            raise RegkitError(f"No two rows are within {self.lags} periods. Use more lags.")
        return sums / (centred @ centred), counts

    def correlations(self) -> pd.DataFrame:
        (shares, counts), lags = self._sums(), np.arange(1, self.lags + 1)
        known = np.where(counts > 0, counts, np.nan)
        # As if no pair were lost to a gap or to the start of another series.
        acf = shares * (len(self.residuals) - lags) / known
        pacf, slopes = np.empty(self.lags), np.zeros(0)
        for k in range(self.lags):  # Durbin and Levinson's recursion
            pacf[k] = (acf[k] - slopes @ acf[:k][::-1]) / (1 - slopes @ acf[:k])
            slopes = np.append(slopes - pacf[k] * slopes[::-1], pacf[k])
        columns = {"acf": acf, "pacf": pacf, "std_error": (known + lags) ** -0.5}
        return pd.DataFrame(columns | {"pairs": counts.astype(int)}, pd.Index(lags, name="lag"))

    @property
    def is_biased(self) -> bool:
        return self.fit.absorbed_rank > _MOST_BIAS * self.fit.nobs**0.5

    def _check_unbiased(self) -> None:
        if self.is_biased:
            raise RegkitError(
                "So many absorbed effects correlate the residuals by themselves, which this test "
                "would take for autocorrelation. Cluster the errors by unit, which allows for any."
            )

    def ljung_box(self, model_df: int | None) -> pd.Series:
        self._check_unbiased()
        if model_df is None:
            formula = self.fit.design.formula
            own = set(formula.expressions[0].sources)
            lagged = [e for e in formula.expressions[1:] if own.intersection(e.sources)]
            model_df = len(lagged) + (self.fit.rho is not None and self.fit.nuisance_df)
        check_count("model_df", model_df, 0)
        (shares, counts), n = self._sums(), len(self.residuals)
        statistic = n * (n + 2) * (shares[counts > 0] ** 2 / counts[counts > 0]).sum()
        if (df := np.count_nonzero(counts) - model_df) < 1:
            raise RegkitError(
                f"The model has fitted {model_df} lags, which leaves none to test. Use more lags."
            )
        found = {"statistic": statistic, "pvalue": float(chi2_pvalue(statistic, df)), "df": df}
        return pd.Series(found, name="Ljung-Box")

    def breusch_godfrey(self) -> pd.Series:
        self._check_unbiased()
        fit, rows = self.fit, self.fit.rows
        rows.check_cells(self.lags)
        lagged = np.zeros((rows.count, self.lags), order="F")
        for lag, column in enumerate(lagged.T, 1):
            now, before = self.pairs(lag)
            column[now] = self.residuals[before]
        floor = NEW_COLUMN * np.sqrt(squared_norms(lagged.T))
        lagged = rows.weigh(rows.unweighted(lagged)) if fit.absorbed else lagged
        basis = span(outside(fit, lagged), floor)
        count, share = basis.shape[1], np.square(self.residuals @ basis).sum() / fit.ssr
        if not 0 < count < fit.df_resid:
            raise RegkitError(f"The rows are too few or too far apart to test {self.lags} lags.")
        statistic, df = fit.nobs * share, fit.df_resid - count
        ratio = share / count / ((1 - share) / df)
        found = {
            "statistic": statistic, "pvalue": float(chi2_pvalue(statistic, count)), "df": count,
            "fvalue": ratio, "f_pvalue": float(f_pvalue(ratio, count, df)),
        }  # fmt: skip
        return pd.Series(found, name="Breusch-Godfrey")
