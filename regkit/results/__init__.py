"""The user's result: a thin face on the fit record, one file for each group of methods."""

from regkit.results.checking import Checking
from regkit.results.plotting import Plotting
from regkit.results.showing import Showing
from regkit.results.testing import Testing


class Result(Testing, Checking, Showing, Plotting):
    """A fitted model. It never changes, whatever happens to the data afterwards.

    Names follow statsmodels. See docs/estimators.md for the full list.

    Examples
    --------
    >>> result = rk.OLS("wage ~ educ + exper", data).fit()
    >>> result.params.index.tolist()
    ['Intercept', 'educ', 'exper']
    """
