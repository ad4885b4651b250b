"""Measure the tuned presets on the stand-ins, for the tables of docs/research/results.md.

usage: detection.py STANDINS_DIR RESULTS_DIR [TASK[:EXPERIMENT]...]

Each row is five runs, with seeds 0 to 4 and fresh noise. Finished runs are kept in RESULTS_DIR, so a second
call only prints them, and different experiments can run in parallel processes.
Set GROOMWATCH_CACHE, or every run encodes its conversations again.
These are stand-in tasks, and say nothing about how well grooming is detected.
"""

import json
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from disguises import (
    EvasionCorpusBuilder,
    measure_evasion_recall,
    measure_false_positive_rate,
    substitute_homoglyphs,
)
from timing import get_standins_directory

import groomwatch
from groomwatch.reading import resolve_labels

EPSILONS, POSITIVE_COUNTS = (0.5, 1, 2, 4), (250, 500, 1000, 2220)
PLOT_RUN_COUNT = 3  # For points that appear only in the plot.


@dataclass
class Experiment:
    options: dict
    runs: int = 5
    checks: tuple = ()  # Any of "hiding", "long" and "disguise".
    positives: int | None = None  # Subsample the positive conversations to this count.
    public: tuple = field(default=("public", "public_authors"))  # setback's public files


def build_pan12_experiment(preset="tuned", **settings):
    return Experiment({"family": "pan12", "preset": preset}, **settings)


def build_federated_experiment(runs=5, checks=(), positives=None, **options):
    return Experiment({"family": "federated", **options}, runs, checks, positives)


def build_standard_experiments(*checks):
    return {
        "pan12 tuned": build_pan12_experiment(checks=checks),
        "FedAvg": build_federated_experiment(dp="none", checks=checks),
        "DP-FedAvg, ε = 1": build_federated_experiment(epsilon=1, checks=checks),
        "Public data only": build_federated_experiment(mode="warmup"),
    }


EXPERIMENTS = {
    "comedy": build_standard_experiments("hiding", "long") | {"pan12 paper": build_pan12_experiment("paper")},
    "friction": build_standard_experiments("long") | {"pan12 paper": build_pan12_experiment("paper")},
    "persuasion": build_standard_experiments("hiding", "long", "disguise")
    | {
        "pan12 paper": build_pan12_experiment("paper", runs=1),
    },
    "setback": build_standard_experiments("hiding", "long")
    | {
        "DP-FedAvg, unlabelled public chat": Experiment(
            {"family": "federated", "epsilon": 1}, public=("public",)
        ),
        "DP-SGD, secure aggregation": build_federated_experiment(dp="dpsgd", aggregation="secure"),
        "DP-SGD, four organisations": build_federated_experiment(dp="dpsgd", clients=4),
        "pan12 paper": build_pan12_experiment("paper", runs=1),
    },
    "setback-curves": {
        f"ε = {e}": build_federated_experiment(PLOT_RUN_COUNT, epsilon=e) for e in EPSILONS if e != 1
    }
    | {
        f"{n} positives": build_federated_experiment(PLOT_RUN_COUNT, positives=n, epsilon=1)
        for n in POSITIVE_COUNTS[:-1]
    },
}


@cache
def read_split(task, part):
    directory = get_standins_directory() / task
    corpus, lines = groomwatch.read(directory / f"{part}.xml.gz"), directory / f"{part}-lines.txt"
    return corpus, resolve_labels(
        corpus, directory / f"{part}-authors.txt", lines if lines.exists() else None
    )


def train_model(task, experiment, seed):
    corpus, labels = read_split(task, "train")
    positive, options = labels.mark_positive_conversations(corpus), dict(experiment.options)
    if experiment.positives:
        keep = np.ones(len(positive), bool)
        keep[np.random.default_rng(seed).permutation(np.flatnonzero(positive))[experiment.positives :]] = (
            False
        )
        corpus = corpus.select(keep)
    options["authors"] = labels.authors.intersection(corpus.authors)
    if options["family"] == "pan12":
        lexicon = get_standins_directory() / task / "lexicon"
        options["lexicon"] = str(lexicon) if lexicon.exists() else "none"
    elif task == "setback":
        files = {"public": "public.xml.gz", "public_authors": "public-authors.txt"}
        options |= {option: get_standins_directory() / task / files[option] for option in experiment.public}
    else:
        options["public_share"] = 0.19
    return groomwatch.train(corpus, seed=seed, **options)


def evaluate_run(run, test, truth):
    report = groomwatch.evaluate([run], test, authors=truth.authors, lines=truth.lines, resamples=0)
    (scores,) = report.to_dict()["runs"]
    metrics = {"F-latency": scores["early"]["f_latency"], "FPR": scores["early"]["fpr"]}
    metrics |= {"authors F0.5": scores["authors"]["f05"], "partners": scores["authors"]["partners_flagged"]}
    if scores["lines"]:
        metrics |= {"lines F1": scores["lines"]["f1"], "lines F3": scores["lines"]["f3"]}
    return metrics


def measure_experiment(task, experiment, seed):
    model, (test, truth) = train_model(task, experiment, seed), read_split(task, "test")
    run = model.predict(test)
    metrics, chats = evaluate_run(run, test, truth), EvasionCorpusBuilder(test, truth, seed)
    if "long" in experiment.checks:
        metrics |= {
            f"FPR at {n}": measure_false_positive_rate(model.detector, chats, n, 10**6 // n)
            for n in (500, 5000)
        }
    if "hiding" in experiment.checks:
        metrics |= measure_evasion_recall(model.detector, chats)
        greeted = model.predict(chats.prepend_partner_greetings(), task="authors")
        metrics["authors F0.5, partner first"] = compute_f05(greeted.authors, truth.authors)
    if "disguise" in experiment.checks:
        sample = test.select(np.isin(test.conversations, list(run.warnings)))
        before, after = (model.predict(item) for item in (sample, substitute_homoglyphs(sample)))
        metrics["warnings lost to look-alikes"] = 1 - len(after.warnings) / len(before.warnings)
    return metrics


def compute_f05(flagged, targets):
    return 1.25 * len(flagged & targets) / (0.25 * len(targets) + len(flagged))


def load_or_measure_results(group, name):
    """Return each run's metrics, measuring the runs that RESULTS_DIR does not have yet."""
    experiment, path = EXPERIMENTS[group][name], Path(sys.argv[2], f"{group} {name}.json")
    runs = json.loads(path.read_text()) if path.exists() else []
    for seed in range(len(runs), experiment.runs):
        runs.append(measure_experiment(group.removesuffix("-curves"), experiment, seed))
        path.write_text(json.dumps(runs))
    return runs


def plot_privacy_curves(path):
    from matplotlib.figure import Figure

    def summarize_f_latency(group, name):
        values = [run["F-latency"] for run in load_or_measure_results(group, name)]
        return np.mean(values), np.std(values, ddof=1)

    def get_curve_point(name):
        return summarize_f_latency(
            *(
                ("setback-curves", name)
                if name in EXPERIMENTS["setback-curves"]
                else ("setback", "DP-FedAvg, ε = 1")
            )
        )

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = [
        ("Total ε, with 2,220 private positives", EPSILONS, "ε = {}"),
        ("Private positives, at ε = 1", POSITIVE_COUNTS, "{} positives"),
    ]
    for axes, (label, ticks, name) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        means, deviations = zip(*(get_curve_point(name.format(tick)) for tick in ticks), strict=True)
        axes.errorbar(ticks, means, deviations, marker="o", capsize=3, label="DP-FedAvg")
        for system, style in (("FedAvg", "--"), ("Public data only", ":")):
            axes.axhline(
                summarize_f_latency("setback", system)[0], color="grey", linestyle=style, label=system
            )
        axes.set(xscale="log", xlabel=label, ylim=(0, 1))
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("F-latency")
    figure.axes[0].legend(loc="center right")
    figure.suptitle("setback, a harmless stand-in: this does not measure grooming detection", fontsize=10)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for selection in sys.argv[3:] or EXPERIMENTS:
        group, _, selected_name = selection.partition(":")
        for name in [selected_name] if selected_name else EXPERIMENTS[group]:
            runs = load_or_measure_results(group, name)
            print(f"{group}, {name}, {len(runs)} runs", flush=True)
            for figure in runs[0]:
                values = [run[figure] for run in runs]
                deviation = np.std(values, ddof=1) if len(runs) > 1 else 0
                print(f"  {figure}: {np.mean(values):.4f} ± {deviation:.4f}, at most {max(values):.4f}")
        if selection == "setback-curves":
            plot_privacy_curves(Path(sys.argv[2], "privacy.png"))
