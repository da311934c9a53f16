"""Sizes past which regkit refuses at once. docs/limits.md lists them for users."""

TERMS = 200_000
INTERACTIONS = 50_000
CATEGORICALS_IN_TERM = 8
# A cross-product matrix of this many columns takes 0.8 GB.
COLUMNS = 10_000
# Where the rows themselves must be held as a matrix: 4 GB.
CELLS = 500_000_000
# A dense sigma of this many rows takes 3.2 GB, and its factor as much again.
SIGMA_ROWS = 20_000
BASIS_COLUMNS = 500
# A spline's columns are held whole, and twice over while they are made: 4 GB.
BASIS_CELLS = CELLS // 2
# Helmert and difference contrasts fill a square of this many levels.
DENSE_CONTRASTS = 2_000
# Levels outside the largest absorbed factor, where a dense matrix of them is needed.
ABSORBED_DENSE = 5_000
# Mixed models: the random effects crossed with the largest factor, which fill dense matrices of
# 0.3 GB each; the columns of all random terms; and the sums kept by group (2 GB).
CROSSED = 6_000
RANDOM = 30
GROUP_CELLS = CELLS // 2
# The numbers that a model file spends on intervals for predictions under absorbed effects.
SAVED_EFFECT_SUMS = 1_000_000
# Best subset: candidate terms, or more of them if the models are small; their columns; and the
# subsets to try one by one where there are too few rows for bounds to help.
SUBSET_TERMS = 60
SUBSET_TERMS_IF_SMALL, SMALL_SUBSET = 100, 5
SUBSET_COLUMNS = 500
SUBSETS_UNBOUNDED = 10_000_000
# The search for a start that outliers cannot move grows with the cube of the columns.
BISQUARE_COLUMNS = 500
# Squares of larger or smaller magnitudes, and their rounding errors, leave the float64 range.
LARGEST, SMALLEST = 1e120, 1e-120
SUBGROUPS = 1_000
