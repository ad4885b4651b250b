"""Formats with one message in each row."""
