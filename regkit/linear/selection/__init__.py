"""Searches over whole terms, and comparisons of what they find."""
