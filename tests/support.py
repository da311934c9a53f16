"""Assertions and reference values shared by the tests."""

import json
import re
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import regkit as rk

R = json.loads((Path(__file__).parent / "reference" / "expected.json").read_text())


def close(actual, expected, rtol=1e-9, atol=0.0):
    """Equal in shape and value; NaN must match NaN."""
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    assert actual.shape == expected.shape or not expected.ndim
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def same_fit(a, b, rtol=1e-9):
    assert (a.nobs, a.df_resid) == (b.nobs, b.df_resid)
    close(a.params, b.params, rtol, 1e-12)
    close(a.bse, b.bse, rtol)
    close([a.ssr, a.rsquared, a.aic], [b.ssr, b.rsquared, b.aic], rtol)


def refuses(pattern):
    return pytest.raises(rk.RegkitError, match=pattern)


def warns(pattern):
    """Expect this warning, and let others pass."""

    @contextmanager
    def context():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", rk.RegkitWarning)
            yield
        messages = [str(w.message) for w in caught if w.category is rk.RegkitWarning]
        assert any(re.search(pattern, message) for message in messages), messages

    return context()


def quietly():
    return warnings.catch_warnings(action="ignore", category=rk.RegkitWarning)


def weighted(kind, formula, data):
    """The model behind the "plain" or "weighted" reference values."""
    return rk.OLS(formula, data) if kind == "plain" else rk.WLS(formula, data, weights="w")


both_kinds = pytest.mark.parametrize("kind", ["plain", "weighted"])
