"""Training of the built-in signal classifiers. `benchmarks/compile_signals.py` is the entry point."""
