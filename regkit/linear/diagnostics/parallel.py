"""Whether an ordered model's slopes are the same at every threshold.

As in Brant's test, each threshold has its own binary model, and their slopes are compared. Here
each is one step from the ordered fit, so none can diverge, and any link will do.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from regkit.arrays import Array
from regkit.errors import listing
from regkit.estimators.classes.links import Cumulative
from regkit.estimators.classes.record import ClassFit
from regkit.inference.collinearity import term_inflation
from regkit.inference.findings import LEVEL, Checks, Finding, Outcome, tabulated
from regkit.inference.projection import orthonormal_rows
from regkit.linalg.block import gram
from regkit.linear.diagnostics.family_tests import cluster_sums

_MOST_CONTRASTS = 1000
_MATTERS = 0.15  # between two thresholds' indexes, in a typical row, on the scale of a logit
_PROBIT_TO_LOGIT = math.pi / math.sqrt(3)


def _steps(fit: ClassFit) -> tuple[Array, list[Array]]:
    """Each threshold's step in the design's orthonormal basis, and their covariances: under the
    model, and by cluster if there are any."""
    rows, link, q = fit.rows, fit.link, orthonormal_rows(fit.one_index)
    assert isinstance(link, Cumulative)
    index, count, rank = rows.linear_index(fit.predictor).T, link.indexes, q.shape[1]
    above, below = link.curve.mean(index), link.curve.rest(index)
    misses: Array = (rows.response > np.arange(count)[:, None]) - above
    misses *= 1.0 if rows.weights is None else np.sqrt(rows.weights)
    breads = np.linalg.inv([gram(q * np.sqrt(s)[:, None]) for s in link.curve.slope(index)])
    model, precisions = np.empty((count, rank, count, rank)), rows.precisions
    for k, m in itertools.combinations_with_replacement(range(count), 2):
        shared = above[m] * below[k] * (1.0 if precisions is None else precisions)
        model[k, :, m] = breads[k] @ gram(q * np.sqrt(shared)[:, None]) @ breads[m]
        model[m, :, k] = model[k, :, m].T
    covariances = [model]
    sums = [cluster_sums(fit, q * miss[:, None]) for miss in misses]
    if sums[0] is not None:
        by_cluster = np.hstack([part @ bread for part, bread in zip(sums, breads)])
        covariances.append(gram(by_cluster).reshape(model.shape))
    return np.einsum("kab,kb->ka", breads, misses @ q), covariances


def _test(steps: Array, covariances: list[Array], loadings: Array, unit: float) -> Outcome:
    """That some combinations are equal at every threshold, by the more cautious covariance."""
    basis = np.linalg.qr(loadings.T)[0].T
    contrasts = np.kron(np.diff(np.eye(len(steps)), axis=0), basis)
    gaps, own = contrasts @ steps.ravel(), steps @ basis.T
    statistic = min(
        float(gaps @ np.linalg.pinv(contrasts @ v.reshape(steps.size, -1) @ contrasts.T) @ gaps)
        for v in covariances
    )
    size = np.linalg.norm(own[:, None] - own, axis=2).max() * unit
    return Outcome.chi_square(statistic, len(gaps), size)


def _multinomial(fit: ClassFit) -> str:
    formula, reader = fit.design.formula, fit.rows.reader
    text = replace(formula, offsets=()).written()
    settings = "".join(
        f", {role}={name!r}"
        for role, name in (("weights", reader.weights), ("frequencies", reader.frequencies))
        if name in fit.rows.table.names
    )
    subset = ", subset=result.resid.index" * bool(reader.filters)
    return f"rk.MNLogit({text!r}, data{settings}{subset}).fit()  # slopes for each class"


def examine(fit: ClassFit) -> Checks:
    fit.source.in_memory("diagnose")
    columns, design = fit.columns, fit.design
    found, findings, notes = {"parallel_slopes": Outcome()}, [], []
    if fit.edges is None and 0 < (fit.link.indexes - 1) * (columns.rank - 1) <= _MOST_CONTRASTS:
        steps, unit = _steps(fit), columns.weight**-0.5
        found["parallel_slopes"] = test = _test(*steps, columns.basis[columns.kept[1:]], unit)
        for label, own in zip(design.formula.labels, design.term_columns):
            if len(own := np.intersect1d(own, columns.kept)):
                found[f"parallel {label}"] = _test(*steps, columns.basis[own], unit)
        least = _MATTERS / (_PROBIT_TO_LOGIT if "probit" in fit.link.name else 1)
        if test.pvalue < LEVEL and test.size > least:
            terms = sorted(list(found)[1:], key=lambda name: found[name].pvalue)
            worst = [name for name in terms if found[name].pvalue < LEVEL] or terms[:1]
            names = listing([name.removeprefix("parallel ") for name in worst], quote=False)
            text = (
                f"The effects differ from one threshold to another, most clearly for {names}. "
                "Each slope is then a kind of average."
            )
            findings.append(Finding("non_parallel_slopes", text, [_multinomial(fit)]))
    else:
        notes.append(
            "The test of parallel slopes needs a slope, three classes, no separation, and at most "
            f"{_MOST_CONTRASTS:,} contrasts."
        )
    found["vif"] = Outcome.inflation(term_inflation(fit)["adjusted"] ** 2)
    return Checks(tabulated(found), findings, notes=notes)
