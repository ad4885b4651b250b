import re

import pytest

from chatcore.corpus.writers import write_jsonl
from groomwatch.cli.demo_training import suggest_option

DEFAULT_SETTINGS = {"preset": "tuned", "dp": None, "aggregation": "plain", "clients": None}


def parse_scores(output, system):
    """Return a summary row's authors F0.5, lines F3 and F-latency."""
    row = re.search(rf"^{system}  +(\d.*)", output, re.MULTILINE)[1]
    return [float(value) for value in re.findall(r"\d\.\d{3}", row)[:3]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "raise --epsilon"),
        ({"clients": 4}, "omit --clients"),
        ({"dp": "dpsgd"}, "add --aggregation secure"),
        ({"dp": "dpsgd", "clients": 4}, "add --aggregation secure"),
        ({"dp": "dpsgd", "clients": 2}, "raise --epsilon"),
        ({"dp": "dpsgd", "aggregation": "secure"}, "raise --epsilon"),
        ({"dp": "metric"}, "use --dp dpfedavg"),
        ({"dp": "dpsgd", "preset": "paper"}, "use --preset tuned"),
    ],
)
def test_suggest_option_for_private_run_names_applicable_option(settings, expected):
    assert suggest_option(DEFAULT_SETTINGS | settings).startswith(expected)


@pytest.mark.slow
def test_fl_train_on_full_demo_with_secure_dpsgd_beats_control(cli, monkeypatch):
    monkeypatch.delenv("GROOMWATCH_DEMO_SIZE")
    output = cli("fl", "train", "--dp", "dpsgd", "--aggregation", "secure", "--noise-seed", 0).stdout
    assert parse_scores(output, "federated")[2] > parse_scores(output, "public data only")[2] + 0.02


@pytest.mark.slow
def test_fl_train_without_corpus_prints_scores_of_warmup_mode_as_control(cli):
    options = ("--public-share", 0.3, "--public-seed", 2)
    private, warmup = (
        cli("fl", "train", *options, *run).stdout for run in (["--rounds", 2], ["--mode", "warmup"])
    )
    assert parse_scores(private, "public data only") == parse_scores(warmup, "federated")


@pytest.mark.slow
def test_fl_train_without_privacy_prints_no_control_or_suggestion(cli):
    output = cli("fl", "train", "--dp", "none", "--rounds", 2).stdout
    assert "public data only" not in output
    assert "To learn more" not in output


@pytest.mark.slow
def test_fl_train_with_unlabelled_public_corpus_reports_missing_control(cli, tmp_path, test_data):
    write_jsonl(tmp_path / "public.jsonl", test_data[0].select(test_data[0].offsets[:-1] < 1000))
    result = cli("fl", "train", "--public", tmp_path / "public.jsonl", "--rounds", 2)
    assert "There is no control" in result.stderr
    assert "raise --epsilon" in result.stdout
