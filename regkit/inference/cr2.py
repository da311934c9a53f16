"""The Bell-McCaffrey cluster covariance of a fit, with its own reference distributions."""

import numpy as np

from regkit.fit import Covariance, Fit
from regkit.inference.fixed_effects import absorption_of
from regkit.inference.lone_clusters import with_lone_clusters
from regkit.inference.projection import leverage_rounding, score_factors
from regkit.inference.scores import Scores
from regkit.linalg.bias_reduction import cr2
from regkit.sample.labels import check_clusters, group_codes


def bell_mccaffrey(fit: Fit, name: str) -> Covariance:
    rows = fit.sample("CR2").in_memory("CR2")
    codes, levels = group_codes(rows, name, "cluster label")
    absorption = absorption_of(fit) if fit.absorbed else None
    clusters = len(np.unique(codes[~absorption.singletons])) if absorption else len(levels)
    check_clusters([name], [clusters])
    scoring = Scores(fit, raw=False)
    q, residuals = score_factors(fit)
    scoring.note_exact(q, residuals)
    # Least squares takes equal variance as the working model, and other models their own.
    weights = rows.precisions if scoring.sampling.counts_df else None
    meat, reference = cr2(q, residuals, codes, weights, absorption, leverage_rounding(fit))
    covariance = scoring.covariance(
        f"CR2 by {name} ({clusters:,}), Satterthwaite df",
        meat,
        scoring.exact_rows,
        clusters=clusters,
        reference=reference,
    )
    return with_lone_clusters(fit, covariance, {name: None})
