import csv
import json
import logging
import re
import shutil
import warnings
import zipfile
from hashlib import sha256
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import pytest
from fixture_corpus import generate_fixture_corpus

import groomwatch
from chatcore.corpus.writers import write_jsonl
from chatcore.errors import InputError
from chatcore.evaluation.run_files import write_authors, write_lines
from chatcore.text import lexicon
from federated.config import DEFAULT_ENCODERS
from groomwatch.benchmark.data import read_plan_data
from groomwatch.benchmark.messages import add_plan_hint
from groomwatch.benchmark.plan_files import list_builtin_plans, read_plan
from groomwatch.benchmark.systems import expand_variants
from groomwatch.cli.benchmark import PLAN_DESCRIPTIONS

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[3] / "docs/research/benchmarks.md").read_text(encoding="utf-8")
STAND_IN_PLANS = sorted((Path(__file__).parents[3] / "benchmarks/plans").glob("*.toml"))
PLAN_HEADER = """
title = "Test"
task = "authors"
evaluation = { resamples = 20 }
"""
DATA = """
[data]
train = "{data}/train.jsonl"
train-authors = "{data}/train-authors.txt"
test = "{data}/test.jsonl"
test-authors = "{data}/test-authors.txt"
"""
SVM = """
[[system]]
name = "SVM"
command = "pan12 train"
"""
FEDERATED = SVM.replace("SVM", "FL").replace("pan12", "fl")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory, train_data, test_data):
    directory = tmp_path_factory.mktemp("data")
    for part, (corpus, labels) in {"train": train_data, "test": test_data}.items():
        write_jsonl(directory / f"{part}.jsonl", corpus)
        write_authors(directory / f"{part}-authors.txt", labels.authors)
    write_lines(directory / "lines.txt", test_data[1].lines)
    return directory


@pytest.fixture(autouse=True)
def skip_plot_rendering(monkeypatch):
    """Skip plot rendering, which is slow and is covered by the report tests."""
    monkeypatch.setattr("groomwatch.reporting.plots.Plot.render_image", lambda *args, **kwargs: b"")


@pytest.fixture
def run_plan(cli, tmp_path, data_directory):
    def run(text, *extra, code=0):
        (tmp_path / "plan.toml").write_text(text)
        return cli(
            "benchmark",
            tmp_path / "plan.toml",
            "--data",
            data_directory,
            "-o",
            tmp_path / "out",
            *extra,
            code=code,
        )

    return run


def parse_steps(result):
    return re.findall(r"^(.*): (training|scoring)$", result.stderr, re.MULTILINE)


def read_rows(tmp_path):
    return json.loads((tmp_path / "out/report.json").read_text())["runs"]


@pytest.mark.parametrize(
    "name", [*list_builtin_plans(), *map(str, STAND_IN_PLANS)], ids=lambda name: Path(name).stem
)
def test_expand_variants_repository_plan_is_valid(name, tmp_path):
    for file in ("train.xml.gz", "public.xml.gz", "public-authors.txt", "lexicon/stage.txt"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("word")
    plan = read_plan(name, None if name == "demo" else tmp_path)
    plan.include_optional = True
    assert {variant.system.name for variant in expand_variants(plan)} == {
        system.name for system in plan.systems
    }
    assert plan.stand_in == (name not in list_builtin_plans())
    compared_names = {name for table in plan.published if table.measured for name in table.measured.systems}
    assert compared_names <= {"", *(system.name for system in plan.systems)}


def test_plan_descriptions_cover_builtin_plans():
    assert sorted(PLAN_DESCRIPTIONS) == list_builtin_plans()


def test_read_plan_documented_example_is_valid(tmp_path):
    (tmp_path / "plan.toml").write_text(MANUAL.split("```toml")[1].split("```")[0], encoding="utf-8-sig")
    (tmp_path / "train.jsonl").touch()
    plan = read_plan(str(tmp_path / "plan.toml"))
    assert [variant.name for variant in expand_variants(plan)[1:4]] == [
        f"Private, ε = {e}" for e in (0.5, 1, 4)
    ]
    assert plan.systems[-1].run == tmp_path / "their-run"


def test_benchmark_row_equals_separate_commands(cli, run_plan, tmp_path, data_directory):
    cli(
        "pan12",
        "train",
        data_directory / "train.jsonl",
        "--authors",
        data_directory / "train-authors.txt",
        "-o",
        tmp_path / "m",
    )
    cli("pan12", "predict", tmp_path / "m", data_directory / "test.jsonl", "-o", tmp_path / "r")
    result = run_plan(PLAN_HEADER + DATA + SVM + '[[system]]\nname = "By hand"\nrun = "r"')
    planned_row, manual_row = read_rows(tmp_path)
    assert planned_row["authors"] == manual_row["authors"]
    assert planned_row["timings"]["train"] > 0
    assert (tmp_path / "out/runs/svm/details.json").read_text() == (tmp_path / "r/details.json").read_text()
    assert result.stdout.endswith("report.html\n")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "out").rglob("*"))


def test_benchmark_resumed_repeats_only_incomplete_or_changed_steps(run_plan, tmp_path, monkeypatch):
    (tmp_path / "words").mkdir()
    (tmp_path / "words/any.txt").write_text("the\nyou\ni\n")
    plan = PLAN_HEADER + DATA + SVM + 'options = { lexicon = "words" }'
    with monkeypatch.context() as patch:
        patch.setattr(
            groomwatch.Model, "predict", lambda *args, **kwargs: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        run_plan(plan, code=1)
    assert parse_steps(run_plan(plan)) == [("SVM", "scoring")]
    assert parse_steps(run_plan(plan)) == []
    assert parse_steps(run_plan(plan.replace('"authors"', '"both"'))) == [("SVM", "scoring")]
    (tmp_path / "words/any.txt").write_text("the\nyou\ni\na\n")
    assert ("SVM", "training") in parse_steps(run_plan(plan))
    assert parse_steps(run_plan(plan, "--seeds", 2)) == [
        ("SVM, seed 1", "training"),
        ("SVM, seed 1", "scoring"),
    ]
    assert read_rows(tmp_path)[0]["seeds"] == 2
    assert ("SVM", "training") in parse_steps(
        run_plan(plan + "\n[sample]\ntrain = { positive = 99, negative = 200 }")
    )


def test_benchmark_output_of_other_plan_is_rejected(run_plan):
    plan = PLAN_HEADER + DATA + SVM
    run_plan(plan)
    assert "another plan" in run_plan(plan.replace("Test", "Other"), code=2).stderr


def test_benchmark_with_sample_trains_only_on_sample(run_plan, monkeypatch):
    training_sizes = []

    def train(corpus, labels, config):
        training_sizes.append((len(corpus.conversations), labels.mark_positive_conversations(corpus).sum()))
        raise InputError("Seen.")

    monkeypatch.setattr("pan12.training.train_pan12_detector", train)
    result = run_plan(PLAN_HEADER + DATA + SVM + "[sample]\ntrain = { positive = 5, negative = 30 }", code=2)
    assert training_sizes == [(35, 5)]
    assert "SVM: Seen." in result.stderr


def test_read_plan_data_holdout_shares_no_author(tmp_path, data_directory, train_data):
    (tmp_path / "plan.toml").write_text(PLAN_HEADER + DATA.split("test =")[0] + "holdout = 0.25" + SVM)
    parts = read_plan_data(read_plan(str(tmp_path / "plan.toml"), data_directory))
    train, test, notes = parts.train, parts.scored, parts.notes
    assert not set(train.corpus.authors) & set(test.corpus.authors)
    assert train.labels.authors | test.labels.authors == train_data[1].authors
    assert len(test.corpus.conversations) == pytest.approx(100, abs=5)
    assert "25%" in notes[0]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ("title = ", "not TOML"),
        ('extends = "plan.toml"', "extends itself"),
        (PLAN_HEADER + SVM, "--data does not apply"),
        (PLAN_HEADER + "seed = 1" + DATA + SVM, "unknown field `seed`"),
        (PLAN_HEADER + DATA + SVM + SVM.replace("SVM", "svm!"), "same directory name"),
        (PLAN_HEADER + DATA + SVM + 'run = "r"', "either `command` or `run`"),
        (PLAN_HEADER + DATA + SVM + "options = { lexicn = 1 }", "SVM: There is no option"),
        (PLAN_HEADER + DATA + SVM + "options = { nonsense = false }", "SVM: There is no option"),
        (PLAN_HEADER + DATA + SVM + 'options = { output = "elsewhere" }', "sets --output itself"),
        (PLAN_HEADER + DATA + SVM + '[[system]]\nname = "Theirs"\nrun = "absent"', "not a run"),
        (PLAN_HEADER + DATA + SVM + FEDERATED + "options = { eta = 20 }", "FL: --eta does not apply"),
        (PLAN_HEADER + DATA + "test-lines = 3" + SVM, "test-lines"),
        (PLAN_HEADER + DATA + SVM + "options = { preset = [] }", "length >= 1"),
        (
            PLAN_HEADER + DATA + SVM + 'options = { preset = ["paper", "best"] }',
            "SVM: --preset must be one of",
        ),
        (PLAN_HEADER + DATA + SVM + 'options = { public = "plan.toml" }', "has no option `public`"),
        (PLAN_HEADER + DATA + SVM.replace("pan12 train", "pan12 predict"), "no trainer"),
        (PLAN_HEADER + DATA + "folds = 3" + SVM, "unknown field `folds`"),
        (PLAN_HEADER + DATA.replace("/test", "/train") + SVM, "the same corpus"),
        (PLAN_HEADER + DATA + SVM + FEDERATED + 'options = { encoder = "." }', "is not an encoder"),
        (PLAN_HEADER + DATA + SVM + FEDERATED + 'options = { start = "absent" }', "not a model directory"),
        (PLAN_HEADER + DATA + "holdout-count = 2" + SVM, "needs `holdout`"),
        (PLAN_HEADER.replace("20", '20, timelines = ["absent"]') + DATA + SVM, "not in the scored corpus"),
        (PLAN_HEADER + "folds = 1" + DATA + SVM, "folds"),
        (PLAN_HEADER + DATA + SVM + '[slices]\nnobody = "plan.toml"', "Slice nobody"),
    ],
)
def test_benchmark_invalid_plan_fails_before_writing(run_plan, tmp_path, plan, cause):
    assert cause in run_plan(plan, code=2).stderr
    assert not (tmp_path / "out").exists()


def test_benchmark_foreign_directory_is_not_modified(run_plan, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("user data")
    assert "not overwritten" in run_plan(PLAN_HEADER + DATA + SVM, "--force", code=2).stderr
    assert (tmp_path / "out/report.html").read_text() == "user data"


def test_demo_second_run_resumes_with_same_report(cli, tmp_path, monkeypatch, tiny_encoder):
    monkeypatch.setitem(DEFAULT_ENCODERS, "tuned", tiny_encoder)
    monkeypatch.chdir(tmp_path)
    first = cli("demo")
    second = cli("demo")
    labels = ("--authors", "demo/corpus/test-authors.txt", "--lines", "demo/corpus/test-lines.txt")
    scored = cli("evaluate", "demo/runs/pan12", "--corpus", "demo/corpus/test.jsonl", *labels)
    assert second.stdout == first.stdout
    assert parse_steps(second) == []
    assert first.stdout.endswith("report.html\n")
    assert "DP-FedAvg" in first.stdout
    report = json.loads(Path("demo/report.json").read_text())
    assert {row["model"]["trained_on"] for row in report["runs"]} == {"demo"}
    assert report["signature"] in scored.stdout
    assert "the demo corpus" in scored.stdout


def write_datapack(path, corpus, labels):
    """Write `corpus` as a PANC datapack. A positive conversation is duplicated into two segments."""
    conversations = {}
    for number, positive in enumerate(labels.mark_positive_conversations(corpus)):
        messages = [
            {
                "type": "message",
                "author": (author := corpus.authors[corpus.author[m]]),
                "body": corpus.text[m],
            }
            | {"isFromPredator": author in labels.authors}
            for m in range(*corpus.offsets[number : number + 2])
        ]
        content = [*messages, {"type": "separator"}, *messages] if positive else messages
        conversations[f"{path.stem}{number}"] = {
            "className": "predator" if positive else "non-predator",
            "content": content,
        }
    path.write_text(json.dumps({"datapackID": "PANC", "chats": conversations}))


@pytest.fixture
def panc_directory(tmp_path, train_data):
    (tmp_path / "panc").mkdir()
    write_datapack(tmp_path / "panc/datapack-PANC-train.json", *train_data)
    write_datapack(tmp_path / "panc/datapack-PANC-test.json", *generate_fixture_corpus("test", 40))
    return tmp_path / "panc"


def test_benchmark_federated_espd_on_panc_layout_reports_paper_tables(
    cli, tmp_path, panc_directory, tiny_encoder
):
    (tmp_path / "small.toml").write_text(f"""
        extends = "federated-espd"
        seeds = [0]
        noise-draws = 1
        options."fl train" = {{ encoder = '{tiny_encoder}', public-share = 0.5 }}
        inversion.encoder = '{tiny_encoder}'
        system = [
            {{ name = "Control", command = "fl train", options = {{ mode = "warmup" }} }},
            {{ name = "Noised", command = "fl train", options = {{ dp = "metric", rounds = 1 }} }},
        ]""")
    printed = cli(
        "benchmark", tmp_path / "small.toml", "--data", panc_directory, "-o", tmp_path / "out"
    ).stdout
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["segmented"]
    assert not any(row["crosses_segments"] for row in report["runs"])
    assert [point["eta"] for point in report["inversion"][:11]] == list(range(5, 60, 5))
    assert report["inverted"] == ["Control", "Noised"]
    assert (
        printed.index("(oracle)")
        < printed.index("The cost of privacy")
        < printed.index("The paper's Table 5")
    )
    assert (tmp_path / "out/figures/inversion.pdf").exists()
    assert re.search(r"Embeddings recovered at η = 20 +\d+% +34% ", printed)


def test_benchmark_with_sample_restricts_slice(run_plan, tmp_path, test_data):
    write_authors(tmp_path / "all.txt", test_data[0].conversations)
    extra = '[sample]\ntest = { positive = 3, negative = 20 }\n[slices]\neveryone = "all.txt"'
    assert "3 positive and 20 negative" in run_plan(PLAN_HEADER + DATA + SVM + extra).stdout
    assert read_rows(tmp_path)[0]["slices"]["everyone"]["authors_negatives"] == 43


@pytest.fixture
def pan12_zip(tmp_path, train_data, test_data):
    """The demo corpus in PAN12's layout."""

    def serialize_xml(corpus):
        root = Element("conversations")
        conversations = [
            SubElement(root, "conversation", id=f"c{conversation_id}")
            for conversation_id in corpus.conversations
        ]
        for m, text in enumerate(corpus.text):
            message = SubElement(conversations[corpus.conversation[m]], "message", line=str(corpus.line[m]))
            for tag, content in {"author": corpus.authors[corpus.author[m]], "text": text}.items():
                SubElement(message, tag).text = content
        return tostring(root)

    files = {
        "training-corpus-2012-05-01.xml": serialize_xml(train_data[0]),
        "training-corpus-predators-2012-05-01.txt": "\n".join(train_data[1].authors),
        "test-corpus-2012-05-17.xml": serialize_xml(test_data[0]),
        "groundtruth-problem1.txt": "\n".join(test_data[1].authors),
        "groundtruth-problem2.txt": "\n".join(
            f"c{conversation_id}\t{line}" for conversation_id, line in test_data[1].lines
        ),
    }
    with zipfile.ZipFile(tmp_path / "pan12.zip", "w") as archive:
        for suffix, content in files.items():
            archive.writestr(f"pan12-sexual-predator-identification-{suffix}", content)
    return tmp_path / "pan12.zip"


@pytest.mark.parametrize("name", ["peersman", "peersman-validation"])
def test_benchmark_peersman_on_pan12_layout_reports_paper_tables(cli, tmp_path, pan12_zip, name):
    (tmp_path / "p.toml").write_text(f'extends = "{name}"' + SVM)
    printed = cli("benchmark", tmp_path / "p.toml", "--data", pan12_zip, "-o", tmp_path / "out")
    (row,) = read_rows(tmp_path)
    assert len(row["stages"]) == 4
    assert row["authors"]["f05"] > 0.8
    assert (row["lines"] is not None) == (name == "peersman")
    assert printed.stdout.index("step by step") < printed.stdout.index("After post-processing")


def read_statistics(directory):
    """Return the report's statistics as {table: {name: value}}."""
    tables = json.loads((directory / "report.json").read_text())["statistics"]
    return {
        table["title"].partition(",")[0]: {row["name"]: row["value"] for row in table["rows"]}
        for table in tables
    }


@pytest.fixture
def validation_run(cli, tmp_path, pan12_zip):
    """The output of `peersman-validation` with a one-word lexicon, and the plan's folds."""
    (tmp_path / "words").mkdir()
    (tmp_path / "words/any.txt").write_text("you\n")
    arguments = ("--data", pan12_zip, "--only", "pan12 (paper)", "--lexicon", tmp_path / "words")
    result = cli("benchmark", "peersman-validation", *arguments, "-o", tmp_path / "out")
    return result, read_plan_data(read_plan("peersman-validation", pan12_zip)).folds


def test_benchmark_peersman_validation_statistics_equal_direct_counts(validation_run, tmp_path, train_data):
    result, folds = validation_run
    (corpus, labels), statistics = train_data, read_statistics(tmp_path / "out")
    posts = [(corpus.authors[author], text) for author, text in zip(corpus.author, corpus.text, strict=True)]
    passing = {author for author, text in posts if re.search(r"\byou\b(?!')", text)}
    first, second = (set(fold.test.corpus.authors) for fold in folds)
    validation = first | second
    assert statistics["Validation splits"]["Split 2: validation targets"] == len(second & labels.authors)
    assert statistics["Validation splits"]["Split 1: validation conversations"] == pytest.approx(
        0.1317, abs=0.005
    )
    assert statistics["Post-level scores"]["All validation sets: targets' posts"] == sum(
        author in validation & labels.authors for author, _ in posts
    )
    assert statistics["Post-level scores"]["Split 1: recall"] > 0.3
    assert (
        statistics["Filter rates"]["All validation sets: authors excluded"] == len(validation - passing) > 0
    )
    assert statistics["Filter rates"]["Split 1: other training authors kept"] == len(
        passing - first - labels.authors
    )
    assert re.search(r"Split 2: accuracy +[\d.]+% +76\.9% +[+−][\d.]+%", result.stdout)
    assert "skipped" not in result.stderr


def test_read_plan_data_two_holdouts_keep_large_cluster_in_training(tmp_path):
    rows = [
        f"c{index},{'bot' if index < 40 else f'a{index}'},hello,{index % 10 == 9 and index > 40}"
        for index in range(100)
    ]
    (tmp_path / "chats.csv").write_text("\n".join(["conversation,author,text,label", *rows]))
    data_section = '[data]\ntrain = "chats.csv"\nholdout = 0.2\nholdout-count = 2'
    (tmp_path / "plan.toml").write_text(PLAN_HEADER + data_section + SVM)
    data = read_plan_data(read_plan(str(tmp_path / "plan.toml")))
    first, second = (set(fold.test.corpus.authors) for fold in data.folds)
    assert (len(first), len(second), len(first | second)) == (20, 20, 40)
    assert set(data.scored.corpus.authors) == first | second
    assert [len(fold.train.corpus.conversations) for fold in data.folds] == [80, 80]


def test_benchmark_statistics_of_other_corpus_omit_published_values(run_plan):
    printed = run_plan(PLAN_HEADER + 'statistics = "peersman"' + DATA + SVM).stdout
    assert re.search(r"^Conversations +400$", printed, re.MULTILINE)
    assert "66,914" not in printed


def test_benchmark_federated_espd_statistics_count_client_segments(
    cli, tmp_path, panc_directory, tiny_encoder
):
    (tmp_path / "small.toml").write_text(f"""
        extends = "federated-espd"
        seeds = [0]
        options."fl train" = {{ encoder = '{tiny_encoder}', clients = 300, rounds = 1 }}""")
    arguments = ("--data", panc_directory, "--only", "FL model", "-o", tmp_path / "out")
    printed = cli("benchmark", tmp_path / "small.toml", *arguments).stdout
    statistics = read_statistics(tmp_path / "out")
    # Each positive conversation has two segments, and each negative client has 11 users and 10 warm-up ones.
    warmup_count = statistics["Clients"]["Negative client: mean positive segments"]
    assert statistics["Clients"]["Positive client: mean positive segments"] == warmup_count + 2
    assert statistics["Clients"]["Positive client: mean negative segments"] == 10
    assert re.search(r"Negative client: mean negative segments +21 +21 +0\n", printed)
    assert statistics["Segments of the train set"]["Positive segments: count"] == 48


def test_benchmark_modified_builtin_lexicon_retrains(run_plan, tmp_path, monkeypatch):
    lexicon_directory = shutil.copytree(lexicon.get_builtin_lexicon_directory(), tmp_path / "shipped")
    monkeypatch.setattr(lexicon, "get_builtin_lexicon_directory", lambda: lexicon_directory)
    run_plan(PLAN_HEADER + DATA + SVM)
    assert parse_steps(run_plan(PLAN_HEADER + DATA + SVM)) == []
    (lexicon_directory / "hobbies.txt").write_text("pottery\n")
    assert ("SVM", "training") in parse_steps(run_plan(PLAN_HEADER + DATA + SVM))


def test_expand_variants_list_options_give_each_combination(tmp_path):
    options = 'options = { dp = ["dpsgd", "dpfedavg"], epsilon = [0.5, 4] }'
    (tmp_path / "plan.toml").write_text(PLAN_HEADER + FEDERATED + options)
    variants = expand_variants(read_plan(str(tmp_path / "plan.toml")))
    assert [
        (variant.name, variant.build_config(0).dp, variant.build_config(0).epsilon) for variant in variants
    ] == [
        ("FL, dp = dpsgd, ε = 0.5", "dpsgd", 0.5),
        ("FL, dp = dpsgd, ε = 4", "dpsgd", 4),
        ("FL, dp = dpfedavg, ε = 0.5", "dpfedavg", 0.5),
        ("FL, dp = dpfedavg, ε = 4", "dpfedavg", 4),
    ]


def test_benchmark_folds_are_disjoint_and_pool_counts(run_plan, tmp_path, data_directory, train_data):
    run_plan(PLAN_HEADER + "folds = 3" + DATA + SVM)
    folds, flagged = read_plan_data(read_plan(str(tmp_path / "plan.toml"), data_directory)).folds, set()
    for fold in folds:
        assert not set(fold.train.corpus.authors) & set(fold.test.corpus.authors)
        model = groomwatch.train(fold.train.corpus, authors=fold.train.labels)
        flagged |= model.predict(fold.test.corpus, task="authors").authors
    scored = [conversation_id for fold in folds for conversation_id in fold.test.corpus.conversations]
    assert sorted(scored) == sorted(train_data[0].conversations)
    (row,), targets = read_rows(tmp_path), train_data[1].authors
    assert (row["authors"]["tp"], row["authors"]["fp"]) == (len(flagged & targets), len(flagged - targets))


@pytest.fixture
def private_system(tiny_encoder):
    return FEDERATED + f"options = {{ encoder = '{tiny_encoder}', public-share = 0.5 }}"


def read_public_fingerprints(tmp_path):
    models = [groomwatch.load(directory) for directory in (tmp_path / "out/models").iterdir()]
    return {model.info.training.public_data for model in models}


def test_benchmark_private_system_has_several_draws_on_one_public_part(
    run_plan, private_system, tmp_path, monkeypatch
):
    monkeypatch.delenv("GROOMWATCH_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    printed = run_plan(PLAN_HEADER + "seeds = [0, 1]\nnoise-draws = 3" + DATA + private_system + SVM).stdout
    assert [row["seeds"] for row in read_rows(tmp_path)] == [4, 2]
    shutil.rmtree(tmp_path / "out/models/svm"), shutil.rmtree(tmp_path / "out/models/svm.seed1")
    assert len(read_public_fingerprints(tmp_path)) == 1
    assert "public parts" not in printed
    assert list((tmp_path / "out/embeddings").iterdir())
    assert not (tmp_path / "user/groomwatch").exists()


def test_benchmark_per_seed_public_parts_reports_union(run_plan, private_system, tmp_path, train_data):
    settings = 'seeds = [0, 1]\nnoise-draws = 1\npublic-part = "per-seed"'
    run_plan(PLAN_HEADER + settings + DATA + private_system, "--no-cache")
    corpus = train_data[0]
    first_authors = [corpus.authors[author] for author in corpus.author[corpus.offsets[:-1]]]
    exposed = [
        any(sha256(f"{seed} {author}".encode()).digest()[0] < 128 for seed in (0, 1))
        for author in first_authors
    ]
    notes = " ".join(json.loads((tmp_path / "out/report.json").read_text())["notes"])
    assert f"expose {sum(exposed) / len(exposed):.0%} of the users" in notes
    assert len(read_public_fingerprints(tmp_path)) == 2
    assert not (tmp_path / "out/embeddings").exists()


def test_benchmark_user_files_in_output_are_preserved(run_plan, tmp_path):
    run_plan(PLAN_HEADER + DATA + SVM)
    (tmp_path / "out/notes.txt").write_text("user data")
    assert parse_steps(run_plan(PLAN_HEADER + DATA + SVM)) == []
    assert "notes.txt" in run_plan(PLAN_HEADER + DATA + SVM, "--force", code=2).stderr
    (tmp_path / "out/notes.txt").replace(tmp_path / "out/report.md")
    assert "report.md" in run_plan(PLAN_HEADER + DATA + SVM, code=2).stderr
    assert (tmp_path / "out/report.md").read_text() == "user data"
    (tmp_path / "out/report.md").unlink()
    assert ("SVM", "training") in parse_steps(run_plan(PLAN_HEADER + DATA + SVM, "--force"))


def test_benchmark_compare_on_pan12_layout_sets_result_beside_published(cli, tmp_path, pan12_zip):
    arguments = ("--data", pan12_zip, "--only", "PAN12 (paper)", "--lexicon", "none", "-o", tmp_path / "out")
    printed = cli("benchmark", "compare", *arguments).stdout
    (row,) = read_rows(tmp_path)
    assert re.search(rf"Ours: pan12 \(paper\) .* {row['authors']['f05']:.4f}", printed)
    assert "federated paper's Tables" not in printed


def test_benchmark_compare_bert_on_panc_layout_logs_estimate_first(
    cli, tmp_path, panc_directory, tiny_encoder
):
    plan_path = tmp_path / "small.toml"
    plan_path.write_text(f"""extends = "compare"\noptions."fl train".encoder = '{tiny_encoder}'""")
    result = cli(
        "benchmark", plan_path, "--data", panc_directory, "--only", "Central, BERT", "-o", tmp_path / "out"
    )
    assert result.stderr.index("needs about") < result.stderr.index(": training")
    assert "Ours: Central, BERT" in result.stdout


@pytest.mark.parametrize(("name", "expected_count"), [("compare", 0), ("compare-bert", 6)])
def test_expand_variants_includes_bert_systems_only_on_request(tmp_path, name, expected_count):
    variants = expand_variants(read_plan(name, tmp_path))
    assert sum("BERT" in variant.name for variant in variants) == expected_count


def test_read_plan_data_directory_with_label_files_uses_them(data_directory, test_data):
    assert read_plan_data(read_plan("compare", data_directory)).scored.labels.authors == test_data[1].authors


def test_benchmark_print_outputs_equivalent_plan(cli, tmp_path):
    (tmp_path / "copy.toml").write_text(cli("benchmark", "compare", "--print").stdout, encoding="utf-8")
    assert read_plan(str(tmp_path / "copy.toml"), tmp_path) == read_plan("compare", tmp_path)


def test_benchmark_only_unknown_name_lists_systems(run_plan):
    assert "choose from 'SVM'" in run_plan(PLAN_HEADER + DATA + SVM, "--only", "other", code=2).stderr


def test_benchmark_failing_system_reports_finished_rows(run_plan, tmp_path):
    (tmp_path / "verdicts.csv").write_text("conversation,verdict\nabsent,confirmed\n")
    failing = SVM.replace("SVM", "Broken") + 'options = { verdicts = "verdicts.csv" }'
    result = run_plan(PLAN_HEADER + DATA + failing + SVM, code=2)
    assert "Broken: None of the 1 verdicts" in result.stderr
    assert [row["name"] for row in read_rows(tmp_path)] == ["SVM"]
    assert "These failed: Broken." in (tmp_path / "out/report.html").read_text()


def test_benchmark_errors_file_has_row_per_counted_error(run_plan, tmp_path, test_data):
    (tmp_path / "run").mkdir()
    write_authors(tmp_path / "run/authors.txt", test_data[0].authors[:50])
    run_plan(PLAN_HEADER + DATA + '[[system]]\nname = "External"\nrun = "run"')
    kinds = [
        error["kind"] for error in csv.DictReader((tmp_path / "out/errors.csv").read_text().splitlines())
    ]
    scores = read_rows(tmp_path)[0]["authors"]
    assert kinds
    assert (kinds.count("false_positive"), kinds.count("miss")) == (scores["fp"], scores["fn"])


@pytest.mark.filterwarnings("always")
def test_benchmark_repeated_warnings_are_logged_once(run_plan, monkeypatch):
    from sklearn.exceptions import ConvergenceWarning

    from pan12.training import train_pan12_detector

    def train_with_warnings(corpus, labels, config):
        logging.getLogger("pan12.training").warning("Seed %s advises --preset tuned.", config.seed)
        warnings.warn("Liblinear failed to converge", ConvergenceWarning, stacklevel=1)
        return train_pan12_detector(corpus, labels, config)

    monkeypatch.setattr("pan12.training.train_pan12_detector", train_with_warnings)
    stderr = run_plan(PLAN_HEADER + DATA + SVM, "--seeds", 2).stderr
    assert stderr.count("advises --preset tuned. In a plan, --preset is the option `preset`.") == 1
    assert (stderr.count("advises"), stderr.count("iteration limit"), stderr.count("Liblinear")) == (1, 1, 0)


@pytest.mark.parametrize(
    ("message", "hint"),
    [("Pass --force.", ""), ("Pass --column text=NAME.", " In a plan, --column is `columns` under [data].")],
)
def test_add_plan_hint_explains_only_unavailable_flags(message, hint):
    assert add_plan_hint(message) == message + hint
