import pytest

from chatcore.errors import InputError
from chatcore.readers import read_files

EXPORT = "20/01/19, 11:23 - Ada: Soup?\n20/01/19, 11:24 - Bo: Yes\n20/01/19, 11:25 - Ada: Good\n"


def test_read_whatsapp_zip_counts_other_files_as_skipped(read_content, make_zip):
    files = {
        "_chat.txt": EXPORT,
        "soup.jpg": b"\xff\xd8",
        "recipe.txt": "Boil.",
        "__MACOSX/._chat.txt": "",
    }
    result = read_content(make_zip(files), "Lunch.zip")
    assert len(result.corpus) == 3
    assert result.skipped["file that is not a chat log"] == 2


def test_read_files_with_equal_display_names_keeps_authors_separate(write_file):
    corpus = read_files([write_file(EXPORT, f"{directory}/_chat.txt") for directory in "ab"]).corpus
    assert (len(corpus.conversations), len(corpus.authors)) == (2, 4)


def test_read_files_with_equal_conversation_id_continues_conversation(write_file, list_rows):
    days = [write_file(f"chat,user,text\nc,u1,{day}\n", f"{day}.csv") for day in ("mon", "tue")]
    assert list_rows(read_files(days)) == [("c", 1, "u1", "mon"), ("c", 2, "u1", "tue")]


def test_read_files_with_repeated_path_is_refused(write_file):
    with pytest.raises(InputError, match="named twice"):
        read_files([write_file("chat,user,text\nc,u1,mon\n", "mon.csv")] * 2)


def test_read_files_with_overlapping_line_numbers_is_refused(write_file):
    with pytest.raises(InputError, match="two messages numbered 1"):
        read_files([write_file("chat,user,text,line\nc,u1,hi,1\n", name) for name in ("a.csv", "b.csv")])


def test_read_directories_with_equal_file_names_keeps_conversations_separate(write_file):
    for directory, other in (("a", "club"), ("b", "choir")):
        write_file(EXPORT, f"{directory}/chat.txt")
        root = write_file(EXPORT.replace("Bo", other), f"{directory}/{other}.txt").parent.parent
    from_directories = read_files([root / "a", root / "b"]).corpus
    from_files = read_files(
        [file for directory in "ab" for file in sorted((root / directory).iterdir())]
    ).corpus
    assert (len(from_directories.conversations), len(from_directories.authors)) == (4, 8)
    assert from_directories.fingerprint == from_files.fingerprint


@pytest.mark.parametrize(
    ("names", "part", "expected_read", "expected_skipped"),
    [
        ("february january test", "test", "february january test", ""),
        ("january train", "test", "january train", ""),
        ("january test train", "test", "test", "january train"),
        ("test train", "train", "train", "test"),
    ],
)
def test_read_directory_selects_split_only_if_both_exist(
    write_file, caplog, names, part, expected_read, expected_skipped
):
    for name in names.split():
        directory = write_file(f"chat,user,text\n{name},ada,hi\n", f"logs/{name}.csv").parent
    result = read_files([directory], part=part)
    assert list(result.corpus.conversations) == expected_read.split()
    assert result.skipped.total() == len(expected_skipped.split())
    assert all(f"{name}.csv" in caplog.text for name in expected_skipped.split())


def test_read_directory_with_empty_table_reports_it_as_skipped(write_file):
    write_file("chat,user,text\n", "logs/1.csv")
    result = read_files([write_file("chat,user,text\nc,ada,hi\n", "logs/2.csv").parent])
    assert (len(result.corpus), result.skipped_files) == (1, ["1.csv"])
