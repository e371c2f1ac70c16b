"""The richer models that may replace the Gaussian one."""
