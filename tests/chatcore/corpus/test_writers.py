from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.evaluation.runs import RunData
from chatcore.evaluation.submission import PAN_XML_FILE, write_pan_xml
from chatcore.readers import read_corpus
from groomwatch.reading import read, resolve_labels

CORPUS = Corpus.from_columns(
    ['a"<b>', "007", 'a"<b>'],
    ["bo", "R&D", "ada"],
    ["fish & <chips>\x1b", "", "café ☕"],
    line=[9, 1, 4],
    time=["10:05", "", "10:00"],
    segment=[1, 0, 0],
    origin="panc",
)


def test_write_jsonl_round_trip_keeps_corpus_and_labels(tmp_path):
    write_jsonl(tmp_path / "c.jsonl", CORPUS, Labels(frozenset({"ada"})))
    corpus = read(tmp_path / "c.jsonl")
    labels = resolve_labels(corpus)
    assert (corpus.fingerprint, corpus.time, corpus.origin) == (CORPUS.fingerprint, CORPUS.time, "panc")
    assert labels.authors == {"ada"}


def test_write_pan_xml_includes_only_flagged_lines(tmp_path):
    write_pan_xml(tmp_path, RunData("r", lines=frozenset({('a"<b>', 9)})), CORPUS)
    written = read_corpus(tmp_path / PAN_XML_FILE)
    assert (written.conversations, written.authors, written.line.tolist()) == (['a"<b>'], ["bo"], [9])
    assert (written.text, written.time) == (["fish & <chips>\ufffd"], ["10:05"])
