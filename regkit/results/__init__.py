"""What users hold after a fit: a class for each kind of model, with the members that it has."""

from regkit.results import classes, glm, instrumental, linear, mixed, penalised, robust

# Importing a class is what makes it known.
__all__ = [
    "classes",
    "glm",
    "instrumental",
    "linear",
    "mixed",
    "penalised",
    "robust",
]
