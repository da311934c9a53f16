"""Models of the same rows, in the order of an information criterion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from regkit.errors import RegkitError, check_choice, listing
from regkit.fit import Fit
from regkit.sample.matching import matching_order


def ranking(fits: Sequence[Fit], names: Sequence[str], criterion: str) -> pd.DataFrame:
    check_choice("criterion", criterion, ("aic", "bic"))
    for fit in fits[1:]:
        matching_order(fits[0].sample("Comparing models"), fit.sample("Comparing models"))
    if len({fit.is_discrete for fit in fits}) > 1:
        raise RegkitError(
            "Some of the likelihoods are probabilities and some are densities, so they cannot be "
            "compared. Rank each kind by itself, or compare them with cross_validate."
        )
    fits = [fit.for_ranking for fit in fits]
    table = pd.DataFrame([fit.statistics for fit in fits], names).reindex(
        columns=["df", "llf", "aic", "bic"]
    )
    table["df"] = [fit.df + fit.nuisance_df for fit in fits]
    if len(undefined := table.index[table["llf"].isna()]):
        raise RegkitError(
            f"{listing(undefined)} has no likelihood: it fits perfectly, or its estimator gives "
            "none. Leave it out."
        )
    table = table.sort_values(criterion, kind="stable")
    delta = table[criterion] - table[criterion].iloc[0]
    return table.assign(delta=delta, weight=np.exp(-delta / 2) / np.exp(-delta / 2).sum())
