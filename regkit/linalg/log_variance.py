"""A log-linear model of squared residuals, in which blocks that explain nothing vanish."""

import numpy as np
import scipy

from regkit.arrays import Array

# A number enters as a broken line through the means of this many bins, narrower in the tails.
_BINS, _TAIL_SCORE, _LEAST_IN_TAIL = 14, 2.2, 3
# The line is a sum of so many cosines along the bins, the quicker ones shrunk more.
_WAVES = 8
# Values closer than this share of their range are one.
_SAME = 1e-6
# A square counts as at most this many times its variance, so that no row decides the shape.
_MOST_RATIO = 10.0
# The steps are always as many, so the result is a smooth function of the data. None moves a row's
# log variance by more than the longest.
_STEPS, _LONGEST_STEP = 40, 1.5
# A block pays for this many parameters more than it uses, which noise seldom can.
_ENTRY_COST = 0.25
# The variance of a squared normal is 2; less than this is taken for luck.
_LEAST_DISPERSION = 1.5
# What was fitted makes a new row's square larger than the sample's, and its tails longer.
_ALLOWANCE = 2.0
# A block's precision stops here, where it has vanished.
_VANISHED = 1e12
# Few rows cannot rule a pattern out. For the doubt, up to this many blocks may hide one of this
# precision, which moves the log variance by about a half.
_HIDING, _HIDDEN_PRECISION = 4, 4.0


def broken_line(values: Array, counts: Array) -> tuple[Array, Array] | None:
    """Knots, and a row of basis values for each; None for a number with at most two values."""
    low, high = values.min(), values.max()
    same = _SAME * (high - low)
    if not ((values > low + same) & (values < high - same)).any():
        return None
    order, total = np.argsort(values), counts.sum()
    tail = min(_LEAST_IN_TAIL / total, 1 / _BINS)
    normal = scipy.special.ndtr(np.linspace(-_TAIL_SCORE, _TAIL_SCORE, _BINS - 1))
    edges = total * np.concatenate([[0], tail + (1 - 2 * tail) * normal, [1]])
    mass, sums = (np.append(0, v[order].cumsum()) for v in (counts, counts * (values - low)))
    means = np.diff(np.interp(edges, mass, sums)) / np.diff(edges)
    waves = np.arange(1, _WAVES + 1)
    basis = np.cos(np.outer(np.linspace(0, np.pi, _BINS), waves)) / waves
    firsts = np.flatnonzero(np.diff(means, prepend=-np.inf) > same)
    merged = np.add.reduceat(basis, firsts) / np.diff(firsts, append=_BINS)[:, None]
    return low + means[firsts], merged


def whitening(columns: Array, counts: Array) -> Array:
    """What makes centred columns uncorrelated with variance 1, whatever their coding."""
    centred = (columns - np.average(columns, 0, counts)) * np.sqrt(counts / counts.sum())[:, None]
    sizes = np.sqrt(np.average(columns**2, 0, counts))
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh((centred / sizes).T @ (centred / sizes))
    kept = values > _SAME**2
    return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]


def fit_log_variance(
    blocks: list[Array], squares: Array, counts: Array
) -> tuple[float, list[Array], float]:
    """The constant and each block's coefficients, by a gamma regression with a ridge penalty; and
    the doubt, which is the mean squared error of a row's log variance.

    Each block's penalty is set by its evidence (MacKay, 1992). The constant matches the
    squares' mean, with an allowance for what was fitted.
    """
    widths, total = [block.shape[1] for block in blocks], counts.sum()
    x, owner = np.hstack(blocks), np.repeat(np.arange(len(blocks)), widths)
    means = counts @ x / total
    x -= means
    products, precisions = (x.T * counts) @ x, np.ones(len(blocks))
    slopes, index = np.zeros(x.shape[1]), np.zeros(len(x))
    for _ in range(_STEPS):
        ratios = squares * np.exp(-index)
        ratios = np.minimum(ratios / (counts @ ratios / total), _MOST_RATIO)
        ratios /= counts @ ratios / total
        dispersion = max(counts @ (ratios - 1) ** 2 / total, _LEAST_DISPERSION)
        inverse = np.linalg.inv(products / dispersion + np.diag(precisions[owner]))
        step = inverse @ ((counts * (ratios - 1)) @ x / dispersion - precisions[owner] * slopes)
        move = x @ step
        share = _LONGEST_STEP / max(np.abs(move).max(), _LONGEST_STEP)
        slopes, index = slopes + share * step, index + share * move
        used = np.bincount(owner, 1 - precisions[owner] * inverse.diagonal(), len(blocks))
        sizes = np.bincount(owner, slopes**2, len(blocks))
        precisions = (used + _ENTRY_COST) / (sizes + 1 / _VANISHED)
    noise = _ALLOWANCE * dispersion * used.sum() / total
    level = counts @ (squares * np.exp(-index)) / total * (1 + noise)
    seen, hidden = (
        np.trace(np.linalg.solve(products / dispersion + np.diag(each[owner]), products)) / total
        for each in (precisions, np.minimum(precisions, _HIDDEN_PRECISION))
    )
    doubt = float(seen + (hidden - seen) * min(_HIDING / len(blocks), 1))
    return float(np.log(level) - means @ slopes), np.split(slopes, np.cumsum(widths)[:-1]), doubt
