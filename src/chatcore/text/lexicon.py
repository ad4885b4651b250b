"""Word lists for the grooming stages (Peersman et al., section 4), and matching of messages against them."""

import hashlib
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from chatcore.arrays import Bools, Ints, compute_group_indices
from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from chatcore.text.tokenization import Tokens, tokenize

LEXICON_DIRECTORY = "lexicon"  # A subdirectory of a model directory.
MAX_UNMATCHED_FRACTION = 0.1  # The largest fraction of a corpus's positive authors that may have no match.

_COMMENT = re.compile(r"(^|\s)#.*")
_APOSTROPHES = "'’"  # Phone keyboards produce the second.
_BATCH_SIZE = 200_000

type Tokenizer = Callable[[Sequence[str]], Tokens]


def get_builtin_lexicon_directory() -> Path:
    """Return the built-in lexicon's directory: inside the package in a wheel, at the root in a checkout."""
    packaged = Path(__file__).parent / "lexicons"
    return packaged if packaged.is_dir() else Path(__file__).resolve().parents[3] / "lexicons"


class Lexicon:
    """Words and set phrases, grouped by stage.

    An entry matches whole tokens, case-insensitively. A trailing `*` matches any suffix.
    """

    def __init__(self, entries: Mapping[str, Sequence[str]], tokenizer: Tokenizer = tokenize) -> None:
        """Take the entries of each stage, and the function that tokenizes them and the texts."""
        self._tokenize = tokenizer
        self.entries = {stage: sorted(set(entries[stage])) for stage in sorted(entries)}
        self.stages = tuple(self.entries)

    @classmethod
    def load(cls, directory: Path | None = None) -> Lexicon:
        """Read a directory with one `<stage>.txt` for each stage. None selects the built-in lexicon."""
        directory = directory or get_builtin_lexicon_directory()
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory; a lexicon has one <stage>.txt for each stage.")
        files = [
            path for path in directory.iterdir() if path.suffix.lower() == ".txt" and path.name[0] != "."
        ]
        entries = {path.stem: _read_entries(path) for path in files}
        if not any(entries.values()):
            raise InputError(f"{directory} is not a lexicon: it has no <stage>.txt file with an entry.")
        return cls(entries)

    def save(self, directory: Path) -> None:
        directory.mkdir()
        for stage, entries in self.entries.items():
            (directory / f"{stage}.txt").write_text(
                "".join(f"{entry}\n" for entry in entries), encoding="utf-8"
            )

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 hash of the stages and their entries, independent of order and comments."""
        stages = ("\n".join([stage, *entries]) for stage, entries in self.entries.items())
        return hashlib.sha256("\n\n".join(stages).encode()).hexdigest()

    def match_stages(self, texts: Sequence[str] | Tokens) -> Bools:
        """Return whether each text contains an entry of each stage, with shape [texts, stages]."""
        tokens = texts if isinstance(texts, Tokens) else self._tokenize(texts)
        matches = np.zeros((len(tokens), len(self.stages)), bool)
        for start in range(0, len(tokens), _BATCH_SIZE):
            self._trie.find_matches(
                tokens.slice_texts(start, start + _BATCH_SIZE), matches[start : start + _BATCH_SIZE]
            )
        return matches

    @cached_property
    def _trie(self) -> _Trie:
        spellings = [
            (stage, spelling)
            for stage, entries in enumerate(self.entries.values())
            for entry in entries
            for spelling in {re.sub("['’]", apostrophe, entry) for apostrophe in _APOSTROPHES}
        ]
        tokens = self._tokenize([spelling.rstrip("*") for _, spelling in spellings])
        trie = _Trie()
        for index, (stage, spelling) in enumerate(spellings):
            if words := [word.casefold() for word in tokens[index]]:
                trie.add_entry(words, stage, is_prefix=spelling.endswith("*"))
        return trie


def load_scan_lexicon() -> Lexicon:
    """Return the built-in lexicon for the review queue, without the entries that often match benign chat."""
    entries = Lexicon.load(None).entries
    overrides = tomllib.loads(
        (get_builtin_lexicon_directory() / "scan_overrides.toml").read_text(encoding="utf-8")
    )
    for stage, override in overrides.items():
        entries[stage] = [*(set(entries[stage]) - set(override["drop"])), *override["add"]]
    return Lexicon(entries)


def _read_entries(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    entries = [clean_text(_COMMENT.sub("", line)).lower() for line in lines]
    for line_number, entry in enumerate(entries, 1):
        if "*" in entry[:-1] or entry == "*" or entry.endswith(" *"):
            raise InputError(f"{path}, line {line_number}: a * can only end an entry's last word.")
    return [entry for entry in entries if entry]


class _Trie:
    """A node of a word-level trie of lexicon entries."""

    def __init__(self) -> None:
        self.children: dict[str, _Trie] = {}
        self.stages: list[int] = []  # Stages of the entries that end at this node.
        self.prefix_stages: dict[str, list[int]] = {}  # Stages of the `prefix*` entries, by prefix.
        self.prefix_lengths: set[int] = set()

    def add_entry(self, words: Sequence[str], stage: int, *, is_prefix: bool) -> None:
        if not words:
            self.stages.append(stage)
        elif is_prefix and len(words) == 1:
            self.prefix_stages.setdefault(words[0], []).append(stage)
            self.prefix_lengths.add(len(words[0]))
        else:
            self.children.setdefault(words[0], _Trie()).add_entry(words[1:], stage, is_prefix=is_prefix)

    def find_matches(self, tokens: Tokens, matches: Bools) -> None:
        """Set `matches[text, stage]` for every entry that occurs in `tokens`.

        A search starts at every token, and all searches advance together, one token at a time. Each distinct
        transition (node, word) is looked up once.
        """
        text_indices, vocabulary_size = compute_group_indices(tokens.offsets), len(tokens.words)
        nodes, positions = [self], np.arange(len(tokens.ids))
        transitions: Ints = np.arange(vocabulary_size)  # Encoded as node * vocabulary_size + word.
        transition_indices = tokens.ids
        while len(positions):
            completed, next_indices = (
                np.zeros((len(transitions), matches.shape[1]), bool),
                np.full(len(transitions), -1),
            )
            next_nodes: list[_Trie] = []
            for index, code in enumerate(transitions.tolist()):
                node, word = nodes[code // vocabulary_size], tokens.words[code % vocabulary_size].casefold()
                for length in node.prefix_lengths:
                    if stages := node.prefix_stages.get(word[:length]):
                        completed[index, stages] = True
                if child := node.children.get(word):
                    completed[index, child.stages] = True
                    if child.children or child.prefix_stages:
                        next_indices[index] = len(next_nodes)
                        next_nodes.append(child)
            matched = np.flatnonzero((completed.sum(axis=1) > 0)[transition_indices])
            np.logical_or.at(
                matches, text_indices[positions[matched]], completed[transition_indices[matched]]
            )
            active = np.flatnonzero((next_indices >= 0)[transition_indices])
            active = active[positions[active] + 1 < tokens.offsets[text_indices[positions[active]] + 1]]
            nodes, positions = next_nodes, positions[active] + 1
            transitions, transition_indices = np.unique(
                next_indices[transition_indices[active]] * vocabulary_size + tokens.ids[positions],
                return_inverse=True,
            )
