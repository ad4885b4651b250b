import math
import statistics
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import fbeta_score

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds, TrainingInfo
from chatcore.errors import InputError
from chatcore.evaluation.evaluator import evaluate
from chatcore.evaluation.folds import pool_folds
from chatcore.evaluation.reports import EvaluationConfig, EvaluationSlice
from chatcore.evaluation.runs import RunData, RunInfo

FAST_CONFIG = EvaluationConfig(resamples=200)


def build_corpus(conversations, origin=""):
    """Conversation `c` has the authors `c.a` and `c.b`. Its size is an int, or a list of segment sizes."""
    segmented = any(isinstance(size, list) for size in conversations.values())
    rows = [
        (conversation_id, f"{conversation_id}.{'ab'[n % 2]}", "hello", segment)
        for conversation_id, sizes in conversations.items()
        for segment, size in enumerate(np.atleast_1d(sizes))
        for n in range(size)
    ]
    conversation_id, author, text, segment = zip(*rows, strict=True)
    return Corpus.from_columns(
        conversation_id, author, text, segment=segment if segmented else None, origin=origin
    )


def generate_case(seed, conversations=80):
    rng = np.random.default_rng(seed)
    sizes = {f"c{n}": int(rng.integers(2, 40)) for n in range(conversations)}
    positive = {conversation_id for conversation_id in sizes if rng.random() < 0.3}
    windows = {
        conversation_id: rng.random(size) * (0.95 if conversation_id in positive else 0.7)
        for conversation_id, size in sizes.items()
    }
    return (
        build_corpus(sizes),
        Labels(frozenset(f"{conversation_id}.a" for conversation_id in positive)),
        windows,
    )


def compute_reference_metrics(windows, labels, threshold=0.5, skepticism=5):
    """Implement the early-warning protocol as a plain loop over messages."""
    latencies, false_positive_count, negative_count, positive_count = [], 0, 0, 0
    for conversation_id, scores in windows.items():
        if len(scores) < 6:
            continue
        warning_indices = (
            n for n in range(1, len(scores) + 1) if sum(scores[max(0, n - 10) : n] >= threshold) >= skepticism
        )
        latency = next(warning_indices, None)
        if f"{conversation_id}.a" in labels.authors:
            positive_count += 1
            latencies += [latency] if latency else []
        else:
            negative_count += 1
            false_positive_count += bool(latency)
    f1 = 2 * len(latencies) / (len(latencies) + false_positive_count + positive_count)
    penalties = [-1 + 2 / (1 + math.exp(-math.log(3) / 89 * (n - 1))) for n in latencies]
    speed = 1 - statistics.median(penalties) if latencies else None
    return {
        "recall": len(latencies) / positive_count,
        "fpr": false_positive_count / negative_count,
        "speed": speed,
        "f_latency": f1 * (speed or 0),
    }


def select_keys(scores, keys):
    return {key: scores[key] for key in keys}


@pytest.mark.parametrize("seed", range(5))
def test_evaluate_random_windows_matches_reference_loop(seed):
    corpus, labels, windows = generate_case(seed)
    (row,) = evaluate(
        [RunData("r", windows=windows)], corpus, labels, EvaluationConfig(resamples=0, at_fpr=0.1)
    ).runs
    expected = compute_reference_metrics(windows, labels)
    assert select_keys(row.early, expected) == pytest.approx(expected)
    swept = [compute_reference_metrics(windows, labels, skepticism=s)["f_latency"] for s in range(1, 11)]
    assert row.curves.skepticism == pytest.approx(swept)


@pytest.mark.parametrize("seed", range(5))
def test_evaluate_oracle_threshold_is_lowest_within_target_fpr(seed):
    corpus, labels, windows = generate_case(seed)
    config = EvaluationConfig(resamples=0, at_fpr=0.1)
    (row,) = evaluate([RunData("r", windows=windows)], corpus, labels, config).runs
    expected = compute_reference_metrics(windows, labels)
    threshold = row.oracle["threshold"]
    assert select_keys(row.oracle, expected) == pytest.approx(
        compute_reference_metrics(windows, labels, threshold)
    )
    assert (
        row.oracle["fpr"]
        <= 0.1
        < compute_reference_metrics(windows, labels, np.nextafter(threshold, 0))["fpr"]
    )


def test_evaluate_run_with_thresholds_applies_them():
    corpus, labels, windows = generate_case(0)
    run = RunData("r", RunInfo(thresholds=Thresholds(window=0.65, skepticism=2)), windows=windows)
    expected = compute_reference_metrics(windows, labels, 0.65, 2)
    assert select_keys(evaluate([run], corpus, labels, FAST_CONFIG).runs[0].early, expected) == pytest.approx(
        expected
    )


def test_evaluate_reordered_run_gives_same_result():
    corpus, labels, windows = generate_case(0)
    scores = dict(zip(corpus.authors, np.random.default_rng(0).random(len(corpus.authors)), strict=True))
    run = RunData("r", authors=frozenset(), author_scores=scores, windows=windows)
    long_enough = {
        conversation_id: values for conversation_id, values in reversed(windows.items()) if len(values) >= 6
    }
    shuffled = replace(run, author_scores=dict(reversed(scores.items())), windows=long_enough)
    first, second = evaluate([run, shuffled], corpus, labels, FAST_CONFIG).runs
    assert first == second
    assert first.curves.authors


def test_evaluate_empty_messages_excludes_them_from_latency():
    corpus = Corpus.from_columns(["c"] * 9, ["a"] * 9, ["", "", ""] + ["hi"] * 6)
    (row,) = evaluate(
        [RunData("r", windows={"c": np.ones(6)})], corpus, Labels(frozenset("a")), FAST_CONFIG
    ).runs
    assert row.early["f_latency"] == pytest.approx(0.97532, abs=1e-5)
    assert row.early["fpr"] is None
    assert row.oracle is None


@pytest.mark.parametrize("size", [3, 8])
def test_evaluate_without_true_warning_has_undefined_speed(size):
    run = RunData("r", windows={"p": np.zeros(size), "n": np.ones(size)})
    (row,) = evaluate(
        [run], build_corpus({"p": size, "n": size}), Labels(frozenset({"p.a"})), FAST_CONFIG
    ).runs
    assert (row.early["speed"], row.early["f_latency"], row.authors, row.lines) == (None, 0, None, None)


def test_evaluate_skipped_windows_omits_sweeps():
    corpus, labels = build_corpus({"p": 8, "n": 8}), Labels(frozenset({"p.a"}))
    run = RunData("r", windows={"p": np.array([1] * 5 + [np.nan] * 3), "n": np.zeros(8)})
    report = evaluate([run], corpus, labels, FAST_CONFIG)
    (row,) = report.runs
    assert (row.early["recall"], row.oracle, row.curves.skepticism, row.curves.early) == (1, None, [], [])
    assert "skipped" in report.notes[0]


def test_evaluate_skipped_windows_with_changed_thresholds_raises():
    corpus, labels = build_corpus({"p": 8, "n": 8}), Labels(frozenset({"p.a"}))
    run = RunData("r", windows={"p": np.array([1] * 5 + [np.nan] * 3), "n": np.zeros(8)})
    run.info = RunInfo(thresholds=Thresholds(window=0.9), model=ModelInfo(family="federated", preset="paper"))
    with pytest.raises(InputError, match="--all-windows"):
        evaluate([run], corpus, labels, FAST_CONFIG)


def test_evaluate_panc_counts_segments_and_measures_latency_on_conversations():
    corpus = build_corpus({"p": [3, 8, 8, 151], "n": [8], "m": [8]}, "panc")
    conversation_windows = {"p": np.r_[np.ones(11), np.zeros(159)], "n": np.ones(8), "m": np.zeros(8)}
    segment_windows = {
        "p": np.r_[np.ones(3), np.zeros(4), np.ones(8), np.zeros(4), np.ones(151)],
        "n": np.zeros(8),
    }
    runs = [
        RunData(
            "ours", windows=conversation_windows, segment_windows={**conversation_windows, **segment_windows}
        ),
        RunData("outside", windows=conversation_windows),
    ]
    reset_once = replace(runs[0], name="again")
    report = evaluate([*runs, reset_once], corpus, Labels(frozenset({"p.a"})), FAST_CONFIG)
    reset_row, external_row, _ = report.runs
    assert (report.corpus["positive_units"], report.corpus["negative_units"]) == (2, 2)
    # Eight positive windows in a row, but only four on each side of a segment's end.
    assert select_keys(reset_row.early, ["tp", "fp", "fn", "median_latency"]) == {
        "tp": 0,
        "fp": 0,
        "fn": 2,
        "median_latency": 5,
    }
    assert select_keys(external_row.early, ["tp", "fp"]) == {"tp": 1, "fp": 1}
    assert external_row.crosses_segments
    assert external_row.signature != reset_row.signature == report.signature
    assert [(pair.system, pair.against) for pair in report.comparisons] == [("again", "ours")]


def test_evaluate_authors_and_lines_match_sklearn():
    corpus, labels, _ = generate_case(1)
    rng = np.random.default_rng(2)
    target = labels.mark_target_authors(corpus)
    flagged = target ^ (rng.random(len(target)) < 0.1)
    true_lines, lines = (
        marks[corpus.author] & (rng.random(len(corpus)) < 0.6) for marks in (target, flagged)
    )
    authors = frozenset(np.array(corpus.authors)[flagged].tolist())
    run = RunData("r", authors=authors, lines=corpus.keys(lines), steps={"all": frozenset(corpus.authors)})
    report = evaluate([run], corpus, Labels(labels.authors, corpus.keys(true_lines)), FAST_CONFIG)
    (row,) = report.runs
    assert row.authors["f05"] == pytest.approx(fbeta_score(target, flagged, beta=0.5))
    assert row.lines["f3"] == pytest.approx(fbeta_score(true_lines, lines, beta=3))
    assert report.all_lines["f1"] == pytest.approx(fbeta_score(true_lines, target[corpus.author], beta=1))
    assert select_keys(row.steps["all"], ["recall", "partners_flagged"]) == {
        "recall": 1,
        "partners_flagged": 1,
    }
    low, high = row.intervals["authors"]["f05"]
    assert low < row.authors["f05"] < high


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (RunData("r", RunInfo(corpus="other"), authors=frozenset()), "another corpus"),
        (RunData("r", authors=frozenset({"p.a", "stranger"})), "'stranger'"),
        (RunData("r", lines=frozenset({("p", 9)})), r"\('p', 9\)"),
        (RunData("r", windows={"p": np.ones(8), "x": np.ones(8)}), "'x'"),
        (RunData("r", windows={"p": np.ones(7)}), "7 window scores"),
        (RunData("r", ranking=["p", "x"]), "'x'"),
        (RunData("r", windows={}), "0 window scores"),
    ],
)
def test_evaluate_run_from_other_corpus_raises(run, cause):
    with pytest.raises(InputError, match=f"Run r .*{cause}"):
        evaluate(
            [run], build_corpus({"p": 8}), Labels(frozenset({"p.a"}), frozenset({("p", 1)})), FAST_CONFIG
        )


def test_evaluate_private_system_is_compared_with_baseline_and_control():
    corpus, labels, windows = generate_case(3, conversations=300)

    def build_run(name, windows, mode="federated", mechanism="none"):
        model = ModelInfo(
            family="federated", preset="tuned", training=TrainingInfo(mode=mode, public_data="same")
        )
        return RunData(name, RunInfo(model=model, privacy=PrivacyInfo(mechanism)), windows=windows)

    worse = {conversation_id: scores * 0.7 for conversation_id, scores in windows.items()}
    runs = [
        build_run("first", windows),
        build_run("control", worse, "warmup"),
        build_run("dp", windows, mechanism="dpsgd"),
    ]
    report = evaluate(runs, corpus, labels, FAST_CONFIG)
    pairs = {(pair.system, pair.against): pair for pair in report.comparisons}
    assert list(pairs) == [("control", "first"), ("dp", "first"), ("dp", "control")]
    assert (pairs["dp", "first"].interval, pairs["dp", "first"].p_holm) == ((0, 0), 1)
    gain = pairs["dp", "control"]
    assert 0 < gain.interval[0] < gain.difference < gain.interval[1]
    assert gain.p_holm == pytest.approx(3 * gain.p)
    assert not any("No control" in note for note in report.notes)
    assert "No control" in evaluate(runs[2:], corpus, labels, FAST_CONFIG).notes[0]


def test_evaluate_multiple_seeds_reports_mean_spread_and_weakest_guarantee():
    corpus, labels = build_corpus({"p": 6, "q": 6}), Labels(frozenset({"p.a", "q.a"}))
    seeds = [
        RunData("s", RunInfo(privacy=PrivacyInfo("dpsgd", epsilon=epsilon)), authors=frozenset(authors))
        for epsilon, authors in [(3.0, {"p.a"}), (5.5, {"p.a", "q.a"})]
    ]
    (row,) = evaluate([seeds], corpus, labels, FAST_CONFIG).runs
    assert (row.seeds, row.authors["recall"], row.privacy.epsilon) == (2, 0.75, 5.5)
    assert row.spread["authors"]["recall"] == pytest.approx(statistics.stdev([0.5, 1]))


def test_evaluate_cluster_resampling_with_recurring_authors_widens_interval():
    conversations = [f"c{n}" for n in range(60) for _ in range(6)]
    corpus = Corpus.from_columns(conversations, [f"a{n // 60}" for n in range(360)], ["hi"] * 360)
    run = RunData("r", windows={f"c{n}": np.full(6, float(n < 30)) for n in range(60)})

    def compute_interval_width(resample):
        report = evaluate([run], corpus, Labels(frozenset(corpus.authors)), EvaluationConfig(resample, 500))
        return np.ptp(report.runs[0].intervals["early"]["recall"])

    assert compute_interval_width("clusters") > 2 * compute_interval_width("conversations")


def test_evaluate_slices_count_only_negatives():
    corpus = build_corpus({"p": 6, "x": 6, "y": 6, "z": 6})
    windows = {conversation_id: np.full(6, float(conversation_id in "px")) for conversation_id in "pxyz"}
    slices = [
        EvaluationSlice("chats", "conversations", frozenset("pxy")),
        EvaluationSlice("people", "authors", frozenset({"x.a"})),
    ]
    run = RunData("r", authors=frozenset({"p.a", "x.b"}), windows=windows)
    (row,) = evaluate([run], corpus, Labels(frozenset({"p.a"})), FAST_CONFIG, slices=slices).runs
    assert select_keys(row.slices["chats"], ["early_fpr", "authors_fpr"]) == {
        "early_fpr": 1 / 2,
        "authors_fpr": 1 / 5,
    }
    assert select_keys(row.slices["people"], ["early_fpr", "authors_fpr"]) == {
        "early_fpr": 1,
        "authors_fpr": 0,
    }


def test_evaluate_slice_with_unknown_id_raises():
    corpus, run = build_corpus({"p": 6}), RunData("r", authors=frozenset({"p.a"}))
    with pytest.raises(InputError, match="Slice s"):
        evaluate(
            [run],
            corpus,
            Labels(frozenset({"p.a"})),
            slices=[EvaluationSlice("s", "authors", frozenset("?"))],
        )


def test_evaluate_signature_depends_on_labels_and_config():
    corpus, run = build_corpus({"p": 6}), RunData("r", authors=frozenset())
    cases = [
        ("p.a", FAST_CONFIG),
        ("p.b", FAST_CONFIG),
        ("p.a", EvaluationConfig(resamples=10)),
        ("p.a", FAST_CONFIG),
    ]
    signatures = [evaluate([run], corpus, Labels(frozenset({a})), s).signature for a, s in cases]
    assert len(set(signatures)) == 3
    assert signatures[0] == signatures[3]


@pytest.mark.parametrize(
    ("origin", "trained_on", "notice", "overlap"),
    [
        ("demo", "demo", "demo corpus", False),
        ("", "", "unless", False),
        ("pan12-test", "demo", "demo model", False),
        ("pan12-test", "pan12-train", None, False),
        ("pan12-test", "panc", None, True),
        ("panc", "pan12-train", None, True),
    ],
)
def test_evaluate_corpus_origins_determine_notice_and_notes(origin, trained_on, notice, overlap):
    model = ModelInfo(family="pan12", preset="paper", trained_on=trained_on)
    run = RunData("r", RunInfo(model=model), authors=frozenset(), windows={"p": np.ones(6)})
    report = evaluate([run], build_corpus({"p": 6}, origin), Labels(frozenset({"p.a"})), FAST_CONFIG)
    assert notice in report.notice if notice else not report.notice
    assert any("overlaps" in note for note in report.notes) == overlap
    assert report.runs[0].adapted == ["early"]


@pytest.mark.parametrize(
    ("private", "control", "paired"),
    [
        ("a", "a", True),
        ("aaa", "a", True),
        ("ab", "ba", True),
        ("a", "b", False),
        ("ab", "a", False),
        ([None], [None], False),
    ],
)
def test_evaluate_control_pairing_requires_same_public_data(private, control, paired):
    def build_runs(name, fingerprints, mode, mechanism):
        trainings = [TrainingInfo(mode=mode, public_data=fingerprint) for fingerprint in fingerprints]
        models = [ModelInfo(family="federated", preset="tuned", training=item) for item in trainings]
        return [
            RunData(name, RunInfo(model=item, privacy=PrivacyInfo(mechanism)), frozenset()) for item in models
        ]

    systems = [
        RunData("first", authors=frozenset()),
        build_runs("dp", private, "federated", "dpsgd"),
        build_runs("control", control, "warmup", "none"),
    ]
    report = evaluate(systems, build_corpus({"p": 6}), Labels(frozenset({"p.a"})), FAST_CONFIG)
    assert any(pair.against == "control" for pair in report.comparisons) == paired
    assert any("No control" in note for note in report.notes) != paired


def test_evaluate_leads_compare_best_system_with_all_others():
    corpus, labels, windows = generate_case(3, conversations=300)
    scaled = {"poor": 0.6, "best": 0.9, "tied": 0.9}
    runs = [
        RunData(name, windows={c: s * factor for c, s in windows.items()}) for name, factor in scaled.items()
    ]
    report = evaluate(runs, corpus, labels, FAST_CONFIG)
    tied, poor = report.leads
    assert (tied.system, tied.against, tied.difference, tied.p_holm) == ("best", "tied", 0, 1)
    assert (poor.system, poor.against, poor.p_holm) == ("best", "poor", pytest.approx(2 * 2 / 201))


def test_evaluate_zero_false_positives_has_nonzero_interval_width():
    corpus = build_corpus({f"c{n}": 6 for n in range(800)})
    labels = Labels(frozenset(f"c{n}.a" for n in range(48)))
    run = RunData(
        "r", authors=labels.authors, windows={f"c{n}": np.full(6, float(n < 48)) for n in range(800)}
    )
    (row,) = evaluate([run], corpus, labels, FAST_CONFIG).runs
    early, lower_bound = row.intervals["early"], 0.025 ** (1 / 48)
    assert early["fpr"] == pytest.approx((0, 1 - 0.025 ** (1 / 752)))
    assert early["precision"] == early["recall"] == pytest.approx((lower_bound, 1))
    assert early["f1"] == pytest.approx((2 * lower_bound / (1 + lower_bound), 1))
    nonzero_width_metrics = {
        key for task in row.intervals.values() for key, (low, high) in task.items() if low < high
    }
    assert {"f05", "f_latency", "fp", "partners_flagged", "precision_at_prevalence"} <= nonzero_width_metrics


def test_pool_folds_with_different_thresholds_keeps_each():
    corpus, labels, windows = generate_case(4)
    warning_rules, fold_indices = [(0.5, 5), (0.65, 2), (0.6, 1)], np.arange(80) % 3
    folds, rule_outcomes = [], {}
    for fold, (threshold, skepticism) in enumerate(warning_rules):
        fold_corpus = corpus.select(fold_indices == fold)
        fold_windows = {
            conversation_id: windows[conversation_id] for conversation_id in fold_corpus.conversations
        }
        info = RunInfo(thresholds=Thresholds(window=threshold, skepticism=skepticism))
        folds.append(
            (RunData("", info, frozenset(fold_corpus.authors[:1]), windows=fold_windows), fold_corpus)
        )
        for conversation_id, scores in fold_windows.items():  # 1 where this fold's warning rule is met.
            recent = (scores[max(0, n - 9) : n + 1] for n in range(len(scores)))
            rule_outcomes[conversation_id] = np.array(
                [float(sum(item >= threshold) >= skepticism) for item in recent]
            )
    (row,) = evaluate([pool_folds("cv", corpus, folds)], corpus, labels, FAST_CONFIG).runs
    expected = compute_reference_metrics(rule_outcomes, labels, skepticism=1)
    assert select_keys(row.early, expected) == pytest.approx(expected)
    assert (row.folds, row.authors["tp"] + row.authors["fp"]) == (3, 3)
    assert [(item.window, item.skepticism) for item in row.all_thresholds] == warning_rules
    with pytest.raises(InputError, match="exactly once"):
        pool_folds("cv", corpus, folds[:2])


@pytest.mark.parametrize("step", [1, -1])
def test_evaluate_with_timing_missing_from_one_seed_averages_the_others(step):
    timings = [{"train": 4.0, "early": 1.0}, {"early": 2.0}][::step]
    seeds = [RunData("r", info=RunInfo(timings=item), windows={"p": np.ones(6)}) for item in timings]
    (row,) = evaluate([seeds], build_corpus({"p": 6}), Labels(frozenset({"p.a"})), FAST_CONFIG).runs
    assert row.timings == {"train": 4.0, "early": 1.5}


def get_errors(report, *fields):
    return [tuple(getattr(error, field) for field in fields) for error in report.errors]


def test_evaluate_early_errors_have_score_latency_and_step():
    windows = {
        "found": np.ones(6),
        "weak": np.full(6, 0.4),
        "brief": np.array([0.9, 0.9, 0.9, 0.9, 0.2, 0.1]),
        "false": np.array([0, 0, 0.6, 0.7, 0.7, 0.7, 0.7]),
        "quiet": np.zeros(6),
    }
    corpus = build_corpus({name: len(scores) for name, scores in windows.items()})
    labels = Labels(frozenset({"found.a", "weak.a", "brief.a"}))
    report = evaluate([RunData("r", windows=windows)], corpus, labels, FAST_CONFIG)
    assert get_errors(report, "system", "kind", "id", "score", "latency", "step") == [
        ("r", "false_positive", "false", 0.6, 7, "threshold"),
        ("r", "miss", "weak", 0.4, None, "threshold"),
        ("r", "miss", "brief", 0.2, None, "skepticism"),
    ]


def test_evaluate_panc_errors_identify_segment_by_first_line():
    corpus, scores = build_corpus({"p": [6, 6, 6]}, "panc"), {"p": np.repeat([0.0, 1.0, 0.0], 6)}
    run = RunData("r", windows=scores, segment_windows=scores)
    report = evaluate([run], corpus, Labels(frozenset({"p.a"})), FAST_CONFIG)
    assert get_errors(report, "id", "first_line") == [("p", 1), ("p", 13)]


def test_evaluate_author_errors_name_step_from_which_they_stay_wrong():
    steps = {"posts": {"p.a", "q.b"}, "combined": {"p.a", "p.b"}, "constraint": {"p.b"}}
    run = RunData("r", authors=frozenset({"p.b"}), author_scores={"p.a": 0.4, "p.b": 0.8}, steps=steps)
    report = evaluate([run], build_corpus({"p": 6, "q": 6}), Labels(frozenset({"p.a", "q.a"})), FAST_CONFIG)
    assert get_errors(report, "kind", "id", "score", "step") == [
        ("false_positive", "p.b", 0.8, "combined"),
        ("miss", "p.a", 0.4, "constraint"),
        ("miss", "q.a", None, "posts"),
    ]


def test_evaluate_multiple_runs_lists_as_many_errors_as_counted():
    corpus, labels, windows = generate_case(5)
    runs = [
        RunData("r", windows={name: scores * factor for name, scores in windows.items()})
        for factor in (0.7, 1.0)
    ]
    report = evaluate([runs], corpus, labels, FAST_CONFIG)
    assert len(report.errors) == 2 * (report.runs[0].early["fp"] + report.runs[0].early["fn"])
    assert {error.run for error in report.errors} == {1, 2}


def test_evaluate_two_systems_counts_disagreements():
    corpus = build_corpus(dict.fromkeys("pqrstu", 6))
    labels = Labels(frozenset(f"{name}.a" for name in "pqrstu"))
    baseline = RunData("baseline", authors=frozenset({"p.a", "p.b", "q.b", "r.b"}))
    system = RunData("system", authors=frozenset({"q.a", "r.a", "p.b"}))
    (pair,) = evaluate([baseline, system], corpus, labels, FAST_CONFIG).disagreements
    assert (pair.system, pair.against) == ("system", "baseline")
    assert (pair.tp_only_system, pair.tp_only_against, pair.fn_both) == (2, 1, 3)
    assert (pair.fp_only_system, pair.fp_only_against, pair.fp_both) == (0, 2, 1)


@pytest.fixture(scope="module")
def verdict_report():
    """A run that flags everything, scored against verdicts."""
    corpus = build_corpus(dict.fromkeys(["named", "unnamed", "cleared", "unreviewed"], 6))
    labels = Labels(
        frozenset({"named.a"}), confirmed=frozenset({"named", "unnamed"}), cleared=frozenset({"cleared"})
    )
    run = RunData(
        "r", authors=frozenset(corpus.authors), windows=dict.fromkeys(corpus.conversations, np.ones(6))
    )
    return evaluate([run], corpus, labels, FAST_CONFIG)


def test_evaluate_verdicts_exclude_unreviewed_conversations(verdict_report):
    assert select_keys(verdict_report.runs[0].early, ["tp", "fp", "fpr"]) == {"tp": 2, "fp": 1, "fpr": 1}
    assert "2 confirmed and 1 cleared, of 4" in verdict_report.notes[-1]


def test_evaluate_verdicts_exclude_authors_with_unknown_label(verdict_report):
    false_positives = {error.id for error in verdict_report.errors if error.task == "authors"}
    assert false_positives == {"named.b", "cleared.a", "cleared.b"}
    assert verdict_report.runs[0].authors["fp"] == 3


def test_evaluate_queue_reports_recall_and_precision_at_k():
    corpus, labels = build_corpus(dict.fromkeys("pqrsxy", 2)), Labels(frozenset({"p.a", "q.a", "r.a", "s.a"}))
    run = RunData("queue", ranking=["x", "p", "q", "y", "r"])
    (row,) = evaluate([run], corpus, labels, EvaluationConfig(at_k=(2, 100))).runs
    assert row.queue == {
        "recall_at_2": 1 / 4,
        "precision_at_2": 1 / 2,
        "recall_at_100": 3 / 4,
        "precision_at_100": 3 / 5,
    }
