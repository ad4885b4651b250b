"""Messages keep their line breaks for transcripts and signals. Models and content hashes see them folded."""


def fold_lines(text: str) -> str:
    """Return a cleaned message on one line."""
    return text.replace("\n", " ")
