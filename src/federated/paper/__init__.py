"""`--preset paper`: BERT's [CLS] of each window, and the paper's clients and settings."""
