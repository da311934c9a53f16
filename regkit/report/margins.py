"""Marginal effects in the shape that statsmodels gives them."""

from collections.abc import Callable

import pandas as pd

from regkit.arrays import Array
from regkit.fit import Fit
from regkit.report.numbers import percent
from regkit.report.render import Document, Renderable, Table
from regkit.report.summary import covariance_line, estimate_cells, short_formula

_HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


class Margins(Renderable):
    """Average marginal effects.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : ndarray
        In the order of the rows of `summary_frame`.

    Examples
    --------
    >>> effects = rk.Logit("I(wage > 12) ~ exper + I(exper**2)", data).fit().get_margeff()
    >>> effects.summary_frame().index.tolist()
    ['exper']
    """

    def __init__(
        self,
        fit: Fit,
        effects: Callable[..., pd.DataFrame],
        title: str = "Average marginal effects",
        method: str = "dydx",
    ) -> None:
        self._title, self._heading = title, _HEADINGS.get(method, method)
        self._effects, self._frames = effects, {0.05: effects()}
        self._details = [short_formula(fit), covariance_line(fit)]
        columns = self._frames[0.05].to_numpy(copy=True).T
        self.margeff, self.margeff_se, self.tvalues, self.pvalues = columns[:4]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects, with statsmodels' column names."""
        if alpha not in self._frames:
            self._frames[alpha] = self._effects(alpha=alpha)
        names = [self._heading, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        return self._frames[alpha].set_axis(names, axis=1).copy()

    def conf_int(self, alpha: float = 0.05) -> Array:
        """The interval of each effect."""
        return self.summary_frame(alpha).to_numpy()[:, 4:]

    def summary(self, alpha: float = 0.05) -> Document:
        """The printed table."""
        rows = [
            [
                ", ".join(map(str, label)) if isinstance(label, tuple) else label,
                *estimate_cells(*row),
            ]
            for label, *row in self.summary_frame(alpha).itertuples()
        ]
        ends = percent(alpha / 2), percent(1 - alpha / 2)
        header = ["", self._heading, "Std. error", "z", "p-value", *ends]
        return Document(self._title, self._details, [Table(header, rows, "l...r..")])

    def document(self) -> Document:
        return self.summary()
