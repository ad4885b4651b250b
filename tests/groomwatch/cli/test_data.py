import stat

import pytest

from chatcore.corpus.writers import write_jsonl
from groomwatch.reading import read, resolve_labels

CSV = "Export\nRoom;Sender;Said\nr1;ada;Tea?\nr1;bo;\nr2;cy;Rain again\n"


@pytest.fixture
def table_arguments(tmp_path):
    (tmp_path / "authors.txt").write_text("ada\n")
    (tmp_path / "chats.csv").write_text(CSV)
    return [tmp_path / "chats.csv", "--column", "text=said", "--authors", tmp_path / "authors.txt"]


def test_check_reports_counts_and_skipped_lines(cli, table_arguments):
    assert [
        " ".join(line.split()) for line in cli("data", "check", *table_arguments).stdout.splitlines()
    ] == [
        f"{table_arguments[0]}: CSV",
        "columns conversation=Room, author=Sender, text=Said",
        "conversations 2",
        "authors 3",
        "messages 3 (1 empty)",
        "skipped 1 × line above the header",
        "languages too little text to tell",
        "labels target authors: 1, their conversations: 1",
    ]


def test_check_shows_order_ages_languages_and_verdicts(cli, tmp_path):
    text = "Mañana vamos a la biblioteca para devolver los libros que tenemos en casa"
    rows = f"from,to,text,time\nada,bo,{text},2024-05-02\nbo,ada,{text},2024-05-01\ncy,bo,,2024-05-03\n"
    (tmp_path / "dm.csv").write_text(rows, "cp1252")
    (tmp_path / "ages.csv").write_text("id,age\nada,40\nbo,31\nstranger,50\n")
    (tmp_path / "verdicts.csv").write_text("conversation,verdict\nada & bo,cleared\n")
    options = ["--minors", tmp_path / "ages.csv", "--verdicts", tmp_path / "verdicts.csv"]
    output = " ".join(
        cli("data", "check", tmp_path / "dm.csv", "--encoding", "cp1252", *options).stdout.split()
    )
    assert "order by time" in output
    assert "known minors: 0, known adults: 2" in output
    assert "other than English (Spanish" in output
    assert "confirmed: 0, cleared: 1, unreviewed: 1" in output


def test_convert_writes_private_jsonl(cli, table_arguments, tmp_path):
    output_path = tmp_path / "all.jsonl"
    cli("data", "convert", *table_arguments, "-o", output_path)
    first_line = output_path.read_text().splitlines()[0]
    assert first_line == '{"conversation":"r1","line":1,"author":"ada","text":"Tea?","label":true}'
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o600


def test_convert_replaces_no_existing_file(cli, table_arguments, tmp_path):
    output_path = tmp_path / "all.jsonl"
    cli("data", "convert", *table_arguments, "-o", output_path)
    assert "--force" in cli("data", "convert", *table_arguments, "-o", output_path, code=2).stderr
    cli("data", "convert", *table_arguments, "-o", table_arguments[0], "--force", code=2)
    assert table_arguments[0].read_text() == CSV


def test_shard_assigns_each_conversation_once(cli, tmp_path, train_data):
    corpus, labels = train_data
    write_jsonl(tmp_path / "all.jsonl", corpus, labels)
    cli(
        "data",
        "shard",
        tmp_path / "all.jsonl",
        "--nodes",
        3,
        "--public-share",
        0.25,
        "-o",
        tmp_path / "nodes",
    )
    directories = [tmp_path / "nodes" / name for name in ("public", "node-000", "node-001", "node-002")]
    shards = [
        (part := read(directory / "chats.jsonl"), resolve_labels(part, directory / "authors.txt"))
        for directory in directories
    ]
    assert sorted(c for shard, _ in shards for c in shard.conversations) == sorted(corpus.conversations)
    assert all(shard_labels.authors == labels.authors & set(shard.authors) for shard, shard_labels in shards)


def test_shard_rejects_more_nodes_than_devices(cli, table_arguments, tmp_path):
    result = cli("data", "shard", *table_arguments, "--nodes", 3, "-o", tmp_path / "n", code=2)
    assert "too few for 3 nodes" in result.stderr
