"""Risk measures, confidence intervals and sequential tests, as pure functions of arrays."""
