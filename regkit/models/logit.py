"""Logistic regression."""

from regkit.models.glm import Logit

__all__ = ["Logit"]
