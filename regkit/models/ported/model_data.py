"""What statsmodels' own functions look for in a ported model. Only this module imports patsy."""

from typing import Any

import numpy as np
import pandas as pd

from regkit.errors import RegkitError
from regkit.models.base import Estimator


class ModelData:
    """A model's ``data``."""

    def __init__(self, model: Estimator) -> None:
        self._model, self.ynames = model, model.endog_names
        self.xnames = self.param_names = model.exog_names

    @property
    def frame(self) -> pd.DataFrame:
        return self._model._rows.table.frame()

    @property
    def row_labels(self) -> pd.Index:
        return self._model._rows.index

    @property
    def orig_exog(self) -> pd.DataFrame:
        return pd.DataFrame(self._model.exog, self.row_labels, self.xnames)

    @property
    def orig_endog(self) -> pd.DataFrame:
        return pd.DataFrame({self.ynames: self._model.endog}, self.row_labels)

    @property
    def model_spec(self) -> Any:
        """patsy's account of the columns. Only code that has patsy already has a use for it."""
        import patsy  # type: ignore[import-untyped]

        rows = self._model._rows
        used = self.frame.iloc[slice(None) if rows.positions is None else rows.positions]
        names = patsy.EvalEnvironment([dict(rows.design.scope), {"np": np, "numpy": np}])
        found = patsy.dmatrix(rows.design.formula.written("_").partition("~")[2], used, names)
        own = self._model.exog
        if found.shape != own.shape or not np.allclose(found, own):
            raise RegkitError("patsy reads this formula differently. Use rk.anova_lm and predict.")
        return found.design_info

    design_info = model_spec
