"""Benchmark plans, and their runner."""
