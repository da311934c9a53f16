"""From rows to a fit record."""
