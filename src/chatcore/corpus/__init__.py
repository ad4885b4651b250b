"""Corpora and their labels, with splits, partitions and writers."""
