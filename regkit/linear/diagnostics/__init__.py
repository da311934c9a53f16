"""Checks of a fit: collinearity, influence and residual tests."""
