"""Compare `fl few-shot` with tuned `pan12` on the same few cases, for docs/research/results.md.

usage: few_shot.py STANDINS_DIR [TASK...]

Each run draws the known cases from the training set. The background is a fixed random sample of the other
training conversations, with its hidden positives, and 30 of its negatives are cleared. The figures are from a
fixed random sample of the test set. Set GROOMWATCH_CACHE, or every run encodes its conversations again.
These are stand-in tasks, and say nothing about how well grooming is detected.
"""

import sys
from itertools import compress

import numpy as np
from detection import read_split

import groomwatch
from chatcore.corpus.warning_units import has_min_messages
from chatcore.detection.calibration import sample_conversations
from chatcore.errors import InputError

TASKS, CASE_COUNTS, RUN_COUNT = ("setback", "persuasion", "comedy", "friction"), (3, 10, 30), 2
BACKGROUND_COUNT, CLEARED_COUNT, TEST_COUNT = 1500, 30, 1500  # Conversations.
PAN12_OPTIONS = {"preset": "tuned", "lexicon": "none"}


def sample_units(corpus, count):
    return sample_conversations(corpus, has_min_messages(corpus.nonempty_messages.offsets), count)


def build_training_options(task, case_count, seed):
    """Return a training corpus, and each system's options for it."""
    corpus, labels = read_split(task, "train")
    rng, ids = np.random.default_rng(seed), np.array(corpus.conversations)
    is_positive = labels.mark_positive_conversations(corpus)
    is_background = np.isin(ids, sample_units(corpus, BACKGROUND_COUNT).conversations)
    is_candidate = is_positive & ~is_background & has_min_messages(corpus.nonempty_messages.offsets)
    is_known = np.isin(ids, rng.permutation(ids[is_candidate])[:case_count])
    cleared_ids = rng.permutation(ids[is_background & ~is_positive])[:CLEARED_COUNT].tolist()
    known_ids, background_ids = (
        list(compress(corpus.conversations, mask)) for mask in (is_known, is_background)
    )

    def build_verdicts(negative_ids):
        return [{"conversation": id, "verdict": "confirmed"} for id in known_ids] + [
            {"conversation": id, "verdict": "cleared"} for id in negative_ids
        ]

    return corpus.select(is_known | is_background), {
        "few-shot": {"family": "few-shot", "verdicts": build_verdicts(cleared_ids)},
        "pan12": PAN12_OPTIONS | {"verdicts": build_verdicts(cleared_ids)},
        "pan12, background as negatives": PAN12_OPTIONS | {"verdicts": build_verdicts(background_ids)},
    }


def measure_task(task):
    test, truth = read_split(task, "test")
    test = sample_units(test, TEST_COUNT)
    targets = truth.authors.intersection(test.authors)
    for case_count in CASE_COUNTS:
        results = {}
        for seed in range(RUN_COUNT):
            corpus, systems = build_training_options(task, case_count, seed)
            for name, options in systems.items():
                try:
                    model = groomwatch.train(corpus, seed=seed, **options)
                except InputError:  # pan12 needs five cases.
                    continue
                report = groomwatch.evaluate(
                    [model.predict(test, task="early")], test, authors=targets, resamples=0
                )
                early = report.to_dict()["runs"][0]["early"]
                results.setdefault(name, []).append([early["f_latency"] or 0, early["recall"], early["fpr"]])
        for name, runs in results.items():
            (f_latency, recall, fpr), deviation = np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1)[0]
            print(
                f"{task}, {case_count} cases, {name}: F-latency {f_latency:.3f} ± {deviation:.3f}, "
                f"recall {recall:.2f}, FPR {fpr:.2%}",
                flush=True,
            )


if __name__ == "__main__":
    for task in sys.argv[2:] or TASKS:
        measure_task(task)
