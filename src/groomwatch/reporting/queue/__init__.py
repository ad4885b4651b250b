"""Renderers of the review queue."""
