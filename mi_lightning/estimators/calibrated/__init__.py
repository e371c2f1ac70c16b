"""The default estimator. docs/method.md describes it."""
