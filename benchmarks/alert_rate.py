"""Measure `calibrate --alert-rate 0.01` on real chat, for docs/research/results.md.

usage: alert_rate.py STANDINS_DIR REALCHAT_DIR [SYSTEM...]

A `setback` model is calibrated on chitchat-train, and its warnings are counted on chitchat-test.
Set GROOMWATCH_CACHE. This measures false alarms, and says nothing about how well grooming is detected.
"""

import sys
from pathlib import Path

import numpy as np
from detection import EXPERIMENTS, train_model

import groomwatch
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES
from groomwatch.ranking.model_predictions import ModelPredictions

ALERT_RATE, LONG_MESSAGE_COUNT = 0.01, 100


def print_rates(name, model, corpus):
    predictions, lengths = ModelPredictions(model.detector, corpus), np.diff(corpus.nonempty_messages.offsets)
    for min_length in (1, MIN_UNIT_MESSAGES, LONG_MESSAGE_COUNT):
        is_counted = lengths >= min_length
        is_warned, is_flagged = predictions.latencies[is_counted] > 0, predictions.flagged[is_counted]
        print(
            f"{name}, {is_counted.sum():,} conversations of {min_length} messages or more: "
            f"{is_warned.sum()} warned ({is_warned.mean():.2%}), {is_flagged.sum()} flagged",
            flush=True,
        )


if __name__ == "__main__":
    train, test = (
        groomwatch.read(Path(sys.argv[2], f"chitchat-{part}.jsonl.gz")) for part in ("train", "test")
    )
    for system in sys.argv[3:] or ("pan12 tuned", "FedAvg"):
        model = train_model("setback", EXPERIMENTS["setback"][system], seed=0)
        calibrated = model.calibrate(train, alert_rate=ALERT_RATE)
        print(f"{system}: {calibrated.info.thresholds}")
        print_rates(f"{system}, calibrated, chitchat-train", calibrated, train)
        print_rates(f"{system}, calibrated, chitchat-test", calibrated, test)
        print_rates(f"{system}, as trained, chitchat-test", model, test)
