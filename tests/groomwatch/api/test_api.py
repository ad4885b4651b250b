import html
import inspect
import json
import logging
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

import groomwatch
from chatcore.corpus.corpus import Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.detection.detector import compute_window_scores
from chatcore.evaluation.run_files import write_authors
from groomwatch import InputError, Model, Report, Run
from groomwatch.api.trainers import TRAINERS, Trainer
from groomwatch.api.watcher import BaseWatcher
from groomwatch.cli import main

pytestmark = pytest.mark.slow


def to_records(corpus):
    rows = zip(corpus.conversation, corpus.author, corpus.text, strict=True)
    return [
        {
            "conversation": corpus.conversations[conversation_index],
            "author": corpus.authors[author],
            "text": text,
        }
        for conversation_index, author, text in rows
    ]


def get_metrics(report):
    (row,) = report["runs"]
    return {(task, key): value for task in ("authors", "early") for key, value in row[task].items()}


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory, train_data, test_data):
    directory = tmp_path_factory.mktemp("api")
    for split, (corpus, labels) in {"train": train_data, "test": test_data}.items():
        write_jsonl(directory / f"{split}.jsonl", corpus, labels)
    return directory


@pytest.fixture(scope="module")
def model(train_data):
    return groomwatch.train(train_data[0], authors=train_data[1].authors, preset="tuned")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("pan12", {}),
        ("pan12", {"preset": "tuned", "lexicon": "none", "seed": 3}),
        ("federated", {"dp": "dpsgd", "epsilon": 2, "public_share": 0.5, "noise_seed": 1}),
        ("few-shot", {"alert_rate": 0.05}),
    ],
)
def test_train_and_evaluate_match_command_metrics(
    cli, corpus_directory, tmp_path, train_data, test_data, request, family, options
):
    encoder = {} if family == "pan12" else {"encoder": request.getfixturevalue("tiny_encoder")}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (options | encoder).items()]
    cli(*TRAINERS[family].command.split(), corpus_directory, *flags, "-o", tmp_path / "m")
    cli("fl", "predict", tmp_path / "m", corpus_directory, *flags[len(options) :], "-o", tmp_path / "r")
    cli_result = json.loads(
        cli("evaluate", tmp_path / "r", "--corpus", corpus_directory, "--format", "json").stdout
    )

    ids, test = list(train_data[1].authors), to_records(test_data[0])
    trained = groomwatch.train(to_records(train_data[0]), authors=ids, family=family, **options, **encoder)
    api_report = groomwatch.evaluate([trained.predict(test)], test, authors=test_data[1].authors).to_dict()
    assert api_report.keys() == cli_result.keys()
    assert api_report["signature"] == cli_result["signature"]
    assert get_metrics(api_report) == pytest.approx(get_metrics(cli_result), abs=1e-6)
    assert api_report["runs"][0]["intervals"] == cli_result["runs"][0]["intervals"]


def test_predict_and_evaluate_accept_data_frame(model, test_data):
    frame = pytest.importorskip("pandas").DataFrame(to_records(test_data[0])).rename(columns={"text": "said"})
    run = model.predict(frame, columns={"text": "said"})
    targets = frame.author[frame.author.isin(test_data[1].authors)]
    report = groomwatch.evaluate(run, frame, authors=targets, columns=["text=said"], resamples=0)
    assert report.runs[0].authors["tp"] == len(run.authors & test_data[1].authors) > 0


@pytest.mark.parametrize("trainer", TRAINERS.values(), ids=TRAINERS)
def test_trainer_config_fields_match_command_options(trainer):
    command = main
    for word in trainer.command.split():
        command = command.get_command(None, word)
    config = resolve_name(trainer.config)
    option_names = {option.name for option in command.params}
    data_options = {"corpus", "authors", "columns", "encoding", *trainer.data_options}
    assert option_names - data_options - {"output", "force", "public_authors"} == set(
        config.get_field_names()
    )
    assert option_names >= data_options


@pytest.fixture(scope="module")
def run(model, test_data):
    return model.predict(test_data[0], name="svm")


def test_save_and_load_of_model_and_run_preserve_predictions(model, run, test_data, tmp_path):
    model.save(tmp_path / "m")
    run.save(str(tmp_path / "r"))
    for reloaded in (groomwatch.load(tmp_path / "m").predict(test_data[0]), Run.load(tmp_path / "r")):
        assert (reloaded.authors, reloaded.lines, reloaded.warnings) == (run.authors, run.lines, run.warnings)


def test_watcher_feed_many_matches_predict(model, run, test_data):
    assert run.warnings == {
        alert.conversation: alert.message for alert in model.watch().feed_many(to_records(test_data[0]))
    }


def test_model_save_to_existing_directory_requires_force(model, tmp_path):
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="force=True"):
        model.save(tmp_path / "m")


def test_run_save_with_force_over_model_raises_input_error(model, run, tmp_path):
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="not overwritten"):
        run.save(tmp_path / "m", force=True)


@pytest.fixture(scope="module")
def calibrated_model(model, test_data):
    return model.calibrate(test_data[0], authors=test_data[1].authors, max_fpr=0.05)


def test_run_calibrate_matches_model_calibrate(model, calibrated_model, train_data, test_data):
    validation, labels = test_data
    validation_run = Run.from_scores(validation, windows=compute_window_scores(model.detector, validation))
    skepticism = model.info.thresholds.skepticism
    custom = Run.from_scores(
        train_data[0], windows=compute_window_scores(model.detector, train_data[0]), skepticism=skepticism
    )
    custom = custom.calibrate(validation_run, validation, authors=labels.authors, max_fpr=0.05)
    assert (
        custom.info.thresholds.window
        == calibrated_model.info.thresholds.window
        != model.info.thresholds.window
    )


def test_calibrate_command_matches_model_calibrate(cli, model, calibrated_model, corpus_directory, tmp_path):
    model.save(tmp_path / "m")
    # Of a directory with both splits, the command reads the test split.s, the command reads the test side
    cli("calibrate", tmp_path / "m", corpus_directory, "--max-fpr", 0.05, "-o", tmp_path / "strict")
    assert groomwatch.load(tmp_path / "strict").info.thresholds == calibrated_model.info.thresholds


def test_calibrate_command_alert_rate_bounds_flagged_conversations(cli, model, test_data, tmp_path):
    """The rate is below the demo's fraction of positives, whose authors the uncalibrated model flags."""
    model.save(tmp_path / "m")
    write_jsonl(tmp_path / "chat.jsonl", test_data[0])
    cli("calibrate", tmp_path / "m", tmp_path / "chat.jsonl", "--alert-rate", 0.04, "-o", tmp_path / "c")
    # At most 1 of 150 is significantly below 4%: the binomial CDF is 0.016 at 1, and 0.058 at 2.
    assert groomwatch.load(tmp_path / "c").scan(test_data[0], signals=False).flagged == 1


def test_calibrate_command_few_verdicts_adds_unreviewed(cli, model, test_data, tmp_path):
    corpus, labels = test_data
    confirmed = corpus.select(labels.mark_positive_conversations(corpus)).conversations
    model.save(tmp_path / "m")
    write_jsonl(tmp_path / "chat.jsonl", corpus)
    (tmp_path / "v.csv").write_text(
        "conversation,verdict\n" + "".join(f"{id},confirmed\n" for id in confirmed)
    )
    arguments = ("--verdicts", tmp_path / "v.csv", "--max-fpr", 0.05, "-o", tmp_path / "c")
    cli("calibrate", tmp_path / "m", tmp_path / "chat.jsonl", *arguments)
    assert (
        f"from {150 - len(confirmed)} cleared or unreviewed"
        in groomwatch.load(tmp_path / "c").info.thresholds.basis
    )


@pytest.mark.parametrize("options", [{"authors": []}, {"verdicts": []}, {"max_fpr": 0.1}], ids=str)
def test_calibrate_alert_rate_with_label_option_raises(model, test_data, options):
    with pytest.raises(InputError, match="--alert-rate uses no labels"):
        model.calibrate(test_data[0], alert_rate=0.1, **options)


def test_calibrate_partners_as_labelled_authors_disables_attribution(model, test_data):
    corpus, labels = test_data
    partners = set(corpus.select(labels.mark_positive_conversations(corpus)).authors) - labels.authors
    calibrated = model.calibrate(corpus, authors=partners, max_fpr=0.05)
    assert not calibrated.predict(corpus).authors
    restored = calibrated.calibrate(corpus, authors=labels.authors, max_fpr=0.05)
    assert restored.predict(corpus).authors == model.predict(corpus).authors


def test_run_from_function_evaluates_under_function_name():
    texts = {"a": ["hi"] + ["pay"] * 6, "b": ["hi"] * 7}
    corpus = [
        {"conversation": conversation, "author": conversation, "text": text}
        for conversation in texts
        for text in texts[conversation]
    ]

    def score_payment(window):
        return float(window[-1].text == "pay")

    run = Run.from_function(score_payment, corpus)
    (row,) = groomwatch.evaluate([run], corpus, authors=["a"]).runs
    assert (run.warnings, row.name, row.early["f1"]) == ({"a": 6}, "score_payment", 1)


def evaluate_row_labels(runs, test_data):
    report = groomwatch.evaluate(runs, test_data[0], authors=test_data[1], resamples=0)
    return [(row.name, row.seeds) for row in report.runs]


def test_evaluate_with_nested_list_numbers_rows_and_groups_seeds(run, test_data):
    assert evaluate_row_labels([run, [run, run]], test_data) == [("svm #1", 1), ("svm #2", 2)]


def test_evaluate_with_dict_names_rows_without_renaming_runs(run, test_data):
    assert evaluate_row_labels({"A": run, "B": run}, test_data) == [("A", 1), ("B", 1)]
    assert run.name == "svm"


@pytest.fixture(scope="module")
def report(run, test_data):
    return groomwatch.evaluate({'"><b>': run}, test_data[0], authors=test_data[1])


def test_report_repr_html_embeds_page_with_escaped_names(report, monkeypatch):
    monkeypatch.setattr("groomwatch.reporting.plots.Plot.render_image", lambda *args, **kwargs: b"")
    page = html.unescape(report._repr_html_().split('srcdoc="')[1].split('"')[0])
    assert page == report.render("html")
    assert '"><b>' not in page


def test_report_str_on_demo_corpus_shows_caveat(report):
    assert "does not measure grooming detection" in str(report)


def test_report_save_to_json_matches_to_dict(report, tmp_path):
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == report.to_dict()


@pytest.fixture
def fit_calls(monkeypatch, model):
    """Return the list to which the arguments of each `Trainer.fit` call are appended."""
    calls = []
    monkeypatch.setattr(Trainer, "fit", lambda _, *arguments: calls.append(arguments) or model.detector)
    return calls


def test_train_passes_verdicts_and_unlabelled_public_corpus_to_trainer(
    fit_calls, train_data, test_data, caplog
):
    first, second = train_data[0].conversations[:2]
    verdicts = [
        {"conversation": first, "verdict": "confirmed"},
        {"conversation": second, "verdict": "cleared"},
    ]
    with caplog.at_level(logging.INFO):
        groomwatch.train(
            train_data[0], verdicts=verdicts, family="federated", public=to_records(test_data[0])
        )
    ((_, labels, _, (public, public_labels)),) = fit_calls
    assert (labels.confirmed, labels.cleared) == ({first}, {second})
    assert public_labels == Labels(frozenset(), cleared=frozenset())
    assert len(public) == len(test_data[0])
    assert "--public-authors" in caplog.text


def test_fl_train_with_missing_public_labels_names_option(cli, corpus_directory, tmp_path, test_data):
    write_jsonl(tmp_path / "public.jsonl", test_data[0])
    arguments = ("fl", "train", corpus_directory, "--preset", "paper", "--public", tmp_path / "public.jsonl")
    assert "--public-authors" in cli(*arguments, "-o", tmp_path / "m", code=2).stderr.splitlines()[-1]


def test_scan_with_paths_list_or_records_returns_same_order(model, corpus_directory, test_data):
    def scan_conversation_ids(*sources):
        return [entry.conversation for entry in model.scan(*sources)]

    paths = [corpus_directory / "test.jsonl", corpus_directory / "train.jsonl"]
    assert scan_conversation_ids(paths) == scan_conversation_ids(*map(str, paths)) != []
    assert scan_conversation_ids(to_records(test_data[0])) == scan_conversation_ids(paths[0])


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda model, corpus: model.scan("absent.csv"), "absent.csv"),
        (lambda model, corpus: model.scan(corpus, weights="absent.toml"), "absent.toml"),
        (lambda model, corpus: model.predict(corpus, task="all"), "one of authors, early, both"),
        (lambda model, corpus: model.calibrate(corpus, authors=[], max_fpr=1), "between 0 and 1"),
        (lambda model, corpus: groomwatch.read("absent.csv"), "absent.csv"),
        (lambda model, corpus: groomwatch.load("absent"), "not a model"),
        (lambda model, corpus: groomwatch.load(None).predict(corpus), "without a model"),
        (lambda model, corpus: groomwatch.train("absent.csv", family="svm"), "no trainer 'svm'"),
        (lambda model, corpus: groomwatch.train("absent.csv", epsilon=1), "no option 'epsilon'"),
        (lambda model, corpus: groomwatch.train("absent.csv", seed=-1), "--seed must be"),
        (lambda model, corpus: groomwatch.train("absent.csv", public=corpus), "no option `public`"),
        (
            lambda model, corpus: Run.from_scores(to_records(corpus), windows=[0] * len(corpus)),
            "keep their order",
        ),
        (lambda model, corpus: groomwatch.train(corpus), "carries no labels"),
        (lambda model, corpus: groomwatch.evaluate([], corpus, authors=[]), "at least one run"),
        (lambda model, corpus: groomwatch.evaluate([model], corpus, authors=[]), "A Model is not a run"),
        (lambda model, corpus: groomwatch.evaluate([], corpus, at_fpr=0), "between 0 and 1"),
    ],
)
def test_api_with_invalid_argument_raises_input_error(model, test_data, call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        call(model, test_data[0])


def test_commands_with_cp1252_input_require_encoding_option(cli, model, test_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("chats.jsonl"), test_data[0])
    Path("chats.jsonl").write_bytes(Path("chats.jsonl").read_text().replace("novel", "café").encode("cp1252"))
    write_authors(Path("ids.txt"), test_data[1].authors)
    model.save("m")
    for arguments in (
        "pan12 train chats.jsonl --authors ids.txt -o new",
        "pan12 predict m chats.jsonl -o r",
        "evaluate r --corpus chats.jsonl --authors ids.txt",
        "calibrate m chats.jsonl --authors ids.txt --max-fpr 0.1 -o strict",
    ):
        assert "--encoding" in cli(*arguments.split(), code=2).stderr
        cli(*arguments.split(), "--encoding", "cp1252")


def test_fl_predict_stores_embeddings_only_with_cache_option(
    cli, corpus_directory, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.delenv("GROOMWATCH_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    cli("fl", "few-shot", corpus_directory, "--encoder", tiny_encoder, "-o", tmp_path / "m")
    predict = (
        "fl",
        "predict",
        tmp_path / "m",
        corpus_directory,
        "--encoder",
        tiny_encoder,
        "-o",
        tmp_path / "r",
        "--force",
    )
    cli(*predict)
    assert not list(cache.rglob("*.sqlite"))
    cli(*predict, "--cache")
    assert list(cache.rglob("*.sqlite"))


def test_api_prints_nothing_and_keeps_logging_and_environment(corpus_directory):
    script = (
        "import logging, os, sys; before = dict(os.environ)\n"
        "import groomwatch\n"
        "run = groomwatch.train(sys.argv[1]).predict(sys.argv[1]); groomwatch.evaluate([run], sys.argv[1])\n"
        "assert 'click' not in sys.modules and not logging.root.handlers\n"
        "assert {key: os.environ[key] for key in before} == before\n"
        "import groomwatch.benchmark.runner; assert 'click' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script, corpus_directory], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_api_docstrings_document_every_parameter():
    functions = [groomwatch.read, groomwatch.train, groomwatch.load, groomwatch.evaluate]
    for api_class in (Model, Run, Report, BaseWatcher, groomwatch.LocalWatcher):
        members = [getattr(api_class, name) for name in vars(api_class) if not name.startswith("_")]
        functions += [member for member in members if inspect.isfunction(member) or inspect.ismethod(member)]
    for function in functions:
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{name}:" in function.__doc__ or f"`{name}`" in function.__doc__, (function, name)
