"""Numerical kernels that know nothing of formulas or frames."""
