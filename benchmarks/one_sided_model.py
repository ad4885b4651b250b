"""Measure a model that reads one participant's messages, as it does with `watch --local-user`.

usage: one_sided_model.py STANDINS_DIR TASK...

The model is DP-FedAvg at ε = 1. Set GROOMWATCH_CACHE, or every run encodes its conversations again.
These are stand-in tasks, and say nothing about how well grooming is detected.
"""

import sys

from detection import build_federated_experiment, read_split, train_model

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies


def mark_warned_conversations(detector, messages):
    thresholds, scores = detector.info.thresholds, compute_window_scores(detector, messages)
    return compute_warning_latencies(scores, messages.offsets, thresholds.window, thresholds.skepticism) > 0


def measure_task(task):
    detector = train_model(task, build_federated_experiment(epsilon=1), seed=0).trained_detector
    test, truth = read_split(task, "test")
    messages, labels = test.nonempty_messages, Labels(truth.authors)
    speakers = Corpus.from_columns(
        map("{}/{}".format, messages.conversation, messages.author, strict=True),
        map(messages.authors.__getitem__, messages.author),
        messages.text,
    )
    is_positive, is_target = map(labels.mark_positive_conversations, (messages, speakers))
    is_in_positive = is_positive[[int(name.split("/")[0]) for name in speakers.conversations]]
    with_role, without_role = (
        mark_warned_conversations(variant, speakers) for variant in (detector.restrict_to_targets(), detector)
    )
    for label, rows in {
        "the target's messages": is_target,
        "the messages of the target's partner": is_in_positive & ~is_target,
        "one side of a negative conversation": ~is_in_positive,
    }.items():
        print(
            f"{task}, {label}: {with_role[rows].mean():.2%} of {rows.sum():,} warn, "
            f"and {without_role[rows].mean():.2%} without the role condition"
        )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        measure_task(name)
