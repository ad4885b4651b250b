"""Code that both detector families share: corpora, encoders, detection, evaluation and storage."""
