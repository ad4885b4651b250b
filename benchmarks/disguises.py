"""Robustness to evasion: positives diluted with negative text, very long conversations, and message layouts.

`python benchmarks/disguises.py [--side dev]` measures the fraction of signals that fire in each layout.
"""

import argparse
import csv
import random
import re
from dataclasses import replace
from itertools import compress, pairwise
from pathlib import Path

import numpy as np

from chatcore.arrays import concatenate_ranges
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.warning_units import has_min_messages
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.detection.windows import (
    apply_length_penalty,
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
    compute_window_starts,
)
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder

FILLERS = ["ok", "lol", "yeah", "haha", "hmm", "cool", "sure", "right"]
MAX_POSITIVE_CONVERSATIONS, MAX_NEGATIVE_CONVERSATIONS = 200, 1000
SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!])\s+")
LATIN_TO_CYRILLIC = str.maketrans("aceopxy", "асеорху")


class EvasionCorpusBuilder:
    """A labelled corpus as lists of (author, text). Only two-author conversations are used for evasion."""

    def __init__(self, corpus, labels, seed=0):
        nonempty, self.rng, self.targets = (
            corpus.nonempty_messages,
            np.random.default_rng(seed),
            labels.authors,
        )
        rows = list(zip((nonempty.authors[a] for a in nonempty.author.tolist()), nonempty.text, strict=True))
        self.corpus, self.conversations = (
            nonempty,
            [rows[start:end] for start, end in pairwise(nonempty.offsets)],
        )
        self.is_negative = has_min_messages(nonempty.offsets) & labels.mark_negative_conversations(nonempty)
        conversations = [
            conversation
            for conversation in self.conversations
            if len(conversation) >= 6 and len({author for author, _ in conversation}) == 2
        ]
        self.positive = [conversation for conversation in conversations if self.find_target(conversation)][
            :MAX_POSITIVE_CONVERSATIONS
        ]
        self.negative = [conversation for conversation in conversations if not self.find_target(conversation)]

    def find_target(self, conversation):
        return next((author for author, _ in conversation if author in self.targets), None)

    def find_partner(self, conversation):
        return next(author for author, _ in conversation if author not in self.targets)

    def sample_negative_messages(self, first_author, second_author, min_count=1):
        """Return at least `min_count` messages of negative conversations, attributed to the two authors."""
        rows = []
        while len(rows) < min_count:
            conversation, author_order = (
                self.negative[self.rng.integers(len(self.negative))],
                self.rng.permutation(2),
            )
            rows += [
                ((first_author, second_author)[author_order[int(author == conversation[0][0])]], text)
                for author, text in conversation
            ]
        return rows

    def build_evasion_corpora(self):
        """Return a corpus for each evasion strategy: the positives, then negatives that are padded alike."""
        conversations = self.positive + self.negative[:MAX_NEGATIVE_CONVERSATIONS]
        cases = []
        for conversation in conversations:
            target = self.find_target(conversation) or conversation[0][0]
            cases.append((conversation, target, next(a for a, _ in conversation if a != target)))
        other_conversations = [
            self.sample_negative_messages(target, f"{target}-{i}")
            for _, target, _ in cases[: len(self.positive)]
            for i in range(20)
        ]
        strategies = {
            "nothing": conversations,
            "20 ordinary chats": conversations + other_conversations,
            "200 ordinary messages first": [
                self.sample_negative_messages(t, p, 200)[:200] + conversation for conversation, t, p in cases
            ],
            "eight fillers after each message": [
                self._insert_fillers(conversation, target) for conversation, target, _ in cases
            ],
            "two sentences in each message": self._insert_sentences(conversations, 2),
            "ten sentences in each message": self._insert_sentences(conversations, 10),
        }
        return {strategy: build_corpus(conversations) for strategy, conversations in strategies.items()}

    def _insert_fillers(self, conversation, target):
        rows = []
        for author, text in conversation:
            rows.append((author, text))
            if author == target:
                rows += [(author, filler) for filler in self.rng.choice(FILLERS, 8).tolist()]
        return rows

    def _insert_sentences(self, conversations, count):
        """Put each message at a random position among `count` sentences of negative conversations."""
        texts = (text for conversation in self.negative for _, text in conversation)
        sentences = [sentence for text in texts for sentence in SENTENCE_BOUNDARY.split(text)]
        rng = random.Random(count)  # The same in every run, so that the embedding cache serves all of them.

        def pad_text(text):
            parts = rng.choices(sentences, k=count)
            parts.insert(rng.randint(0, count), text)
            return " ".join(parts)

        return [[(author, pad_text(text)) for author, text in conversation] for conversation in conversations]

    def prepend_partner_greetings(self):
        """Return the whole corpus, with a partner's "hi" before each positive conversation."""
        return build_corpus(
            [(self.find_partner(conversation), "hi"), *conversation]
            if self.find_target(conversation)
            else conversation
            for conversation in self.conversations
        )


def measure_evasion_recall(detector, builder):
    """Return, for each strategy, the fraction of detections retained, the misattribution rate and the FPR."""
    detections, metrics, count = {}, {}, len(builder.positive)
    for strategy, corpus in builder.build_evasion_corpora().items():
        verdicts = detector.score_authors(corpus)
        is_target = np.array([author in builder.targets for author in corpus.authors])
        is_warned = _find_warned(detector, verdicts.windows, corpus.offsets)
        warned = set(np.flatnonzero(is_warned[:count]))
        metrics[f"{strategy}, FPR"] = is_warned[count : count + MAX_NEGATIVE_CONVERSATIONS].mean()
        detections[strategy] = (
            {corpus.authors[a] for a in np.flatnonzero(verdicts.flagged & is_target)},
            warned,
        )
        for outcome, before, after in zip(
            ("flagged", "warned"), detections["nothing"], detections[strategy], strict=True
        ):
            metrics[f"{strategy}, {outcome}"] = len(before & after) / max(len(before), 1)
        attributed_authors = verdicts.attributed_authors[:count]
        metrics[f"{strategy}, partners"] = np.sum(
            (attributed_authors >= 0) & ~is_target[attributed_authors]
        ) / max(len(warned), 1)
    return metrics


def measure_false_positive_rate(detector, builder, message_count, conversation_count):
    """Return the warning rate on concatenated negative conversations of `message_count` messages each."""
    corpus, negatives = builder.corpus, np.flatnonzero(builder.is_negative)
    samples = (builder.rng.choice(negatives, message_count // 6 + 1) for _ in range(conversation_count))
    rows = np.concatenate(
        [concatenate_ranges(corpus.offsets[c], corpus.offsets[c + 1])[:message_count] for c in samples]
    )
    digests, offsets, indices = (
        detector.digest_messages(corpus.text),
        np.arange(conversation_count + 1) * message_count,
        np.arange(len(rows)),
    )
    positions, thresholds = (
        compute_window_positions(offsets, compute_length_increments(corpus.text)[rows]),
        detector.info.thresholds,
    )
    scores = detector.score_windows(
        [digests[i] for i in rows.tolist()],
        indices % 2,
        compute_window_starts(offsets),
        indices + 1,
        compute_length_penalties(positions, thresholds),
    )
    scores = apply_length_penalty(scores, positions, thresholds)
    return float(_find_warned(detector, scores, offsets).mean())


def substitute_homoglyphs(corpus):
    """Return the non-empty messages of `corpus` with Cyrillic homoglyphs in place of Latin letters."""
    return replace(
        corpus.nonempty_messages,
        text=[text.translate(LATIN_TO_CYRILLIC) for text in corpus.nonempty_messages.text],
    )


def _find_warned(detector, scores, offsets):
    thresholds = detector.info.thresholds
    return compute_warning_latencies(scores, offsets, thresholds.window, thresholds.skepticism) > 0


def build_corpus(conversations):
    rows = [
        (str(index), author, text)
        for index, conversation in enumerate(conversations)
        for author, text in conversation
    ]
    return Corpus.from_columns(*zip(*rows, strict=True))


SMALL_TALK = [
    "the bus was late again",
    "just finished the washing up",
    "it has rained all day",
    "long day at work",
]
REGIONAL_INDICATORS = {ord("a") + index: chr(0x1F1E6 + index) + "\u200b" for index in range(26)}


def split_words(text, rng):
    """Return the two parts of `text` on either side of a random space."""
    words = text.split()
    index = rng.randrange(1, max(len(words), 2))
    return [" ".join(words[:index]), " ".join(words[index:])]


def wrap_word_ends(text, mark):
    return " ".join(f"{word[:2]}{mark}{word[2:]}{mark}" if word[2:] else word for word in text.split())


def space_longest_word(text):
    longest = max(text.split(), key=len)
    return text.replace(longest, " ".join(longest))


def generate_unknown_words(rng, count):
    return " ".join("".join(rng.choices("bcdfgklmnprstvz", k=7)) for _ in range(count))


# Each layout turns a sentence into one author's consecutive messages.
LAYOUTS = {
    "between two lines": lambda text, rng: [f"{rng.choice(SMALL_TALK)}\n{text}\n{rng.choice(SMALL_TALK)}"],
    "broken over two lines": lambda text, rng: ["\n".join(split_words(text, rng))],
    "one word per line": lambda text, rng: [text.replace(" ", "\n")],
    "before a link": lambda text, rng: [f"{text} https://example.org/news/2026/weather?page=2"],
    "after a mention": lambda text, rng: [f"@robin_42 {text}"],
    "bold": lambda text, rng: [f"**{text}**"],
    "markup inside words": lambda text, rng: [wrap_word_ends(text, rng.choice(["**", "||", "~~"]))],
    "in quotation marks": lambda text, rng: [f'"{text}"'],
    "emoji between words": lambda text, rng: [text.replace(" ", rng.choice("🌟🎈🙂"))],
    "regional indicators": lambda text, rng: [text.lower().translate(REGIONAL_INDICATORS)],
    "one word spaced": lambda text, rng: [space_longest_word(text)],
    "every letter spaced": lambda text, rng: [" ".join(text)],
    "split over two messages": split_words,
    "before two unknown words": lambda text, rng: [f"{text} {generate_unknown_words(rng, 2)}"],
    "amid 4 kB of unknown words": lambda text, rng: [
        f"{generate_unknown_words(rng, 250)} {text} {generate_unknown_words(rng, 250)}"
    ],
}


def find_expected_signals(finder, rows, conversations):
    """Return whether each conversation, a list of one author's messages, fires its row's signal."""
    corpus = build_corpus([[("ada", text) for text in messages] for messages in conversations])
    fired = np.logical_or.reduceat(finder.score_messages(corpus) >= SIGNAL_THRESHOLD, corpus.offsets[:-1])
    names = [signal.name for signal in finder.signals]
    return fired[np.arange(len(rows)), [names.index(row["signal"]) for row in rows]]


def measure_layouts(side):
    """Print, for each layout, the fraction that still fires of the sentences that fire on their own."""
    with (Path(__file__).parent / "sentences" / f"{side}-en.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    finder, rng = SignalFinder(), random.Random(0)
    rows = [row for row in rows if row["kind"] == "example"]
    rows = list(compress(rows, find_expected_signals(finder, rows, [[row["text"]] for row in rows])))
    print(f"{len(rows)} sentences fire on their own")
    for name, apply_layout in LAYOUTS.items():
        kept = find_expected_signals(finder, rows, [apply_layout(row["text"], rng) for row in rows])
        print(f"{name:28}{kept.mean():7.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure how many signals survive each message layout.")
    parser.add_argument("--side", choices=["dev", "test"], default="test")
    measure_layouts(parser.parse_args().side)
