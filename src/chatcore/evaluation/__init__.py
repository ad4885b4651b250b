"""Runs, metrics, the bootstrap and the evaluator."""
