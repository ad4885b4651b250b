"""Ranking of corpora that are too large for memory, one partition at a time."""
