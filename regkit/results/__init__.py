"""What users hold after a fit: a class for each kind of model, with the members that it has."""

from regkit.results import glm, instrumental, linear, penalised

__all__ = ["glm", "instrumental", "linear", "penalised"]  # importing a class is what makes it known
