"""A generated corpus of harmless chat between adults, in which the positive class is a scammer."""

from groomwatch.demo_corpus.generator import generate_demo_corpus

__all__ = ["generate_demo_corpus"]
