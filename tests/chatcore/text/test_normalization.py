import random

import pytest

from chatcore.text.normalization import normalize_homoglyphs

CYRILLIC = str.maketrans("aceopxyisjABCEHIKMOPTX", "асеорхуіѕјАВСЕНІКМОРТХ")
GREEK = str.maketrans("aoviupAEIOT", "αονιυρΑΕΙΟΤ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ｍｅｅｔ　ｍｅ ａｔ １０！", "meet me at 10!"),
        ("𝐦𝐞𝐞𝐭 𝓂ℯ 𝕒𝕥 𝟙𝟘", "meet me at 10"),
        ("ⓜⓔⓔⓣ 🅼🅴 🅐🅣 ᵗᵉⁿ", "meet ME AT ten"),
        ("ᴍᴇᴇᴛ ᴍᴇ ᴀᴛ ꜰɪᴠᴇ", "meet me at five"),
        ("m\u200be\u200de\u00adt \u2060 m\ufe0fe\U000e0061", "meet me"),
        ("m̶e̶e̶t̶ ̲m̲e̲", "meet me"),
        ("І hаvе а сору оf іt", "I have a copy of it"),
        ("I have а сору of it", "I have a copy of it"),
        ("мееt ме ат tеn", "meet me at ten"),
        ("lunch ɑt the ɡɑte", "lunch at the gate"),
        ("сafé", "café"),
        ("привет, а mееting завтра?", "привет, а meeting завтра?"),
    ],
)
def test_normalize_homoglyphs_restores_plain_text(text, expected):
    assert normalize_homoglyphs([text]) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "Привет, а у вас всё хорошо… № 5?",
        "ура",
        "ага ok",
        "а он купил iPhone",
        "нет, at home then",
        "Καλημέρα, ο καιρός είναι καλός",
        "¿Qué tal, señor? 1º André, Straße, nasılsın, Việt",
        "it’s 5 m² 👩‍👩‍👧 ❤️ 🇫🇷",
        "می‌خواهم",
        "今日は晴れ",
        "\u200b",
    ],
)
def test_normalize_homoglyphs_keeps_genuine_text(text):
    assert normalize_homoglyphs([text]) == [text]


def test_normalize_homoglyphs_returns_ascii_input_without_copy():
    texts = ["plain", "", "l33t"]
    assert normalize_homoglyphs(texts) is texts


@pytest.mark.parametrize("alphabet", [CYRILLIC, GREEK])
def test_normalize_homoglyphs_restores_any_fraction_of_homoglyphs(alphabet):
    rng = random.Random(0)
    sentence = "I say, a copy of The report is on your desk, so have a look"
    for fraction in [0.05, 0.3, 0.6, 1] * 25:
        text = "".join(c.translate(alphabet) if rng.random() < fraction else c for c in sentence)
        assert normalize_homoglyphs([text]) == [sentence]
