"""The public estimator classes: settings, and a ``fit`` that returns a result."""
