import random
import tomllib

import pytest

from chatcore.errors import InputError
from chatcore.text import lexicon as lexicon_module
from chatcore.text.lexicon import Lexicon, get_builtin_lexicon_directory, load_scan_lexicon

LEXICON = Lexicon({"money": ["pay*", "gift card*", "iban"], "secrecy": ["don't tell", "between us", "a/b"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PAYMENT is due", [True, False]),
        ("pay", [True, False]),
        ("I can repay it", [False, False]),
        ("two Gift Cards!", [True, False]),
        ("a gift, card included", [False, False]),
        ("ibans", [False, False]),
        ("Don’t tell them your IBAN.", [True, True]),
        ("between users", [False, False]),
        ("a/b?", [False, True]),
        ("", [False, False]),
    ],
)
def test_match_stages_matches_whole_tokens_case_insensitively(text, expected):
    assert LEXICON.match_stages([text]).tolist() == [expected]


def test_match_stages_phrase_does_not_span_messages():
    assert not LEXICON.match_stages(["between", "us", "gift", "", "card"]).any()


def test_match_stages_without_texts_has_no_rows():
    assert LEXICON.match_stages([]).shape == (0, 2)


def test_match_stages_on_random_lexicons_equals_substring_search(monkeypatch):
    monkeypatch.setattr(lexicon_module, "_BATCH_SIZE", 70)
    rng = random.Random(0)

    def generate_phrase(max_words):
        return " ".join(rng.choices(["a", "ab", "abc", "b", "ba", "c"], k=rng.randint(1, max_words)))

    for _ in range(20):
        entries = {stage: [generate_phrase(3) + rng.choice(["", "*"]) for _ in range(3)] for stage in "xyz"}
        texts = [generate_phrase(6) for _ in range(200)]
        substrings = [[f" {entry} ".replace("* ", "") for entry in stage] for stage in entries.values()]
        expected = [
            [any(substring in f" {text} " for substring in stage) for stage in substrings] for text in texts
        ]
        assert Lexicon(entries).match_stages(texts).tolist() == expected


def test_load_ignores_bom_crlf_comments_and_other_files(tmp_path):
    (tmp_path / "money.TXT").write_bytes(b"\xef\xbb\xbfPay*\r\n\r\n# note\r\n gift  card* # why\r\nIBAN")
    (tmp_path / "secrecy.txt").write_text("between us\na/b\ndon't tell\n")
    (tmp_path / "._money.txt").write_bytes(b"\x00\xff")
    (tmp_path / "README.md").write_text("not a stage")
    assert Lexicon.load(tmp_path).fingerprint == LEXICON.fingerprint


def test_save_preserves_fingerprint(tmp_path):
    LEXICON.save(tmp_path / "copy")
    assert Lexicon.load(tmp_path / "copy").fingerprint == LEXICON.fingerprint


def test_fingerprint_changes_after_entry_is_edited(tmp_path):
    LEXICON.save(tmp_path / "copy")
    (tmp_path / "copy" / "money.txt").write_text("iban")
    assert Lexicon.load(tmp_path / "copy").fingerprint != LEXICON.fingerprint


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"# nothing", "no <stage>.txt"), (b"caf\xe9", "not UTF-8"), (b"ok\n*", "line 2"), (b"a*b", "line 1")],
)
def test_load_invalid_lexicon_reports_cause(tmp_path, content, cause):
    (tmp_path / "stage.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Lexicon.load(tmp_path)


def test_builtin_lexicon_has_six_stages_of_paper():
    builtin = Lexicon.load(None)
    assert builtin.stages == ("age", "approach", "data_requests", "isolation", "reframing", "sexual_topic")
    assert sum(map(len, builtin.entries.values())) > 300


def test_builtin_lexicon_entries_match_themselves():
    builtin = Lexicon.load(None)
    for stage, entries in enumerate(builtin.entries.values()):
        assert builtin.match_stages([entry.rstrip("*") for entry in entries])[:, stage].all()


EVERYDAY_TEXTS = ["still in bed with a cold", "don't be hard on yourself", "first time at choir practice"]


def test_load_scan_lexicon_everyday_text_has_no_word_stage_match():
    lexicon = load_scan_lexicon()
    columns = [lexicon.stages.index(stage) for stage in ("sexual_topic", "reframing")]
    assert not lexicon.match_stages(EVERYDAY_TEXTS)[:, columns].any()


def test_load_scan_lexicon_leaves_builtin_lexicon_unchanged():
    load_scan_lexicon()
    assert Lexicon.load(None).match_stages(EVERYDAY_TEXTS).any(axis=1).all()


def test_scan_overrides_drop_only_existing_entries():
    overrides = tomllib.loads(
        (get_builtin_lexicon_directory() / "scan_overrides.toml").read_text(encoding="utf-8")
    )
    entries = Lexicon.load(None).entries
    assert [
        entry for stage in overrides for entry in overrides[stage]["drop"] if entry not in entries[stage]
    ] == []
