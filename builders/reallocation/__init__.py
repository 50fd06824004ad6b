"""The builders of `chartqa-conflict` and `arithmetic-degradation`."""
