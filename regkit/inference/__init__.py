"""Standard errors, tests, predictions and effects: functions of a fit record."""
