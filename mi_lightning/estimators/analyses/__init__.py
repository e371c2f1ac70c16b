"""Analyses that build on the calibrated estimator: ranking, comparisons and power."""
