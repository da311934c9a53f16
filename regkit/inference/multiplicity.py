"""p-values corrected for the number of tests."""

import numpy as np

from regkit.arrays import Array
from regkit.errors import check_choice

_METHODS = ("bonferroni", "sidak", "holm", "holm-sidak", "fdr_bh", "fdr_by")
_SHORT = {"b": "bonferroni", "bonf": "bonferroni", "s": "sidak", "h": "holm", "hs": "holm-sidak"}


def corrected(pvalues: Array, method: str) -> Array:
    """By one of statsmodels' names for the method. A NaN is no test."""
    check_choice("method", method, (*_METHODS, *_SHORT))
    method, count = _SHORT.get(method, method), np.count_nonzero(~np.isnan(pvalues))
    order = np.argsort(pvalues)[:count]
    p, ranks = pvalues[order], np.arange(1, count + 1)
    if method.startswith("fdr"):
        price = count * (np.sum(1 / ranks) if method == "fdr_by" else 1)
        p = np.minimum.accumulate((p * price / ranks)[::-1])[::-1]
    else:
        tests = count + 1 - ranks if "holm" in method else count
        with np.errstate(divide="ignore"):
            p = -np.expm1(tests * np.log1p(-p)) if "sidak" in method else p * tests
        p = np.maximum.accumulate(p)
    found = np.full(len(pvalues), np.nan)
    found[order] = np.minimum(p, 1.0)
    return found
