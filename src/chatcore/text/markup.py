"""Removal of links, markup and emoji, as a table of regular expressions and their replacements."""

import regex

REGIONAL_INDICATOR = r"[\U0001f1e6-\U0001f1ff]"
_REGIONAL_INDICATOR_TO_LETTER = {0x1F1E6 + index: ord("a") + index for index in range(26)}
# Two adjacent indicators are a flag. A run of odd length shows that they are used as letters.
_INDICATOR_AS_LETTER = regex.compile(
    rf"(?<!{REGIONAL_INDICATOR})(?:{REGIONAL_INDICATOR}{{2}})*+{REGIONAL_INDICATOR}"
)

# Applied in order. No pattern matches across white space, so chunks can be processed independently.
MARKUP_REPLACEMENTS = (
    (r"[‘’ʼ´]", "'"),
    (r"[“”„«»]", '"'),
    (r"…", "..."),
    (r"[\ufe0f\u20e3]", ""),  # The keycap around a digit.
    (r"\]\((?:https?://|www\.)[^\s)]*\)?|(?:https?://|\bwww\.)\S*", " "),  # A link.
    (r"\b[a-z\d-]{1,63}+\.(?:com|org|net|io|gg|me|be|tv|ly)/\S*", " "),  # A link without a scheme.
    (r"</?(?:b|i|u|s|em|strong|del|code|span)>|\[/?(?:b|i|u|s|spoiler)\]", ""),  # Inline HTML and BBCode.
    (r"</?[a-z]{1,10}/?>|&nbsp;|&gt;", " "),
    (r"<[@#][!&]?\w{1,32}>|<a?:\w{1,32}:\d{1,20}>|(?<!\w):[a-z_+]{2,32}:", " "),  # A mention or a shortcode.
    (r"(?<!\S)@[\w.-]{1,40}[:,]?", " "),
    (r"[*~|`\\]", ""),
    (r"[_\[\]#]|(?<!\S)[>•-]+", " "),
    (r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{So}\u200d]", " "),
)
_COMPILED_REPLACEMENTS = [
    (regex.compile(pattern), replacement) for pattern, replacement in MARKUP_REPLACEMENTS
]
_EMPHASIS = regex.compile(r"[*~|`\ufe0f\u20e3]|(?<!\w)_++|(?<!_)_++(?!\w)")
_PLAIN_TEXT = regex.compile(r"""[a-z\d ,?!'"()]*+[.]*+""")


def strip_markup(text: str) -> str:
    """Return lower-case `text` without links, mentions, markup and emoji. Some become spaces."""
    if _PLAIN_TEXT.fullmatch(text):
        return text
    for pattern, replacement in _COMPILED_REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return text


def strip_emphasis(text: str) -> str:
    """Return `text` without emphasis marks and keycaps, for rules that need its links and punctuation."""
    return _EMPHASIS.sub("", text)


def decode_regional_indicators(text: str) -> str:
    """Return `text` with regional indicator symbols as letters, unless all of them form flags."""
    return text.translate(_REGIONAL_INDICATOR_TO_LETTER) if _INDICATOR_AS_LETTER.search(text) else text
