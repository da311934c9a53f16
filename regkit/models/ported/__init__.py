"""The lower-case models, which take statsmodels' arguments and order terms as it does."""
