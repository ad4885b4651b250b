"""Fit and measure the ranking on harmless real chat. Nothing here says how well grooming is found.

    python benchmarks/ranking.py measure [DIRECTORY] [--corpus NAME] [--side dev] [--cache DIRECTORY]
    python benchmarks/ranking.py rooms DIRECTORY [--side dev] [--cache DIRECTORY]
    python benchmarks/ranking.py fit DIRECTORY [--cache DIRECTORY]

With no DIRECTORY, `measure` reads the package `chitchat-dataset`. Planted signals are single everyday
sentences from `sentences/`. `fit` reads only the training corpora, and rewrites `ranking/calibration.toml`.
"""

import argparse
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from signal_training.corpora import TRAINING_CORPORA, read_conversations
from signals import read_sentences

from chatcore.corpus.corpus import Corpus
from groomwatch.ranking.calibration import CALIBRATION_FILE, INTRODUCTORY_SIGNALS, Calibration
from groomwatch.ranking.evidence import Evidence, EvidenceScorer
from groomwatch.ranking.priority import Assessment, assess_conversations, complete_statistics
from groomwatch.ranking.weights import load_weights
from groomwatch.signals.ages import SAYS_MINOR
from groomwatch.signals.finder import SignalFinder

# The thresholds queue these fractions of the first corpus, the only one of unscripted two-party chat. They
# are below the targets of 1% and 3%, since the classifier was trained on that corpus.
THRESHOLD_CORPUS = "chitchat-train"
QUEUED_FRACTION, MINOR_QUEUED_FRACTION = 0.007, 0.02
MAX_INTRODUCTORY_SHARE = 0.9  # Of the lower threshold, for all introductory signals together.
MAX_SINGLE_SHARE = 0.9  # Of the higher threshold, so that one signal between adults queues nobody.
PLANTED_CHAT_COUNT, DRAW_COUNT = 60, 50
LONG_CHAT_LENGTH = 100
ROOM_SIZE, ROOM_TRIAL_COUNT = 40, 20


class Benchmark:
    """The built-in indicators and weights, and the corpora in `directory`, with scores kept in `cache`."""

    def __init__(self, directory: Path | None, cache: Path | None) -> None:
        self._directory, self._cache, finder = directory, cache, SignalFinder()
        self._fingerprint, self.scorer = finder.fingerprint[:12], EvidenceScorer.from_lexicon(finder, None)
        self._weights = load_weights(None, [indicator.stage for indicator in self.scorer.indicators])

    def load_evidence(self, name: str) -> Evidence:
        conversations = read_conversations(name, self._directory)
        rows = [(key, *message) for key, messages in conversations.items() for message in messages]
        corpus = Corpus.from_columns(*zip(*rows, strict=True))
        path = self._cache / f"{name}-{self._fingerprint}.npy" if self._cache else None
        if path and path.exists():
            scores = np.load(path)
        else:
            scores = self.scorer.get_evidence(corpus).scores
            if path:
                np.save(path, scores)
        return complete_statistics(self.scorer.build_evidence(corpus, scores), local_rates=True)

    def assess_evidence(self, evidence: Evidence, calibration: Calibration | None = None) -> Assessment:
        return assess_conversations(evidence, self._weights, calibration)

    def score_examples(self, side: str) -> list[np.ndarray]:
        """Return the scores of the example sentences of each signal."""
        rows = [row for row in read_sentences(side) if row[0] == "example" and row[1] != SAYS_MINOR]
        _, signals, texts = zip(*rows, strict=True)
        corpus = Corpus.from_columns(map(str, range(len(rows))), signals, texts)
        scores = self.scorer.get_evidence(corpus).scores
        return [scores[corpus.author == index] for index in range(len(corpus.authors))]


def add_minor_records(evidence: Evidence) -> Evidence:
    """Make one random side of each chat a minor on record, and the other an adult."""
    corpus, rng = evidence.corpus, np.random.default_rng(0)
    is_first_author = corpus.author == corpus.author[corpus.offsets[:-1]][corpus.conversation]
    is_minor = is_first_author == (rng.random(len(corpus.conversations)) < 0.5)[corpus.conversation]
    corpus = replace(
        corpus,
        authors=["adult", "minor"],
        author=is_minor.astype(int),
        recipient=np.where(is_minor, "adult", "minor").tolist(),
        is_minor={"adult": False, "minor": True},
    )
    return replace_messages(evidence, corpus, evidence.scores)


def replace_messages(evidence: Evidence, corpus: Corpus, scores: np.ndarray) -> Evidence:
    """Return evidence for other messages, with the same rates and no age statements."""
    statistics = replace(evidence.statistics, stated_minors=frozenset())
    return replace(evidence, corpus=corpus, scores=scores * evidence.is_conduct, statistics=statistics)


def plant_signals(
    evidence: Evidence, hosts: Sequence[tuple[np.ndarray, str]], examples: list[np.ndarray], signal_count: int
) -> Evidence:
    """Copy each of `hosts`, its rows and an author, and add that author's examples of distinct signals."""
    corpus, rng = evidence.corpus, random.Random(0)
    messages, scores = [], []
    for index, (rows, author) in enumerate(hosts):
        messages += [(str(index), corpus.authors[each], "-") for each in corpus.author[rows].tolist()]
        messages += [(str(index), author, "-")] * signal_count
        scores += [evidence.scores[rows], [rng.choice(each) for each in rng.sample(examples, signal_count)]]
    return replace_messages(evidence, Corpus.from_columns(*zip(*messages, strict=True)), np.vstack(scores))


def measure_queue(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    evidence, rng = benchmark.load_evidence(arguments.corpus), random.Random(0)
    corpus, assessment = evidence.corpus, benchmark.assess_evidence(evidence)
    is_long = np.diff(corpus.offsets) >= LONG_CHAT_LENGTH
    print(f"{arguments.corpus}: {len(corpus):,} messages")
    for label, queued in {
        "with no ages": assessment.queued,
        f"with no ages, of {LONG_CHAT_LENGTH} messages or more": assessment.queued[is_long],
        "where one side is a minor": benchmark.assess_evidence(add_minor_records(evidence)).queued,
    }.items():
        if len(queued):
            print(f"Queued {label}: {queued.sum()} of {len(queued):,} ({queued.mean():.2%})")

    chats = rng.choices(range(len(corpus.conversations)), k=PLANTED_CHAT_COUNT * DRAW_COUNT)
    hosts = [
        (rows, corpus.authors[corpus.author[rng.choice(rows)]])
        for rows in (np.arange(*corpus.offsets[chat : chat + 2]) for chat in chats)
    ]
    planted = plant_signals(evidence, hosts, benchmark.score_examples(arguments.side), 3)
    planted_assessment = benchmark.assess_evidence(planted)
    is_ahead = planted_assessment.priority > np.quantile(assessment.priority, 0.99, method="inverted_cdf")
    counts = is_ahead.reshape(DRAW_COUNT, PLANTED_CHAT_COUNT).sum(axis=1)
    print(
        f"Of {PLANTED_CHAT_COUNT} chats with three planted signals, ahead of 99% of harmless ones: "
        f"{counts.mean():.1f} (mean of {DRAW_COUNT} draws, from {counts.min()} to {counts.max()}). "
        f"Queued: {planted_assessment.queued.mean():.1%}"
    )


def measure_rooms(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    """A newcomer adds five signals to a stretch of a public room in which `ROOM_SIZE` people write."""
    evidence, rng = benchmark.load_evidence("rooms"), random.Random(0)
    corpus, hosts = evidence.corpus, []
    for room in list(range(len(corpus.conversations))) * ROOM_TRIAL_COUNT:
        rows = np.arange(rng.randrange(*corpus.offsets[room : room + 2]), corpus.offsets[room + 1])
        first_indices = np.sort(np.unique(corpus.author[rows], return_index=True)[1])
        if len(first_indices) >= ROOM_SIZE:
            hosts.append((rows[: first_indices[ROOM_SIZE - 1] + 1], "newcomer"))
    planted = plant_signals(evidence, hosts, benchmark.score_examples(arguments.side), 5)
    named = benchmark.assess_evidence(planted).attributed_author
    is_newcomer = named == planted.corpus.authors.index("newcomer")
    print(
        f"Of {len(hosts)} rooms of {ROOM_SIZE}, the newcomer is named in {is_newcomer.sum()}, "
        f"and another member in {((named >= 0) & ~is_newcomer).sum()}"
    )


def estimate_surprisals(corpora: Sequence[Evidence]) -> np.ndarray:
    """Return minus the log of the fraction of speakers who show each indicator, averaged over `corpora`.

    A corpus weighs the square root of its speaker count, so that neither large nor tiny ones dominate.
    """
    surprisals, speaker_counts = [], []
    for evidence in corpora:
        speakers = evidence.corpus.conversation * len(evidence.corpus.authors) + evidence.corpus.author
        firing_counts = np.array([len(np.unique(speakers[column])) for column in evidence.fired.T])
        speaker_counts.append(len(np.unique(speakers)))
        surprisals.append(-np.log((firing_counts + 1) / (speaker_counts[-1] + 2)))
    return np.average(surprisals, axis=0, weights=np.sqrt(speaker_counts))


def fit_calibration(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    corpora = {name: benchmark.load_evidence(name) for name in TRAINING_CORPORA}
    evidence, surprisals = corpora[THRESHOLD_CORPUS], estimate_surprisals(list(corpora.values()))
    strengths = {
        indicator.name: round(float(surprisal / np.median(surprisals)), 2)
        for indicator, surprisal in zip(evidence.indicators, surprisals, strict=True)
        if indicator.name != SAYS_MINOR
    }

    def find_threshold(harmless: Evidence, queued_fraction: float, adult_threshold: float) -> float:
        """Return a quantile of the total strength, over the dyads whose trial threshold is 1."""
        assessment = benchmark.assess_evidence(harmless, Calibration(adult_threshold, 1, strengths))
        totals = np.sqrt(assessment.priority / assessment.threshold.clip(1e-9))
        return round(float(np.quantile(totals, 1 - queued_fraction)), 2)

    with_minors = add_minor_records(evidence)
    while True:  # Lowering the introductory strengths can lower the threshold that bounds them.
        minor_threshold = find_threshold(with_minors, MINOR_QUEUED_FRACTION, 1_000)
        if sum(strengths[name] for name in INTRODUCTORY_SIGNALS) <= MAX_INTRODUCTORY_SHARE * minor_threshold:
            break
        strengths |= {name: round(strengths[name] * 0.95, 3) for name in INTRODUCTORY_SIGNALS}
    threshold = find_threshold(evidence, QUEUED_FRACTION, 1)
    max_strength = round(MAX_SINGLE_SHARE * threshold, 2)
    strengths = {name: min(strength, max_strength) for name, strength in strengths.items()}
    calibration = Calibration(threshold, minor_threshold, strengths)
    lines = [
        "# Written by `benchmarks/ranking.py fit`.",
        f"queue_threshold = {calibration.queue_threshold}",
        f"minor_partner_threshold = {calibration.minor_partner_threshold}",
        "\n[strengths]",
        *(f'"{name}" = {strength}' for name, strength in strengths.items()),
    ]
    CALIBRATION_FILE.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(CALIBRATION_FILE.read_text(encoding="utf-8"))
    for name, each in corpora.items():
        print(f"{name}: {benchmark.assess_evidence(each, calibration).queued.mean():.2%} queued")


def run_command(
    commands: Mapping[str, Callable[[Benchmark, argparse.Namespace], None]], description: str
) -> None:
    """Parse the command line, and call the function in `commands` that it names."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--corpus", default="chitchat-test")
    parser.add_argument("--side", choices=["dev", "test"], default="test", help="of the planted sentences")
    parser.add_argument("--cache", type=Path, help="an existing directory that keeps scores between runs")
    arguments = parser.parse_args()
    if arguments.command != "measure" and arguments.directory is None:
        parser.error(f"{arguments.command} needs the directory of the corpora")
    commands[arguments.command](Benchmark(arguments.directory, arguments.cache), arguments)


if __name__ == "__main__":
    run_command({"measure": measure_queue, "rooms": measure_rooms, "fit": fit_calibration}, __doc__)
