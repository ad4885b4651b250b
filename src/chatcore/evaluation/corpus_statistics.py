"""The corpus statistics that the two papers report, each with its published value."""

import numpy as np

from chatcore.arrays import Bools, Floats, Ints, compute_offsets
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.warning_units import MAX_SEGMENT_MESSAGES, MIN_UNIT_MESSAGES, find_warning_units
from chatcore.evaluation.reports import Statistic, StatisticsTable
from chatcore.readers.options import SplitName

_SEGMENT_STATISTICS = (
    "count",
    "fraction of all segments",
    "mean words",
    "SD of words",
    "mean messages",
    "SD of messages",
)
_PUBLISHED_SEGMENT_STATISTICS = {
    ("train", "Negative"): ("17,598", "91%", "173", "1,385", "36", "25"),
    ("train", "Positive"): ("1,753", "9%", "289", "218", "64", "43"),
    ("test", "Negative"): ("11,733", "89%", "184", "1,529", "36", "26"),
    ("test", "Positive"): ("1,426", "11%", "292", "222", "65", "43"),
}


def compute_mean(values: Bools | Floats | Ints) -> float | None:
    """Return the mean of `values`, or None if there are none."""
    return float(values.mean()) if len(values) else None


def compute_deviation(values: Floats | Ints) -> float | None:
    """Return the sample standard deviation of `values`, or None if there are fewer than two."""
    return float(values.std(ddof=1)) if len(values) > 1 else None


def build_author_statistics(corpus: Corpus, labels: Labels | None) -> StatisticsTable:
    """Return the statistics of Peersman et al.'s section 2. Those of targets need `labels`."""
    messages, author_count = corpus.nonempty_messages, max(len(corpus.authors), 1)
    conversation, author = np.divmod(
        np.unique(messages.conversation * author_count + messages.author), author_count
    )
    participant_counts = np.unique(conversation, return_counts=True)[1]
    active_authors, conversation_counts = np.unique(author, return_counts=True)
    rows = [
        Statistic("Conversations", len(participant_counts), "66,914"),
        Statistic("Authors", len(active_authors), "97,671"),
        Statistic("Messages", len(messages), "900,631"),
        Statistic("Conversations with two authors", compute_mean(participant_counts == 2), "68%"),
        Statistic("Conversations with one author", compute_mean(participant_counts == 1), "19%"),
        Statistic("Most authors in a conversation", int(participant_counts.max(initial=0)), "30"),
        Statistic("Authors in only one conversation", compute_mean(conversation_counts == 1), "95%"),
        Statistic("Most conversations of an author", int(conversation_counts.max(initial=0)), "3,868"),
    ]
    if labels is not None:
        is_target, positive = labels.mark_target_authors(corpus), labels.mark_positive_conversations(messages)
        target_counts = conversation_counts[is_target[active_authors]]
        targets_per_conversation = np.bincount(conversation[is_target[author]])
        rows += [
            Statistic("Targets", len(target_counts), "142"),
            Statistic("Targets, of all authors", compute_mean(is_target[active_authors]), "0.15%"),
            Statistic("Positive conversations", int(positive.sum()), "2,015"),
            Statistic("Their messages, of all", compute_mean(positive[messages.conversation]), "4.52%"),
            Statistic("Most targets in a conversation", int(targets_per_conversation.max(initial=0)), "1"),
            Statistic("Most conversations of a target", int(target_counts.max(initial=0)), "182"),
            Statistic("Targets in only one conversation", compute_mean(target_counts == 1), "20%"),
        ]
    return StatisticsTable(
        "Corpus statistics, as in Peersman et al.'s section 2",
        "Empty messages do not count, nor do conversations and authors with no other.",
        rows,
        is_comparable=corpus.origin == "pan12-train",
    )


def build_segment_statistics(corpus: Corpus, labels: Labels, part: SplitName | None) -> StatisticsTable:
    """Return one split's statistics from the federated paper's Table 4. `part` is None if it is unknown."""
    messages = corpus.nonempty_messages
    starts, ends = find_warning_units(messages)
    word_offsets = compute_offsets([len(text.split()) for text in messages.text])
    positive = labels.mark_positive_conversations(corpus)[messages.conversation[starts]]
    rows = []
    for class_name, mask in (("Negative", ~positive), ("Positive", positive)):
        word_counts, message_counts = (word_offsets[ends] - word_offsets[starts])[mask], (ends - starts)[mask]
        values = (
            *(int(mask.sum()), compute_mean(mask)),
            *(compute_mean(word_counts), compute_deviation(word_counts)),
            *(compute_mean(message_counts), compute_deviation(message_counts)),
        )
        published_values = _PUBLISHED_SEGMENT_STATISTICS[part or "train", class_name]
        rows += [
            Statistic(f"{class_name} segments: {name}", value, published)
            for name, value, published in zip(_SEGMENT_STATISTICS, values, published_values, strict=True)
        ]
    unit_description = (
        f"Each conversation of at least {MIN_UNIT_MESSAGES} non-empty messages is one segment."
        if corpus.segment is None
        else f"Only segments of {MIN_UNIT_MESSAGES} to {MAX_SEGMENT_MESSAGES} non-empty messages count."
    )
    return StatisticsTable(
        f"Segments{f' of the {part} set' if part else ''}, as in the federated paper's Table 4",
        f"{unit_description} Words are separated by white space.",
        rows,
        is_comparable=corpus.origin == "panc" and part is not None,
    )
