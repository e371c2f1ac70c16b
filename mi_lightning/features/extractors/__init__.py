"""Feature extractors: the protocol in `base`, and one module per library."""
