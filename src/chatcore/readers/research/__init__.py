"""Readers for the research corpora, whose text is kept as the papers used it."""

from chatcore.readers.messages import ReadResult


def is_research_corpus(result: ReadResult) -> bool:
    """Return whether `result` has a research corpus's format, or was converted from such a corpus."""
    return result.corpus.origin not in ("", "demo") or result.format == "PAN12 XML"
