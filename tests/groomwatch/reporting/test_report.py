import base64
import csv
import io
import json
import re
from html.parser import HTMLParser
from itertools import compress
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace

import groomwatch.reporting
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds, TrainingInfo
from chatcore.errors import InputError
from chatcore.evaluation.evaluator import evaluate
from chatcore.evaluation.reports import (
    Comparison,
    EvaluationConfig,
    EvaluationSlice,
    InversionRate,
    PublishedMapping,
    PublishedTable,
    Statistic,
    StatisticsTable,
    SystemResult,
)
from chatcore.evaluation.run_files import write_authors, write_lines, write_run
from chatcore.evaluation.runs import RunData, RunInfo
from groomwatch.reporting import FORMATS, cells, render_report
from groomwatch.reporting.plot_styles import RC_PARAMS, LineStyles
from groomwatch.reporting.plots import build_plots
from groomwatch.reporting.published import build_published_tables, build_statistics_table
from groomwatch.reporting.tables import build_measured_tables
from groomwatch.reporting.text import render_summary

pytestmark = pytest.mark.slow

INJECTION_NAME = "=<script>x</script>\x1b[2J|\\input{a}$^$ ![i](http://a.invalid)"


def generate_run(name, data, seed=0, privacy=None, mode="federated"):
    corpus, labels = data
    rng, nonempty = np.random.default_rng(seed), corpus.nonempty_messages
    windows = (
        0.65 * rng.random(len(nonempty))
        + 0.2 * labels.mark_positive_conversations(corpus)[nonempty.conversation]
    )
    scores = rng.normal(3 * labels.mark_target_authors(corpus))
    flagged = frozenset(compress(corpus.authors, scores > 2))
    model = ModelInfo(
        family="federated", preset="tuned", training=TrainingInfo(mode=mode, public_data="same")
    )
    return RunData(
        name,
        RunInfo(model=model, privacy=privacy or PrivacyInfo(), timings={"train": 2.0, "early": 0.5}),
        authors=flagged,
        lines=corpus.keys((scores > 2)[corpus.author]),
        windows=dict(zip(corpus.conversations, np.split(windows, nonempty.offsets[1:-1]), strict=True)),
        author_scores=dict(zip(corpus.authors, scores.tolist(), strict=True)),
        steps={"posts": flagged},
    )


@pytest.fixture(scope="module")
def report(test_data):
    private = PrivacyInfo("dpsgd", "conversation", 5.501, 1e-5, nominal_epsilon=1)
    runs = [
        generate_run(INJECTION_NAME, test_data),
        generate_run("control", test_data, 1, mode="warmup"),
        [generate_run("private", test_data, seed, private) for seed in (2, 3)],
        generate_run("noised", test_data, 4, PrivacyInfo("metric", "embedding", eta=20)),
    ]
    slices = [EvaluationSlice(INJECTION_NAME, "conversations", frozenset(test_data[0].conversations[:40]))]
    report = evaluate(runs, *test_data, EvaluationConfig(resamples=100), slices=slices)
    report.inversion, report.inverted = [InversionRate(5, 0.0), InversionRate(55, 0.99)], ["noised"]
    report.published = [PublishedTable("Theirs", "A paper.", ["Team", "F0.5"], [["Others", "0.8137"]])]
    return report


@pytest.fixture(scope="module")
def rendered(report):
    return {format: render_report(report, format) for format in FORMATS}


@pytest.mark.parametrize("format", FORMATS)
def test_render_any_format_has_leading_notice_and_signature(report, rendered, format):
    text = rendered[format]
    figure = report.runs[0].authors["f05"]
    assert text.index("does not measure grooming") < text.index(
        str(figure) if format in ("json", "csv") else f"{figure:.3f}"
    )
    assert report.signature in text
    assert "\x1b" not in text


@pytest.mark.parametrize("format", ["table", "markdown", "latex", "html"])
def test_render_readable_format_orders_tables_with_published_last(rendered, format):
    titles = [
        "Summary",
        "problem 1",
        "step by step",
        "All lines",
        "(oracle)",
        "cost of privacy",
        "For operators",
    ]
    titles += [
        "by slice",
        "Paired differences",
        "Disagreements",
        "Spread over runs",
        "Embedding inversion",
        "0.8137",
    ]
    text = re.sub(r"(?s)<nav.*</nav>", "", rendered[format])  # The page's index repeats the titles.
    indices = [text.index(title) for title in titles]
    assert indices == sorted(indices)
    assert "Adapted" in rendered[format]
    assert "not measured here" in rendered[format]


def test_render_csv_keeps_precision_and_escapes_formulas(report, rendered):
    rows = list(csv.DictReader(io.StringIO(rendered["csv"])))
    assert rows[0]["name"].startswith("'=")
    assert float(rows[2]["early_f_latency"]) == report.runs[2].early["f_latency"]
    assert float(rows[2]["early_f_latency_low"]) == report.runs[2].intervals["early"]["f_latency"][0]
    assert (rows[3]["privacy_epsilon"], float(rows[3]["privacy_eta"])) == ("", 20)


def test_render_markdown_and_latex_escape_names(rendered):
    summary = rendered["markdown"].split("## Summary\n\n")[1].split("\n\n")[0].splitlines()
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in summary}) == 1
    assert not re.search(r"(?<!\\)(<script|\[i\])", rendered["markdown"])
    assert r"\input" not in rendered["latex"]
    assert rendered["latex"].isascii()


def test_render_html_has_no_scripts_or_external_resources(rendered):
    tags, urls = set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            urls.extend(value for key, value in attributes if key in ("src", "href"))

    Page().feed(rendered["html"])
    assert "script" not in tags
    anchors = {f"#{anchor}" for anchor in re.findall(r' id="([^"]*)"', rendered["html"])}
    assert all(url.startswith("data:") or url in anchors for url in urls)
    images = [ElementTree.fromstring(base64.b64decode(a.split(",")[1])) for a in urls if "svg" in a]
    assert len(images) == 8
    assert "=<script>x" in "".join(images[0].itertext())


def test_build_plots_full_report_has_expected_plots(report):
    expected = {
        "authors-precision-recall",
        "early-precision-recall",
        "skepticism",
        "latency",
        "epsilon",
        "inversion",
    }
    assert expected <= {plot.name for plot in build_plots(report)}


def test_build_plots_epsilon_plot_omits_metric_dp(report):
    (utility,) = (plot.render_image("svg").decode() for plot in build_plots(report) if plot.name == "epsilon")
    assert ">control<" in utility
    assert ">private<" in utility
    assert "noised" not in utility


def test_build_plots_system_has_same_style_in_each(report):
    private = report.runs[2]
    for plot in build_plots(report):
        figure = Figure()
        with matplotlib.rc_context(RC_PARAMS):
            legend = {name: line for line, name in plot.draw(figure)}
        if line := legend.get("private") or legend.get("private†"):
            style = LineStyles(report.runs)(private)
            assert (line.get_color(), line.get_marker()) == (style["color"], style["marker"])
        else:
            assert plot.name in ("authors", "early", "latency", "inversion")


@pytest.mark.parametrize("seeds", [range(7), [0, 0]])
def test_build_plots_many_or_coinciding_curves_get_separate_panels(test_data, seeds):
    runs = [generate_run(f"system {n}", test_data, seed) for n, seed in enumerate(seeds)]
    report = evaluate(runs, *test_data, EvaluationConfig(resamples=0))
    (plot,) = (plot for plot in build_plots(report) if plot.name == "skepticism")
    plot.draw(figure := Figure())
    assert [axes.get_title() for axes in figure.axes] == [run.name for run in runs]


def test_render_repeats_notice_in_tables_and_plots(report, rendered):
    for format in ("table", "markdown", "latex", "html"):
        assert rendered[format].count("does not measure grooming") > len(build_measured_tables(report))
    assert b"does not measure" in base64.b64decode(re.search('svg\\+xml;base64,([^"]*)', rendered["html"])[1])


def test_render_summary_shows_run_count_and_threshold_range(report):
    runs = [replace(report.runs[2], all_thresholds=[Thresholds(0.5, t, 1) for t in (0.6, 0.99997)])]
    assert re.search(
        r"private \(2 runs\).* 0\.6 to 0\.99997 \(assumed\) +1\n", render_summary(replace(report, runs=runs))
    )


def test_render_summary_states_best_system(report):
    best = max(report.runs, key=lambda row: row.lines["f3"])
    assert (best.name, "lines") in {(pair.system, pair.task) for pair in report.leads}
    assert re.search(r"Lines F3: .* is best", render_summary(report))
    assert "0.5 (assumed)" in render_summary(report)


def test_format_p_value_below_precision_shows_bound():
    assert [cells.format_p_value(p) for p in (0.0002, 0.001)] == ["< 0.001", "0.001"]


def test_render_files_html_links_to_sibling_files(report):
    written = groomwatch.reporting.render_files(replace(report, runs=report.runs[1:2], inversion=[]))
    links = re.findall(r'<a href="([^"#]*)"', written["report.html"].decode())
    assert {"report.tex", "report.csv", "figures/latency.pdf"} <= set(links) <= set(written)
    assert written["figures/latency.pdf"].startswith(b"%PDF")


@pytest.mark.parametrize(
    ("privacy", "expected"),
    [
        (PrivacyInfo("metric", eta=20), "no ε (η = 20)"),
        (PrivacyInfo("dpsgd", epsilon=5.501, delta=1e-5, nominal_epsilon=1), "5.51 (δ = 1e-05, nominal ε 1)"),
        (PrivacyInfo("dpfedavg", epsilon=0.9991), "1.00"),
        (PrivacyInfo("dpfedavg"), "no guarantee"),
    ],
)
def test_build_guarantee_cell_rounds_epsilon_up(privacy, expected):
    cell = cells.build_guarantee_cell(SystemResult(name="r", signature="", privacy=privacy))
    assert f"{cell.text} {cell.detail}".strip() == expected


@pytest.fixture
def label_arguments(tmp_path, test_data):
    corpus, labels = test_data
    write_jsonl(tmp_path / "corpus.jsonl", corpus)
    write_authors(tmp_path / "authors.txt", labels.authors)
    write_lines(tmp_path / "lines.txt", labels.lines)
    return [f"--{path.stem}={path}" for path in tmp_path.iterdir()]


def test_evaluate_command_scores_builtin_and_external_runs(cli, tmp_path, test_data, label_arguments):
    builtin_run, external_run = tmp_path / "a/run", tmp_path / "b/run"
    for directory in (builtin_run, external_run):
        directory.mkdir(parents=True)
    write_run(builtin_run, generate_run("", test_data))
    write_authors(external_run / "authors.txt", test_data[1].authors)
    slice_argument = f"--author-slice=all={external_run / 'authors.txt'}"
    printed = json.loads(
        cli(
            "evaluate", builtin_run, external_run, *label_arguments, slice_argument, "--format", "json"
        ).stdout
    )
    first, second = printed["runs"]
    assert (first["name"], second["name"]) == (str(builtin_run), str(external_run))
    assert {"precision", "recall", "f1", "fpr", "speed", "f_latency"} <= first["early"].keys()
    assert {"precision", "recall", "f1", "f3"} <= first["lines"].keys()
    assert (second["authors"]["f05"], second["lines"], second["early"]) == (1, None, None)
    assert second["slices"]["all"]["authors_fp"] == 0


def test_evaluate_command_infers_format_and_requires_force(cli, tmp_path, label_arguments):
    command = (
        "evaluate",
        tmp_path / "authors.txt",
        *label_arguments,
        "--resamples",
        0,
        "-o",
        tmp_path / "out.md",
    )
    cli(*command)
    assert (tmp_path / "out.md").read_text().startswith("# ")
    assert "--force" in cli(*command, code=2).stderr


def test_evaluate_command_run_from_other_corpus_fails(cli, tmp_path, label_arguments):
    (tmp_path / "run.json").write_text('{"corpus": "elsewhere"}')
    assert "another corpus" in cli("evaluate", tmp_path, *label_arguments, code=2).stderr


def test_evaluate_command_errors_file_lists_ids_absent_from_report(cli, tmp_path, test_data, label_arguments):
    missed, *found = sorted(test_data[1].authors)
    (tmp_path / "run").mkdir()
    write_authors(tmp_path / "run/authors.txt", found)
    result = cli(
        "evaluate",
        tmp_path / "run",
        *label_arguments,
        "--errors",
        tmp_path / "errors.csv",
        "--format",
        "json",
    )
    assert (tmp_path / "errors.csv").read_text().splitlines() == [
        "system,run,task,kind,id,first_line,score,latency,step",
        f"run,1,authors,miss,{missed},,,,threshold",
    ]
    assert missed not in result.stdout


def test_evaluate_command_existing_errors_file_is_not_replaced(cli, tmp_path, label_arguments):
    (tmp_path / "errors.csv").write_text("user data")
    cli("evaluate", tmp_path / "authors.txt", *label_arguments, "--errors", tmp_path / "errors.csv", code=2)
    assert (tmp_path / "errors.csv").read_text() == "user data"


def test_evaluate_command_scores_scan_queue_against_verdicts(cli, tmp_path):
    messages = [{"conversation": name, "author": name, "text": "see you at noon"} for name in "abc"]
    messages[1]["text"] = "add me on snapchat, my number is 555 010 0199"
    corpus_path, queue_path = tmp_path / "corpus.jsonl", tmp_path / "signals.jsonl"
    corpus_path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    queue_path.write_text(cli("scan", corpus_path, "--no-signals", "--format", "jsonl").stdout)
    (tmp_path / "verdicts.csv").write_text("conversation,verdict\nb,confirmed\nc,confirmed\na,cleared\n")
    arguments = ("--verdicts", tmp_path / "verdicts.csv", "--at-k", 1, "--format", "json")
    (row,) = json.loads(cli("evaluate", queue_path, "--corpus", corpus_path, *arguments).stdout)["runs"]
    assert (row["name"], row["queue"]) == ("signals", {"recall_at_1": 0.5, "precision_at_1": 1})


def test_render_latex_keeps_intervals_of_secondary_metrics(report, rendered):
    low, high = report.runs[1].intervals["early"]["recall"]
    assert f"{{[}}{low:.3f}, {high:.3f}{{]}}" in rendered["latex"]


def test_render_summary_lead_that_rounds_to_zero_is_tie(report):
    lead = Comparison("early", "private", "control", 0.0004, (0, 0.001), 0.5, 0.5)
    assert "private is tied with control." in render_summary(replace(report, leads=[lead]))


@pytest.mark.parametrize(
    ("notice", "expected"),
    [
        (
            "",
            [["Ours: r", "1,200", "0.90", "0.7500", "–"], ["Difference", "+1,030", "+0.01", "−0.0637", "–"]],
        ),
        ("A stand-in.", []),
    ],
)
def test_build_published_tables_compares_only_real_corpus_scores(report, notice, expected):
    published_row = ["Team", "170", "0.89", "0.8137", "–"]
    mapping = PublishedMapping("authors", ["flagged", "precision", "f05", "recall"], ["r"])
    table = PublishedTable("Title", "Source.", list("abcde"), [published_row], mapping)
    scores = {"tp": 1080, "fp": 120, "precision": 0.9, "f05": 0.75, "recall": 0.5}
    row = SystemResult(name="r", signature="", authors=scores)
    (result,) = build_published_tables(replace(report, notice=notice, runs=[row], published=[table]))
    assert [[cell.text for cell in row] for row in result.rows] == [published_row, *expected]


@pytest.fixture
def timeline_report():
    corpus = Corpus.from_columns(["c"] * 12 + ["short"], ["ada"] * 13, ["hello"] * 13)
    scores = np.array([0.9, 0.1, 0.9, np.nan, 0.9, 0.1, 0.5, 0.2, 0.1, 0.1, 0.1, 0.1])
    runs = [
        RunData(name, RunInfo(thresholds=Thresholds(skepticism=skepticism)), windows={"c": scores})
        for name, skepticism in (("eager", 4), ("strict", 5))
    ]

    def build_report(conversation_id):
        config = EvaluationConfig(resamples=0, timelines=(conversation_id,))
        return evaluate(runs, corpus, Labels(frozenset({"ada"})), config)

    return build_report


def test_render_table_timeline_gives_position_of_warning(timeline_report):
    rows = [line.split() for line in render_report(timeline_report("c")).splitlines()]
    assert ["eager", "c", "12", "7"] in rows
    assert ["strict", "c", "12", "none"] in rows


def test_build_plots_timeline_marks_positive_windows_and_warning(timeline_report):
    (plot,) = (plot for plot in build_plots(timeline_report("c")) if plot.name == "timeline-1")
    plot.draw(figure := Figure())
    _, positives, threshold, warning = figure.axes[0].lines
    assert positives.get_xdata().tolist() == [1, 3, 5, 7]
    assert (threshold.get_ydata()[0], warning.get_xdata()[0]) == (0.5, 7)
    assert len(figure.axes[1].lines) == 3


def test_evaluate_timeline_of_short_conversation_is_rejected(timeline_report):
    with pytest.raises(InputError, match="fewer than 6 non-empty messages"):
        timeline_report("short")


def test_evaluate_command_timeline_is_plotted_in_html(cli, tmp_path, test_data, label_arguments):
    (tmp_path / "plotted").mkdir()
    write_run(tmp_path / "plotted", generate_run("plotted", test_data))
    options = ("--timeline", test_data[0].conversations[0], "--resamples", 0, "--format", "html")
    page = cli("evaluate", tmp_path / "plotted", *label_arguments, *options).stdout
    assert f"Window scores in conversation {test_data[0].conversations[0]}." in page


@pytest.mark.parametrize(
    ("value", "published", "expected"),
    [
        (0.0452, "0.15%", ["4.52%", "0.15%", "+4.37%"]),
        (0.899, "0.90", ["0.90", "0.90", "0.00"]),
        (900, "1,753", ["900", "1,753", "−853"]),
        (None, "14", ["–", "14", "–"]),
    ],
)
def test_build_statistics_table_uses_published_unit_and_precision(value, published, expected):
    table = build_statistics_table(StatisticsTable("", "", [Statistic("x", value, published)], True))
    assert [cell.text for cell in table.rows[0][1:]] == expected
