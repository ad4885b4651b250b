"""Each user's newest age record applies."""

import pytest

import groomwatch

HEADER = "conversation,author,text,time,age\n"
TYPO, CORRECTION = "c1,ada,hi,2026-03-01 10:00:00,14\n", "c2,ada,hi,2026-03-02 10:00:00,41\n"


def read_ages(directory, *contents, **options):
    for index, content in enumerate(contents):
        (directory / f"{index}.csv").write_text(HEADER + content)
    return groomwatch.read(sorted(directory.iterdir()), **options).is_minor


@pytest.mark.parametrize(
    "contents", [[TYPO + CORRECTION], [CORRECTION + TYPO], [TYPO, CORRECTION], [CORRECTION, TYPO]]
)
def test_read_with_corrected_age_keeps_newest_record(tmp_path, contents):
    assert read_ages(tmp_path, *contents) == {"ada": False}


@pytest.mark.parametrize(("ages", "expected"), [((14, 41), False), ((41, 14), True), ((14, 41, 14), True)])
def test_read_without_times_keeps_last_record(tmp_path, ages, expected):
    assert read_ages(tmp_path, "".join(f"c,ada,hi,,{age}\n" for age in ages)) == {"ada": expected}


@pytest.mark.parametrize("ages", [(14, 41), (41, 14)])
def test_read_with_equal_times_keeps_minor_record(tmp_path, ages):
    assert read_ages(tmp_path, "".join(f"c{age},ada,hi,2026-03-01,{age}\n" for age in ages)) == {"ada": True}


def test_read_with_newer_empty_age_keeps_earlier_record(tmp_path):
    assert read_ages(tmp_path, TYPO + "c2,ada,hi,2026-03-02 10:00:00,\n") == {"ada": True}


def test_read_with_minors_option_overrides_age_column(tmp_path):
    assert read_ages(tmp_path, TYPO, minors={"ada": 41}) == {"ada": False}
