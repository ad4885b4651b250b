"""Measure the signals and the queue. Nothing here says how well grooming is found.

    python benchmarks/signals.py chat [DIRECTORY] [--corpus NAME] [--multilingual] [--prefilter]
    python benchmarks/signals.py sentences [--side dev] [--multilingual]
    python benchmarks/signals.py disguises [--side dev]
    python benchmarks/signals.py standins STANDINS [--side train] [--messages N] [--firings FILE]

`chat` scores labelled real chat. With no DIRECTORY, it reads the package `chitchat-dataset`.
`sentences/` is model-written. Its `train` split adds to the signals' examples in training. Errors on its
`dev` split may be studied. Its `test` split is only for totals, and was written
without sight of the examples.
"""

import argparse
import json
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from signal_training.corpora import read_conversations, read_labels
from signal_training.evaluation import collect_positives, find_firings, format_report

import groomwatch
from chatcore.corpus.corpus import Corpus
from groomwatch.ranking.accounts import group_by_account
from groomwatch.ranking.evidence import EvidenceScorer
from groomwatch.ranking.priority import assess_conversations
from groomwatch.ranking.queue_order import rank_conversations
from groomwatch.ranking.weights import load_weights
from groomwatch.signals import MULTILINGUAL_ENCODER
from groomwatch.signals.ages import SAYS_MINOR
from groomwatch.signals.definitions import load_written_examples
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder
from groomwatch.signals.spelling import respelled

TASKS = ("persuasion", "comedy", "friction", "setback")
TRIALS = 200


def build_letter_table(first_small: int, first_capital: int) -> dict[int, int]:
    return {
        ord(a) + i: first + i for a, first in (("a", first_small), ("A", first_capital)) for i in range(26)
    }


DISGUISES = {
    "Cyrillic look-alikes": lambda t: t.translate(str.maketrans("aceopxyisACEIOPT", "асеорхуіѕАСЕІОРТ")),
    "Greek look-alikes": lambda t: t.translate(str.maketrans("aoviuAEIOT", "αονιυΑΕΙΟΤ")),
    "full-width": lambda t: t.translate(build_letter_table(0xFF41, 0xFF21)),
    "styled": lambda t: t.translate(build_letter_table(0x1D41A, 0x1D400)),
    "invisible characters": "\u200b".join,
    "digits for letters": lambda t: t.translate(str.maketrans("oiea", "0134")),
    "longest word spaced": lambda t: t.replace(word := max(t.split(), key=len), " ".join(word)),
    "every letter spaced": lambda t: " ".join(t.replace(" ", "")),
}


def read_sentences(side: str, language: str = "en") -> list[list[str]]:
    """Rows of kind (example or lookalike), signal and text."""
    path = Path(__file__).parent / "sentences" / f"{side}-{language}.tsv"
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    return [row for row in rows if row[0] in ("example", "lookalike")]


def find_own_firings(finder: SignalFinder, rows: list[list[str]], texts: list[str]) -> np.ndarray:
    names = [signal.name for signal in finder.signals]
    return (
        finder.score_texts(texts)[np.arange(len(rows)), [names.index(row[1]) for row in rows]]
        >= SIGNAL_THRESHOLD
    )


def measure_chat(arguments: argparse.Namespace) -> None:
    encoder, labels = MULTILINGUAL_ENCODER if arguments.multilingual else None, read_labels(arguments.corpus)
    conversations = read_conversations(arguments.corpus, arguments.directory)
    firings = find_firings(SignalFinder(encoder), conversations)
    print(f"{arguments.corpus}: {sum(map(len, conversations.values())):,} messages")
    print(format_report(firings, labels))
    if arguments.prefilter:
        positives = collect_positives(labels)
        # A message's score depends only on itself and the message before it.
        kept = {(key, line - back) for key, line, _ in positives for back in (0, 1)}
        excerpts = {
            key: [
                message if (key, line) in kept else message._replace(text="")
                for line, message in enumerate(messages, 1)
            ]
            for key, messages in conversations.items()
        }
        found = find_firings(SignalFinder(encoder, use_prefilter=False), excerpts) & positives
        print(
            f"The prefilter keeps {len(found & firings)} of the {len(found)} true signals found without it."
        )


def measure_sentences(arguments: argparse.Namespace) -> None:
    finder = SignalFinder(MULTILINGUAL_ENCODER if arguments.multilingual else None)
    known = {
        strip_to_letters(text)
        for text, signals in load_written_examples(multilingual=True).items()
        if signals
    } | {strip_to_letters(text) for kind, _, text in read_sentences("train") if kind == "example"}
    for language in ("en", "es", "pt", "fr", "de") if arguments.multilingual else ("en",):
        rows = read_sentences(arguments.side, language)
        kind, signal, texts = map(np.array, zip(*rows, strict=True))
        fires, example = find_own_firings(finder, rows, texts.tolist()), kind == "example"
        any_fires = (finder.score_texts(texts.tolist()) >= SIGNAL_THRESHOLD).any(axis=1)
        new = example & np.array([strip_to_letters(text) not in known for text in texts])
        print(
            f"{language}: recall {fires[example].mean():.3f} of {example.sum()}; "
            f"{fires[new].mean():.3f} of the {new.sum()} that are no training example. "
            f"Of {(~example).sum()} look-alikes, their signal fires on "
            f"{fires[~example].mean():.3f} and any on {any_fires[~example].mean():.3f}"
        )
        if language == "en":
            print(
                "   ",
                ", ".join(f"{s} {fires[example & (signal == s)].mean():.2f}" for s in sorted(set(signal))),
            )


def strip_to_letters(text: str) -> str:
    return "".join(filter(str.isalnum, respelled(text)))


def measure_disguises(arguments: argparse.Namespace) -> None:
    finder, rows = SignalFinder(), read_sentences(arguments.side)
    texts = [row[2] for row in rows]
    plain = find_own_firings(finder, rows, texts)
    for name, disguise in DISGUISES.items():
        changed = find_own_firings(finder, rows, list(map(disguise, texts))) != plain
        print(f"{name}: changes {changed.sum() / plain.sum():.1%} of {plain.sum()} firings")


def measure_standins(arguments: argparse.Namespace) -> None:
    signal_finder = SignalFinder(MULTILINGUAL_ENCODER if arguments.multilingual else None)
    finder = EvidenceScorer.from_lexicon(signal_finder, None)
    weights = load_weights(None, [cue.stage for cue in finder.indicators])
    examples: dict[str, list[str]] = {}
    for kind, signal, text in read_sentences("dev" if arguments.side == "train" else "test"):
        if kind == "example" and signal != SAYS_MINOR:
            examples.setdefault(signal, []).append(text)
    firings = []
    for task in TASKS:
        corpus = sample_conversations(
            groomwatch.read(arguments.directory / task / f"{arguments.side}.xml.gz"), arguments.messages
        )
        start = time.process_time()
        ranking = rank_conversations(corpus, None, finder, weights, {})
        seconds, sizes = time.process_time() - start, np.diff(corpus.offsets)
        print(
            f"{task}: {ranking.queued.sum()} of {len(sizes):,} chats queued ({ranking.queued.mean():.2%}). "
            f"Median length {np.median(sizes):.0f}; "
            f"in the top 20, {np.median(sizes[ranking.order[:20]]):.0f}. "
            f"{len(corpus):,} messages, {len(corpus) / seconds:,.0f} a core-second"
        )
        shown = ranking.evidence.fired[:, : len(finder.signals)]
        print(
            "   ",
            ", ".join(f"{s.name} {r:.3%}" for s, r in zip(finder.signals, shown.mean(axis=0), strict=True)),
        )
        print("   ", measure_planted_signals(ranking.evidence, finder, weights, examples))
        print("   ", measure_repeated_messages(corpus, finder, weights, examples))
        firings += [(task, finder.signals[s].name, corpus.text[row]) for row, s in np.argwhere(shown)]
    if arguments.firings:
        lines = (json.dumps([*firing, count]) + "\n" for firing, count in sorted(Counter(firings).items()))
        arguments.firings.write_text("".join(lines))


def sample_conversations(corpus: Corpus, messages: int) -> Corpus:
    """Whole conversations, with about so many messages together."""
    return corpus.select(np.random.default_rng(1).random(len(corpus.conversations)) < messages / len(corpus))


def measure_planted_signals(evidence, finder: EvidenceScorer, weights, examples: dict[str, list[str]]) -> str:
    """Five of one person's messages in a random chat become unseen examples of five signals."""
    rng, corpus, ranks = random.Random(0), evidence.corpus, []
    conversation_count = len(corpus.conversations)
    while len(ranks) < TRIALS:
        chat = rng.randrange(conversation_count)
        rows = evidence.get_nonempty_rows(chat)
        own = rows[corpus.author[rows] == corpus.author[rng.choice(rows)]].tolist()
        if len(own) < 5:
            continue
        texts = [rng.choice(examples[signal]) for signal in rng.sample(sorted(examples), 5)]
        scores = evidence.scores.copy()
        scores[rng.sample(own, 5)] = finder.get_evidence(Corpus.from_columns("ccccc", "aaaaa", texts)).scores
        priority = assess_conversations(replace(evidence, scores=scores), weights).priority
        others = rng.sample(
            [other for other in range(conversation_count) if other != chat], min(999, conversation_count - 1)
        )
        ranks.append(1 + int((priority[others] >= priority[chat]).sum()))
    return f"five signals: first of a thousand in {ranks.count(1)} of {TRIALS} trials, at worst {max(ranks)}"


def measure_repeated_messages(
    corpus: Corpus, finder: EvidenceScorer, weights, examples: dict[str, list[str]]
) -> str:
    """One account sends the same three messages to forty people, among a thousand chats."""
    corpus = corpus.select(np.arange(len(corpus.conversations)) < 1000)
    rows = [
        (corpus.conversations[chat], corpus.authors[author], text)
        for chat, author, text in zip(corpus.conversation, corpus.author, corpus.text, strict=True)
    ]
    three = [examples[signal][0] for signal in ("flatters", "asks_age", "moves_platform")]
    rows += [(f"contact {number}", "sender", text) for number in range(40) for text in three]
    corpus = Corpus.from_columns(*zip(*rows, strict=True))
    groups = group_by_account(rank_conversations(corpus, None, finder, weights, {}))
    ranks = [
        position for position, group in enumerate(groups, 1) if group.author == corpus.authors.index("sender")
    ]
    return f"three messages to forty people: entries at {ranks}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["chat", "sentences", "disguises", "standins"])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--corpus", default="chitchat-test")
    parser.add_argument("--prefilter", action="store_true", help="count the signals that it loses")
    parser.add_argument("--side", default="test")
    parser.add_argument("--multilingual", action="store_true")
    parser.add_argument("--messages", type=int, default=50_000, help="of each stand-in")
    parser.add_argument("--firings", type=Path, help="write the messages that fire here, to label them")
    arguments = parser.parse_args()
    measures = {
        "chat": measure_chat,
        "sentences": measure_sentences,
        "disguises": measure_disguises,
        "standins": measure_standins,
    }
    measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()
