"""Runs each documentation page's commands, Python examples and plans in order, and checks its links."""

import re
import shlex
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from chatcore.corpus.writers import write_jsonl
from chatcore.readers import read_corpus

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
RELEASED_USAGE_PAGE = ROOT / "tests/released_usage.md"
# These commands need a restricted corpus or deployed processes.
SKIPPED_COMMANDS = re.compile(r"\bpanc\b|fl deploy|fl node|--data|pan12\.zip")


def iter_examples(page):
    """Yield (kind, text) for each example. A TOML block's kind is the file name in the preceding text."""
    for preceding_text, kind, text in re.findall(
        r"(.*?)^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        if kind == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            yield from (
                ("sh", line)
                for line in lines
                if line.startswith("groomwatch ") and not SKIPPED_COMMANDS.search(line)
            )
        elif kind == "python":
            yield kind, text
        elif kind == "toml" and (names := re.findall(r"as `([\w-]+\.toml)`", preceding_text)):
            yield names[-1], text


def has_runnable_example(page):
    return any(kind in ("sh", "python") for kind, _ in iter_examples(page))


@pytest.fixture(scope="module")
def empty_plots():
    """Skip the rendering of plots, which is slow and has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("groomwatch.reporting.plots.Plot.render_image", lambda *args, **kwargs: b"")
        yield


@pytest.fixture(scope="module")
def workspace(cli, tmp_path_factory, empty_plots):
    """A directory with the demo's output and the input files that the examples assume."""
    directory = tmp_path_factory.mktemp("docs")
    cli("demo", "-o", directory / "demo")
    # These represent the user's own data and model, so the demo's id prefix and origin are removed.
    demo = read_corpus(directory / "demo/corpus/train.jsonl")
    names = [name.removeprefix("demo-") for name in demo.conversations]
    write_jsonl(directory / "chats.jsonl", replace(demo, conversations=names, origin=""))
    for name in ("authors.txt", "targets.txt"):
        shutil.copy(directory / "demo/corpus/train-authors.txt", directory / name)
    cli(
        "pan12",
        "train",
        directory / "chats.jsonl",
        "--authors",
        directory / "authors.txt",
        "-o",
        directory / "model",
    )
    with zipfile.ZipFile(directory / "export.zip", "w") as export:
        export.writestr("_chat.txt", "02/03/24, 09:15 - Ada: The bus is late again\n")
    return directory


def write_chats_csv(text_column):
    corpus = read_corpus(Path("chats.jsonl"))
    rows = [
        f'{corpus.conversations[corpus.conversation[i]]},{corpus.authors[corpus.author[i]]},"{corpus.text[i]}"'
        for i in range(2000)
    ]
    Path("chats.csv").write_text("\n".join([f"conversation,author,{text_column}", *rows]))


def run_command(cli, line):
    command, _, stdout_path = line.partition(" > ")
    arguments = shlex.split(command, comments=True)[1:]
    write_chats_csv("said" if "text=said" in arguments else "text")
    if arguments[:2] == ["data", "convert"]:  # Keeps chats.jsonl intact for the next command.
        arguments[-1] = "converted.jsonl"
    result = cli(*arguments)
    assert result.output
    if stdout_path:
        Path(stdout_path).write_text(result.stdout)


@pytest.mark.parametrize(
    "page", [*filter(has_runnable_example, PAGES), RELEASED_USAGE_PAGE], ids=lambda page: page.name
)
@pytest.mark.slow
@pytest.mark.usefixtures("shared_signal_finder")
def test_page_examples_run_without_error(cli, workspace, page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    write_chats_csv("text")
    namespace = {}
    for kind, text in iter_examples(page):
        if kind == "sh":
            run_command(cli, text)
        elif kind == "python":
            exec(compile(text, page, "exec"), namespace)
        else:
            Path(kind).write_text(text)


def list_links(page):
    """Return (path, anchor) for each relative link. `anchor` is empty if the link has none."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [(page.parent / path if path else page, anchor) for path, anchor in links]


def list_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_page_link_paths_exist(page):
    assert [path for path, _ in list_links(page) if not path.exists()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_page_link_anchors_match_headings(page):
    broken_links = [
        f"{path.name}#{anchor}"
        for path, anchor in list_links(page)
        if anchor and anchor not in list_anchors(path)
    ]
    assert broken_links == []
