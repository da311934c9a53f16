"""Linear regression from formulas.

Examples
--------
>>> import regkit as rk
>>> full = rk.OLS("wage ~ educ + exper + C(job)", data).fit()
>>> small = rk.OLS("wage ~ educ", data).fit()
>>> rk.compare(small, full).df_num
3
"""

import importlib
import typing

from regkit.runtime import importing

with importing():
    from regkit.errors import RegkitError, RegkitWarning
    from regkit.estimators.error_structure import AR1
    from regkit.fit import Fit, Sampling
    from regkit.linalg.factor import Factor
    from regkit.links import Link
    from regkit.models.base import Estimator
    from regkit.models.least_squares import GLS, OLS, WLS
    from regkit.results.base import Result
    from regkit.sample.protocol import Sample

if typing.TYPE_CHECKING:
    from regkit.api import anova_lm, compare, cross_validate, load, plot_coefficients, rank, table
    from regkit.estimators.newton import minimise
    from regkit.models.classes import MNLogit, OrderedLogit, OrderedProbit
    from regkit.models.each import fit_each
    from regkit.models.glm import GLM, Logit, NegativeBinomial, Poisson, Probit
    from regkit.models.instrumental import IV
    from regkit.models.mixed import MixedLM
    from regkit.models.penalised import ElasticNet, Lasso, Ridge
    from regkit.models.ported.likelihood import (
        glm,
        logit,
        mnlogit,
        negativebinomial,
        poisson,
        probit,
    )
    from regkit.models.ported.linear import gls, ols, wls
    from regkit.models.ported.mixed import mixedlm
    from regkit.models.ported.robust import quantreg, rlm
    from regkit.models.robust import RLM, QuantReg
    from regkit.models.searches import best_subset, stepwise
    from regkit.testing import check_estimator

# Imported on first use, so that start-up does not grow with the models.
_MODULES = {
    "api": "anova_lm compare cross_validate load plot_coefficients rank table",
    "estimators.newton": "minimise",
    "models.classes": "MNLogit OrderedLogit OrderedProbit",
    "models.each": "fit_each",
    "models.glm": "GLM Logit NegativeBinomial Poisson Probit",
    "models.instrumental": "IV",
    "models.mixed": "MixedLM",
    "models.penalised": "ElasticNet Lasso Ridge",
    "models.ported.likelihood": "glm logit mnlogit negativebinomial poisson probit",
    "models.ported.linear": "gls ols wls",
    "models.ported.mixed": "mixedlm",
    "models.ported.robust": "quantreg rlm",
    "models.robust": "RLM QuantReg",
    "models.searches": "best_subset stepwise",
    "testing": "check_estimator",
}

__version__ = "0.2.0"

__all__ = [
    "AR1",
    "GLM",
    "GLS",
    "IV",
    "OLS",
    "RLM",
    "WLS",
    "ElasticNet",
    "Estimator",
    "Factor",
    "Fit",
    "Lasso",
    "Link",
    "Logit",
    "MNLogit",
    "MixedLM",
    "NegativeBinomial",
    "OrderedLogit",
    "OrderedProbit",
    "Poisson",
    "Probit",
    "QuantReg",
    "RegkitError",
    "RegkitWarning",
    "Result",
    "Ridge",
    "Sample",
    "Sampling",
    "anova_lm",
    "best_subset",
    "check_estimator",
    "compare",
    "cross_validate",
    "fit_each",
    "glm",
    "gls",
    "load",
    "logit",
    "minimise",
    "mixedlm",
    "mnlogit",
    "negativebinomial",
    "ols",
    "plot_coefficients",
    "poisson",
    "probit",
    "quantreg",
    "rank",
    "rlm",
    "stepwise",
    "table",
    "wls",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                value = globals()[name] = getattr(importlib.import_module(f"regkit.{module}"), name)
                return value
        raise AttributeError(f"module 'regkit' has no attribute {name!r}")
