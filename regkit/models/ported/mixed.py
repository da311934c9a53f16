"""The lower-case name of the mixed model."""

import re
from collections.abc import Mapping
from typing import Any

from regkit.data.arguments import Frame, PerRow
from regkit.errors import RegkitError
from regkit.formula.random_terms import RandomTerm, joined
from regkit.models.base import open_data
from regkit.models.mixed import MixedLM
from regkit.models.ported.base import Ported

_NESTED_FACTOR = re.compile(r"\s*~?\s*0\s*\+\s*C\(([^(),]+)\)\s*")


class mixedlm(Ported, MixedLM):
    """`MixedLM` with statsmodels' arguments and order, and its name for the random intercept.

    Parameters
    ----------
    formula : str
        The fixed part.
    data : DataFrame
    re_formula : str, optional
        The effects that vary by group, such as ``"~x"``; by default, the intercept.
    vc_formula : dict, optional
        Factors nested in the groups, each as ``"0 + C(b)"``. With these, the groups have an
        intercept only if `re_formula` says so.
    subset : optional
    groups : str, Series or array
    **options
        As for `ols` and `MixedLM`.

    Examples
    --------
    >>> rk.mixedlm("wage ~ educ", data, groups="firm", re_formula="~educ").fit().cov_re.shape
    (2, 2)
    """

    def __init__(
        self,
        formula: str,
        data: Frame,
        re_formula: str | None = None,
        vc_formula: Mapping[str, str] | None = None,
        subset: PerRow | None = None,
        *,
        groups: PerRow | None = None,
        **options: Any,
    ) -> None:
        table, terms = open_data(formula, data), []
        if groups is not None:
            table, name = table.attach(groups, "groups")
            if re_formula is not None or not vc_formula:
                effects = (re_formula or "1").strip().removeprefix("~").strip()
                terms.append(RandomTerm(effects, (name,)))
            for text in (vc_formula or {}).values():
                if not (inner := _NESTED_FACTOR.fullmatch(text)):
                    raise RegkitError(
                        f"vc_formula takes factors, as in '0 + C(b)'; got {text!r}. Write other "
                        "terms for rk.MixedLM, as in 'y ~ x + (0 + x | g)'."
                    )
                terms.append(RandomTerm("1", (name, inner[1].strip().strip("`"))))
        elif re_formula is not None or vc_formula:
            raise RegkitError("Random effects need their groups, as in groups='school'.")
        super().__init__(joined(formula, terms), table, subset, **options)

    def fit(self, reml: bool = True, *, use_t: bool | None = None, **options: Any) -> Any:
        """Fit the model, as `MixedLM.fit` does.

        Examples
        --------
        >>> rk.mixedlm("wage ~ educ", data, groups="job").fit(reml=False, method="lbfgs").reml
        False
        """
        return super().fit(reml=reml, use_t=use_t, **options)
