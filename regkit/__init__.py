"""Linear regression from formulas.

Examples
--------
>>> import regkit as rk
>>> full = rk.OLS("wage ~ educ + exper + C(job)", data).fit()
>>> small = rk.OLS("wage ~ educ", data).fit()
>>> rk.compare(small, full).df_num
3
"""

from regkit.api import anova_lm, compare, cross_validate, load, plot_coefficients, rank, table
from regkit.errors import RegkitError, RegkitWarning
from regkit.estimators.error_structure import AR1
from regkit.estimators.newton import minimise
from regkit.fit import Fit, Sampling
from regkit.linalg.factor import Factor
from regkit.links import Link
from regkit.models.base import Estimator
from regkit.models.classes import MNLogit, OrderedLogit, OrderedProbit
from regkit.models.each import fit_each
from regkit.models.glm import GLM, Logit, NegativeBinomial, Poisson, Probit
from regkit.models.instrumental import IV
from regkit.models.least_squares import GLS, OLS, WLS
from regkit.models.mixed import MixedLM
from regkit.models.penalised import ElasticNet, Lasso, Ridge
from regkit.models.ported import (
    glm,
    gls,
    logit,
    mixedlm,
    mnlogit,
    negativebinomial,
    ols,
    poisson,
    probit,
    quantreg,
    rlm,
    wls,
)
from regkit.models.robust import RLM, QuantReg
from regkit.models.searches import best_subset, stepwise
from regkit.results.base import Result
from regkit.sample.protocol import Sample
from regkit.testing import check_estimator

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
