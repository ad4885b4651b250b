"""Privacy mechanisms, their randomness and their accounting."""
