"""Tests and checks that hold for linear mixed models."""
