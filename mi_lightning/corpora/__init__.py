"""Corpora: recordings or feature rows, with their speakers and typed columns."""
