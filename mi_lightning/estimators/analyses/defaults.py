"""Defaults that the command line shares with the Python API. Importing them loads no NumPy."""

DEFAULT_SELECTED_COUNT = 5
DEFAULT_POWER_RUNS = 200
