"""The likelihood of a linear mixed model and its maximum, from cross-products alone."""
