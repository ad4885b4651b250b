import gzip
import json
import random

import pytest

from chatcore.errors import InputError
from chatcore.readers import limits, read_corpus
from chatcore.readers.label_files import read_authors, read_lines
from groomwatch.reading import read, resolve_labels

PAN12_PREFIX = "pan12-sexual-predator-identification-"


def make_pan_xml(conversations):
    """Each conversation is a string with one author letter per message. A capital gives an empty text."""
    return "<conversations>%s</conversations>" % "".join(  # noqa: UP031
        f'<conversation id="{name}">'
        + "".join(
            f'<message line="{line}"><author>{name}-{author.lower()}</author><time>10:00</time>'
            f"<text>{'nice weather' * author.islower()}</text></message>"
            for line, author in enumerate(turns, 1)
        )
        + "</conversation>"
        for name, turns in conversations.items()
    )


TRAIN = {
    "t1": "ababab",
    "t2": "ababab",
    "short": "ababaB",
    "solo": "a" * 6,
    "three": "abcabc",
    "bad": "ababab",
}
TEST = {"e1": "ab" * 75, "e2": "ababab", "e3": "ababab", "long": "ab" * 75 + "a", "worse": "ababab"}
SPLIT_FILES = {
    "training": {
        f"{PAN12_PREFIX}training-corpus-2012-05-01.xml": make_pan_xml(TRAIN),
        f"{PAN12_PREFIX}training-corpus-predators-2012-05-01.txt": "bad-a \r\n",
        f"{PAN12_PREFIX}diff.txt": "bad\t1\n",
        "readme.txt": "Read me.",
    },
    "test": {
        f"{PAN12_PREFIX}test-corpus-2012-05-17.xml": make_pan_xml(TEST),
        f"{PAN12_PREFIX}groundtruth-problem1.txt": "worse-b\r\n",
        f"{PAN12_PREFIX}groundtruth-problem2.txt": "worse\t2\r\n",
    },
}


@pytest.fixture(params=["zip", "zips", "directory"])
def pan12(request, write_file, make_zip):
    inner = {
        f"{split}.zip": make_zip({f"{split}/{n}": c for n, c in files.items()})
        for split, files in SPLIT_FILES.items()
    }
    if request.param == "zip":
        return write_file(make_zip(inner), "pan12.zip")
    unpacked = SPLIT_FILES["training"] | SPLIT_FILES["test"] if request.param == "directory" else {}
    return [write_file(content, f"pan12/{name}") for name, content in (inner | unpacked).items()][0].parent  # noqa: RUF015


def test_read_pan12_distribution_returns_its_labels(pan12):
    train = read(pan12, part="train")
    train_labels = resolve_labels(train)
    test = read(pan12)
    test_labels = resolve_labels(test)
    assert (list(train.conversations), train.origin) == (list(TRAIN), "pan12-train")
    assert (list(test.conversations), test.origin) == (list(TEST), "pan12-test")
    assert (train_labels.authors, train_labels.lines) == ({"bad-a"}, None)
    assert (test_labels.authors, test_labels.lines) == ({"worse-b"}, {("worse", 2)})


@pytest.mark.parametrize(
    ("content", "expected"), [("\ufeff 007 \r\n\r\nJosé M\r\n007", {"007", "José M"}), ("", set())]
)
def test_read_authors_ignores_bom_and_white_space(write_file, content, expected):
    assert read_authors(write_file(content)) == expected


def test_read_lines_accepts_tab_space_and_comma(write_file):
    assert read_lines(write_file("\ufeffc 1\t02\r\n\r\nd 3\nd,4\n")) == {("c 1", 2), ("d", 3), ("d", 4)}


def test_read_lines_without_line_number_is_refused(write_file):
    with pytest.raises(InputError, match="line 2: expected a conversation id"):
        read_lines(write_file("c\t1\nc\n"))


@pytest.mark.parametrize(
    ("authors", "name", "lines", "cause"),
    [
        (
            "t1-a\nstranger\n",
            "lines.txt",
            "",
            r"authors.txt, line 2: this author is not in the corpus \(1 of the 2",
        ),
        ("t1-a\n", "lines.txt", "t1\t1\nt1\t7\n", "lines.txt, line 2: this line is not in the corpus"),
        ("t1-a\n", f"{PAN12_PREFIX}diff.txt", "t1\t1\n", "lines whose text was edited"),
    ],
)
def test_read_labels_outside_corpus_is_refused(write_file, authors, name, lines, cause):
    with pytest.raises(InputError, match=cause):
        resolve_labels(
            read(write_file(make_pan_xml(TRAIN), "c.xml")),
            write_file(authors, "authors.txt"),
            write_file(lines, name),
        )


def test_read_directory_with_two_test_files_is_refused(write_file):
    write_file(make_pan_xml(TRAIN), "both/train.xml")
    write_file(make_pan_xml(TRAIN), "both/a/test.xml")
    with pytest.raises(InputError, match="both match"):
        read_corpus(write_file(make_pan_xml(TEST), "both/b/test.xml").parent.parent)


@pytest.mark.parametrize("is_zip", [False, True])
def test_read_archive_past_expansion_limit_is_refused(read_error_message, make_zip, monkeypatch, is_zip):
    monkeypatch.setattr(limits, "MIN_RATIO_CHECKED_BYTES", 100_000)
    content = "chat,user,text\n" + " " * 2_000_000
    archive = make_zip({"a.csv": content}) if is_zip else gzip.compress(content.encode())
    assert "unpacks to more than" in read_error_message(archive)


def test_read_zip_past_depth_limit_is_refused(read_error_message, make_zip):
    assert "nested deeper" in read_error_message(
        make_zip({"a.zip": make_zip({"b.zip": make_zip({"c.csv": ""})})})
    )


def test_read_truncated_zip_is_refused(read_error_message, make_zip):
    assert "truncated" in read_error_message(make_zip({"a.csv": "chat,user,text"})[:-9])


def make_chatcoder_xml(records):
    fields = ("name", "lineNum", "userID", "dateTime", "body")
    return "<dataroot>%s</dataroot>" % "".join(  # noqa: UP031
        "<Row>"
        + "".join(f"<{f}>{v}</{f}>" for f, v in zip(fields, record, strict=False) if v is not None)
        + "</Row>"
        for record in records
    )


def test_read_chatcoder_returns_segments_and_targets(read_content, list_rows):
    result = read_content(
        make_chatcoder_xml(
            [
                ("gardener", 2, "cook", "(5/1/07 12:10:59 A.M.)", "beans &amp;amp; peas"),
                ("gardener", 1, "gardener", "11:45 PM", "what grows?"),
                ("gardener", 3, "{gardener}", "12:36 am", "kale"),
                ("gardener", 4, "gardner_1", None),
                ("gardener", 5, "cook", "12:36 PM", "soup"),
                ("gardener", None, "cook", "", "lost"),
                ("ann", 1, "ann", "", "hi"),
                ("ann", 1, "dan", "", "hi"),
                ("unknown", 1, "somebody", "", "hi"),
            ]
        )
    )
    assert [row[1::2] for row in list_rows(result)] == [
        *[(1, "what grows?"), (2, "beans & peas"), (3, "kale"), (4, ""), (5, "soup")],
        *[(1, "hi"), (2, "hi")],
    ]
    assert result.corpus.segment.tolist() == [0, 0, 1, 1, 2, 0, 0]
    assert result.labels().authors == {"gardener", "{gardener}", "gardner_1", "ann"}
    assert result.skipped.total() == 2
    assert result.excluded_positives == ["unknown"]


def test_read_panc_datapack_returns_segments_and_labels(write_file, list_rows):
    def make_message(author, body, is_target=False):
        return {"type": "message", "author": author, "body": body, "time": None, "isFromPredator": is_target}

    content = [make_message("A", "hi", True), None, {"type": "separator"}, make_message("B", None)]
    conversations = {
        "p": {"className": "predator", "content": content},
        "n": {"className": "non-predator", "content": [make_message("A", "rain again")]},
    }
    write_file("{", "pack/datapack-PANC-train.json")
    path = write_file(
        json.dumps({"datapackID": "PANC", "chats": conversations}), "pack/datapack-PANC-test.json"
    )
    corpus = read(path.parent)
    labels = resolve_labels(corpus)
    assert list_rows(corpus) == [("p", 1, "A", "hi"), ("p", 2, "B", ""), ("n", 1, "A (n)", "rain again")]
    assert (corpus.segment.tolist(), corpus.origin) == ([0, 1, 0], "panc")
    assert labels.mark_positive_conversations(corpus).tolist() == [True, False]


def test_data_panc_writes_seeded_splits_and_prints_counts(cli, pan12, write_file, tmp_path):
    names = ["baker", "cyclist", "gardener", "painter", "sailor"]
    times = ["9:00 AM"] * 6 + ["1:00 PM"] * 5 + ["6:00 PM"] * 6
    records = [(n, i, [n, "colleague"][i % 2], t, "lovely day") for n in names for i, t in enumerate(times)]
    output_directory = tmp_path / "panc"
    result = cli(
        "data",
        "panc",
        "--pan12",
        pan12,
        "--chatcoder",
        write_file(make_chatcoder_xml(records), "cc.xml"),
        "-o",
        output_directory,
    )

    negatives, rng = ["e1", "e2", "e3", "t1", "t2"], random.Random(10)
    rng.shuffle(names)
    rng.shuffle(negatives)
    for part, split in (("train", slice(3)), ("test", slice(3, None))):
        corpus = read(output_directory, part=part)
        labels = resolve_labels(corpus)
        assert set(corpus.conversations) == {*names[split], *negatives[split]}
        assert (labels.authors, corpus.origin) == (set(names[split]), "panc")
        assert len(corpus.segment_offsets) - 1 == 3 * len(names[split]) + len(negatives[split])
    table = [line.split()[-2:] for line in result.stdout.splitlines()[1:]]
    assert table == [
        ["3", "298"],
        ["6", "1,753"],
        ["3", "17,598"],
        ["2", "-"],
        ["4", "1,426"],
        ["2", "11,733"],
    ]
    assert "skipped" not in result.stderr


def test_data_panc_without_train_split_is_refused(cli, write_file, make_zip, tmp_path):
    test_only_zip, positives = (
        write_file(make_zip(SPLIT_FILES["test"]), "half.zip"),
        write_file(make_chatcoder_xml([("a", 1, "a")]), "cc.xml"),
    )
    result = cli(
        "data", "panc", "--pan12", test_only_zip, "--chatcoder", positives, "-o", tmp_path / "out", code=2
    )
    assert "lacks PAN12's train corpus" in result.stderr
    assert not (tmp_path / "out").exists()
