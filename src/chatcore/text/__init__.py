"""Text processing: normalization, tokenization, feature hashing, language identification and lexicons."""
