"""`signals.sentences.extract_sentences` as graph operations on the output of `tokenizer.json`."""

from collections.abc import Callable, Mapping

import numpy as np

from groomwatch.export.graph_builder import Tensor
from groomwatch.export.replacements import CONTACT_MARKER, LINE_MARKER, SPACE_MARKER
from groomwatch.export.spans import Groups, Spans, shift_right
from groomwatch.signals import sentences
from groomwatch.signals.token_sequences import MAX_TOKENS


def find_sentences(marked_ids: Tensor, vocabulary: Mapping[str, int]) -> tuple[Spans, Tensor]:
    """Return a message's candidate sentences, at least one, and whether each contains a letter.

    Args:
        marked_ids: The message's word pieces, with a marker for each space and line break.
        vocabulary: The id of each word piece and marker.
    """
    graph, line_id = marked_ids.graph, vocabulary[LINE_MARKER]

    def test_pieces(predicate: Callable[[str], object], ids: Tensor) -> Tensor:
        table = np.zeros(max(vocabulary.values()) + 1, bool)
        table[[index for piece, index in vocabulary.items() if predicate(piece)]] = True
        return graph.add_constant(table)[ids]

    ids = graph.concatenate(marked_ids.select_rows(~marked_ids.equals(vocabulary[CONTACT_MARKER])), [line_id])
    is_marker = ids.equals(vocabulary[SPACE_MARKER]) | ids.equals(line_id)
    # A marker follows each word, so these vectors have one element for each word.
    ends_line = ids.select_rows(is_marker).equals(line_id)
    ends_sentence = test_pieces(
        lambda piece: piece in (".", "!", "?"), shift_right(ids, 0).select_rows(is_marker)
    )
    word_count = ends_line.count_rows()

    starts_segment, is_read = zip(*_list_readings(ends_line, ends_sentence), strict=True)
    follows_sentence = graph.concatenate(*[shift_right(ends_sentence, True)] * len(is_read))
    starts_sentence = _split_sentences(graph.concatenate(*starts_segment), follows_sentence)
    starts_window, window_lengths = Groups.from_starts(starts_sentence).split_windows(
        sentences.MAX_SENTENCE_WORDS, sentences.WINDOW_WORDS, sentences.WINDOW_WORDS // 2
    )
    selected = (starts_window & graph.concatenate(*is_read)).find_nonzero()
    # Two readings can give the same sentence. A key encodes the first word's index and the word count.
    key_base = sentences.MAX_SENTENCE_WORDS + 1
    keys = ((selected % word_count) * key_base + window_lengths[selected]).apply("Unique")
    first_words = keys / key_base
    end_words = first_words + keys % key_base

    def count_before_words(is_counted: Tensor) -> Tensor:
        return graph.concatenate([0], is_counted.cumsum().select_rows(is_marker))

    token_offsets = count_before_words(~is_marker)
    letter_offsets = count_before_words(test_pieces(sentences.LETTER.search, ids))
    starts = token_offsets[first_words]
    spans = Spans(
        ids.select_rows(~is_marker), starts, (token_offsets[end_words] - starts).minimum(MAX_TOKENS)
    )
    return spans, letter_offsets[end_words] > letter_offsets[first_words]


def _list_readings(ends_line: Tensor, ends_sentence: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return partitions of the words into lines, even pairs of lines, odd pairs, and runs of short lines.

    Each is a pair of masks: the words that start a segment, and the words of the segments that are scored.
    """
    graph, starts_line = ends_line.graph, shift_right(ends_line, True)
    lines, line_indices = Groups.from_starts(starts_line), starts_line.cumsum() - 1
    word_indices = graph.build_range(ends_line.count_rows())
    is_first_word = word_indices.equals(0)
    readings = [(starts_line, lines.lengths > 1)]
    for parity in (0, 1):
        starts_pair = is_first_word | (starts_line & (line_indices % 2).equals(parity))
        pairs = Groups.from_starts(starts_pair)
        first_words = word_indices - pairs.offsets
        first_line_lengths = lines.lengths[first_words]
        is_joined = (pairs.lengths > first_line_lengths) & (pairs.lengths <= sentences.MAX_JOINED_WORDS)
        readings.append((starts_pair, is_joined & ~ends_sentence[first_words + first_line_lengths - 1]))
    is_short = lines.lengths < sentences.MIN_SENTENCE_WORDS
    readings.append((starts_line & ~(is_short & shift_right(is_short, False)), is_short))
    return readings


def _split_sentences(starts_segment: Tensor, follows_sentence: Tensor) -> Tensor:
    """Return the words that start a sentence. A sentence that is too short stays with its neighbor."""
    starts_part = starts_segment | follows_sentence
    shorter_side = Groups.from_starts(starts_segment).offsets.minimum(Groups.from_starts(starts_part).lengths)
    return starts_segment | (starts_part & (shorter_side >= sentences.MIN_SENTENCE_WORDS))
