"""A Hugging Face tokenizer with one interface for `tokenizers` 0.x and 1.x.

transformers holds `tokenizers` below 1.0, and an installation without it gets 1.x, whose encodings have no
overflow. The library therefore only maps text to ids; truncation and special tokens are applied here.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

_PROBE_TEXT = "a"


class SubwordTokenizer:
    """Maps text to token ids. A special token that is typed into a text, such as "[SEP]", stays text.

    Attributes:
        max_length: The maximum number of ids in a sequence, special tokens included.
        keep_end: Whether truncation keeps the end of a text instead of its start.
        vocabulary_size: The number of ids, added tokens included.
        max_content_length: `max_length` without the special tokens.
    """

    def __init__(self, spec: dict[str, Any], max_length: int, keep_end: bool, split_special: bool) -> None:
        """Build a tokenizer.

        Args:
            spec: The content of a `tokenizer.json`.
            max_length: See the attribute.
            keep_end: See the attribute.
            split_special: Split typed special tokens, for a vocabulary that also has them as ordinary tokens.
        """
        self.max_length, self.keep_end = max_length, keep_end
        self._spec = spec | {"padding": None, "truncation": None}
        if split_special:
            self._spec["pre_tokenizer"] = _append_special_token_split(spec)
        tokenizer: Any = Tokenizer.from_str(json.dumps(self._spec))
        if hasattr(tokenizer, "compile"):  # 1.x
            tokenizer = tokenizer.compile()
            self._encode_batch, self._options = tokenizer.encode_batch, {"encode_special_tokens": True}
        else:
            tokenizer.encode_special_tokens = True
            self._encode_batch, self._options = tokenizer.encode_batch_fast, {}
        self.vocabulary_size: int = tokenizer.get_vocab_size()
        (content,), wrapped = self.encode_content([_PROBE_TEXT]), tokenizer.encode(_PROBE_TEXT).ids
        start = next(i for i in range(len(wrapped) + 1) if wrapped[i : i + len(content)] == content)
        self._prefix, self._suffix = wrapped[:start], wrapped[start + len(content) :]
        self.max_content_length = max_length - len(self._prefix) - len(self._suffix)

    def encode_content(self, texts: Sequence[str]) -> list[list[int]]:
        """Return all the ids of each text, without special tokens."""
        encodings = self._encode_batch(texts, add_special_tokens=False, **self._options)
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's sequence of at most `max_length` ids, with special tokens."""
        return list(map(self.build_sequence, self.encode_content(texts)))

    def find_token_ids(self, characters: str) -> list[int]:
        """Return the ids of the tokens that consist only of `characters`, after any word-start marker."""
        model: Any = self._spec["model"]
        vocabulary = model["vocab"]
        if isinstance(vocabulary, list):  # A Unigram model lists (token, score) pairs.
            vocabulary = {token: token_id for token_id, (token, _) in enumerate(vocabulary)}
        pattern = re.compile(f"[▁Ġ]?[{re.escape(characters)}]+")
        return sorted(vocabulary[token] for token in filter(pattern.fullmatch, vocabulary))

    def truncate(self, ids: list[int], length: int) -> list[int]:
        """Return the first `length` of `ids`, or the last with `keep_end`."""
        return ids[-length:] if self.keep_end else ids[:length]

    def build_sequence(self, ids: list[int]) -> list[int]:
        """Truncate `ids` to `max_content_length`, and add the special tokens."""
        return self._prefix + self.truncate(ids, self.max_content_length) + self._suffix

    def save(self, path: Path) -> None:
        """Write a `tokenizer.json` that includes the truncation."""
        truncation = {
            "direction": "Left" if self.keep_end else "Right",
            "max_length": self.max_length,
            "strategy": "LongestFirst",
            "stride": 0,
        }
        path.write_text(json.dumps(self._spec | {"truncation": truncation}), encoding="utf-8")


def _append_special_token_split(spec: dict[str, Any]) -> dict[str, Any] | None:
    """Extend the pre-tokenizer to split a special token after its first character, so no token matches it."""
    special_tokens = [token["content"] for token in spec["added_tokens"] if token["special"]]
    patterns = [
        f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special_tokens if len(token) > 1
    ]
    pre_tokenizer = spec.get("pre_tokenizer")
    if not patterns:
        return pre_tokenizer
    split = {
        "type": "Split",
        "pattern": {"Regex": "|".join(patterns)},
        "behavior": "MergedWithPrevious",
        "invert": False,
    }
    # The sequence is flat, because 1.x cannot convert a Metaspace step in a nested one.
    steps = [] if pre_tokenizer is None else pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    return {"type": "Sequence", "pretokenizers": [*steps, split]}
