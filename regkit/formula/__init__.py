"""From a formula's text to a frozen plan of the model's columns."""
