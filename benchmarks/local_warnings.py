"""Fit and measure the on-device warning rule on harmless chat. Nothing here says how well grooming is found.

    python benchmarks/local_warnings.py measure [DIRECTORY] [--corpus NAME] [--side dev] [--cache DIRECTORY]
    python benchmarks/local_warnings.py fit DIRECTORY [--cache DIRECTORY]

Each participant of each chat with two or more authors is the device's user in turn. The corpora, the cache
and the planted sentences are those of `ranking.py`. `fit` takes the ranking's strengths, reads only a
training corpus, and rewrites `on_device/calibration.toml`.
"""

import argparse
import math
import random
from dataclasses import replace

import numpy as np
from ranking import LONG_CHAT_LENGTH, THRESHOLD_CORPUS, Benchmark, run_command
from scipy.stats import binomtest

from groomwatch.on_device.rule import CALIBRATION_FILE, WarningRule, compute_peaks, load_rule
from groomwatch.ranking.calibration import load_calibration

# The thresholds warn in these fractions of the training chats. They are below the targets of 1% and 3%, since
# the classifier was trained on that corpus.
ADULT_WARNED_FRACTION, MINOR_WARNED_FRACTION = 0.006, 0.02
PLANTED_CHAT_COUNT = 3_000


class Speakers:
    """The peaks of each author of each chat that has two or more."""

    def __init__(self, benchmark: Benchmark, corpus_name: str, rule: WarningRule) -> None:
        evidence = benchmark.load_evidence(corpus_name)
        corpus, names = evidence.corpus, [indicator.name for indicator in evidence.indicators]
        self.columns = [names.index(name) for name in rule.strengths]
        keys, speaker = np.unique(
            corpus.conversation * len(corpus.authors) + corpus.author, return_inverse=True
        )
        peaks = np.zeros((len(keys), len(self.columns)), np.float32)
        np.maximum.at(peaks, speaker, compute_peaks(evidence.scores[:, self.columns]))
        conversation = keys // len(corpus.authors)
        has_partner = np.bincount(conversation)[conversation] > 1
        self.peaks, self.conversation = peaks[has_partner], conversation[has_partner]
        self.is_long = np.diff(corpus.offsets)[self.conversation] >= LONG_CHAT_LENGTH

    def compute_received_evidence(self, rule: WarningRule) -> np.ndarray:
        """Return, for each speaker as the device's user, the highest evidence of another participant."""
        boundaries = np.flatnonzero(np.diff(self.conversation)) + 1
        chats = np.split(rule.compute_evidence(self.peaks), boundaries)
        return np.array([np.delete(chat, index).max() for chat in chats for index in range(len(chat))])

    def plant_signals(self, examples: list[np.ndarray], signal_count: int) -> np.ndarray:
        """Return the peaks of random speakers who also write one example each of distinct signals."""
        rng = random.Random(0)
        scores = np.array(
            [
                [rng.choice(each) for each in rng.sample(examples, signal_count)]
                for _ in range(PLANTED_CHAT_COUNT)
            ]
        )
        hosts = self.peaks[rng.choices(range(len(self.peaks)), k=PLANTED_CHAT_COUNT)]
        return np.maximum(hosts, compute_peaks(scores[..., self.columns]).max(axis=1))


def format_rate(is_warned: np.ndarray) -> str:
    low, high = binomtest(int(is_warned.sum()), len(is_warned)).proportion_ci()
    return f"{is_warned.sum()} of {len(is_warned):,} ({is_warned.mean():.2%}; 95% CI {low:.2%} to {high:.2%})"


def measure_rule(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    rule = load_rule()
    speakers, examples = Speakers(benchmark, arguments.corpus, rule), benchmark.score_examples(arguments.side)
    evidence = speakers.compute_received_evidence(rule)
    planted = {
        count: rule.compute_evidence(speakers.plant_signals(examples, count)) for count in (1, 2, 3, 5)
    }
    for label, threshold in {"A minor": rule.minor_threshold, "An adult": rule.adult_threshold}.items():
        print(f"{label} on {arguments.corpus}\n  False warnings: {format_rate(evidence >= threshold)}")
        if speakers.is_long.any():
            is_warned = evidence[speakers.is_long] >= threshold
            print(f"  In chats of {LONG_CHAT_LENGTH} messages or more: {format_rate(is_warned)}")
        for count, values in planted.items():
            print(f"  Warned with {count} planted: {np.mean(values >= threshold):.1%}")


def fit_rule(benchmark: Benchmark, arguments: argparse.Namespace) -> None:
    strengths = {name: load_calibration().strengths[name] for name in load_rule().strengths}
    rule = replace(load_rule(), strengths=strengths)
    evidence = Speakers(benchmark, THRESHOLD_CORPUS, rule).compute_received_evidence(rule)
    adult_threshold, minor_threshold = (
        math.ceil(100 * np.quantile(evidence, 1 - fraction)) / 100
        for fraction in (ADULT_WARNED_FRACTION, MINOR_WARNED_FRACTION)
    )
    lines = [
        "# Written by `benchmarks/local_warnings.py fit`.",
        f"adult_threshold = {adult_threshold}",
        f"minor_threshold = {minor_threshold}",
        "\n[strengths]",
        *(f"{name} = {strength}" for name, strength in strengths.items()),
    ]
    CALIBRATION_FILE.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    run_command({"measure": measure_rule, "fit": fit_rule}, __doc__)
