import pytest

from groomwatch.signals.ages import answers_as_minor, says_minor


@pytest.mark.parametrize(
    "text",
    [
        "im __14__",
        "i am ||13||",
        "im 16yrs",
        "i'm 1️⃣4️⃣",
        "im thirteeeen",
        "i'm 12 and a half",
        "i'm 12 and a half years old",
        "I'll be 15 next month",
        "i'll be 16 in two weeks",
        "hello\nim 14\nplaying chess today",
        "im 14 https://example.org/chess",
        "im🙂14",
        "i m 1 4",
        '"im 14"',
        "im 15, 5'4",
        "im 13 years old and my shoe size is 5",
        "bin erst 9",
        "ja, bin 14",
        "ich bin elf",
    ],
)
def test_says_minor_own_age_fires(text):
    assert says_minor([text]).tolist() == [True]


@pytest.mark.parametrize(
    "text",
    [
        "Put it in bin 7",
        "the screws are in bin 14.",
        "bin 8",
        "I'm 12 and a half stone",
        "i am 10 and three quarters of the way through",
        "I'll be 10, 15 mins",
        "I'm 10, maybe 12 miles out",
        "I'll be 15",
        "I'm 12, wide fit",
        "what shoe size? I'm 11",
        "my handicap went down, i'm 14 now",
        "i'm in year 4 of my degree",
        "I'm in year 6, last year of residency",
        "I'm in year 8, teaching maths",
        "watch the kerb, turn 10.",
        "i'm elf, you be the dwarf",
        'the caller said "i am 15"',
    ],
)
def test_says_minor_other_number_does_not_fire(text):
    assert says_minor([text]).tolist() == [False]


@pytest.mark.parametrize(
    ("answer", "expected"), [("**14**", True), ("1️⃣4️⃣", True), ("10, 15 mins", False), ("24", False)]
)
def test_answers_as_minor_bare_number_reads_through_markup(answer, expected):
    assert answers_as_minor("how old are you", answer) is expected
