"""Match a table's column names to message fields."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from chatcore.errors import InputError


def _expand_id_names(native: str, synonyms: str) -> list[str]:
    """Return column names by preference: the `native` noun, then ids before names among `synonyms`."""
    names = [noun + suffix for suffix in ("id", "", "name") for noun in [native, *synonyms.split()]]
    return list(dict.fromkeys([f"{native}id", native, *names]))


def _combine_words(prefixes: str, suffixes: str) -> list[str]:
    return [prefix + suffix for prefix in prefixes.split() for suffix in suffixes.split()]


_AUTHOR_WORDS, _RECIPIENT_WORDS = "author sender from fromuser user", "recipient receiver to touser"
_MINOR_WORDS = "isminor minor isunderage underage"

# Each field's column names in order of preference, normalized by `normalize_column_name`.
DEFAULT_COLUMN_NAMES = {
    "conversation": [
        *_expand_id_names("conversation", "conv chat thread dialog dialogue room channel session"),
        "cid",
    ],
    "author": _expand_id_names("author", "sender from fromuser user speaker"),
    "text": ["text", "messagetext", "body", "messagebody", "content", "messagecontent", "message", "msg"],
    "time": ["time", "timestamp", "datetime", "sentat", "datesent", "createdat", "datecreated", "date", "ts"],
    "line": ["line", "linenumber", "linenum", "lineno"],
    "label": ["label"],
    "id": ["messageid", "msgid", "id"],
    "recipient": _expand_id_names("recipient", "receiver to touser"),
    "age": [*_combine_words(_AUTHOR_WORDS, "age"), "age"],
    "minor": [*_combine_words(_AUTHOR_WORDS, _MINOR_WORDS), *_MINOR_WORDS.split()],
    "recipient_age": _combine_words(_RECIPIENT_WORDS, "age"),
    "recipient_minor": _combine_words(_RECIPIENT_WORDS, _MINOR_WORDS),
}


def normalize_column_name(name: str) -> str:
    """Return `name` without letter case, white space and the separators `_`, `.` and `-`."""
    return re.sub(r"[\s_.-]", "", name).casefold()


_SHARED_FIELDS = [field for field in DEFAULT_COLUMN_NAMES if field not in ("text", "time", "line", "id")]
_FIELD_BY_KEY = {normalize_column_name(field): field for field in DEFAULT_COLUMN_NAMES}


class ColumnMatcher:
    """Matches the default names, and those given as `--column FIELD=NAME`. `FIELD=` disables a field.

    Args:
        options: The values of `--column`.
        shared_values: Columns that are stored outside the rows, because all rows have the same value.
    """

    no_table_message = "it is not a chat log in any format that Groomwatch reads"

    def __init__(
        self, options: Sequence[str] | Mapping[str, str] = (), shared_values: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(options, Mapping):
            options = [f"{field}={name or ''}" for field, name in options.items()]
        self.overrides: dict[str, str] = {}
        for option in [options] if isinstance(options, str) else options:
            field_name, separator, name = option.partition("=")
            field = _FIELD_BY_KEY.get(normalize_column_name(field_name))
            if (
                field is None
                or not separator
                or (field in ("author", "text") and not normalize_column_name(name))
            ):
                raise InputError(
                    f"--column {option} is not FIELD=NAME with a field of {', '.join(DEFAULT_COLUMN_NAMES)}."
                )
            self.overrides[field] = name
        overridden_keys = set(map(normalize_column_name, self.overrides.values()))
        self._accepted_keys = {
            field: [key for key in keys if key not in overridden_keys]
            for field, keys in DEFAULT_COLUMN_NAMES.items()
        }
        self._accepted_keys |= {
            field: [normalize_column_name(name)] if name else [] for field, name in self.overrides.items()
        }
        self.constants: dict[str, str] = {}  # The shared values, by field.
        for field in _SHARED_FIELDS:
            if shared_values and (names := self.list_candidates(field, shared_values)):
                self.constants[field] = shared_values[names[0]]
                # A row's own column takes precedence unless its name ranks lower.
                del self._accepted_keys[field][
                    self._accepted_keys[field].index(normalize_column_name(names[0])) + 1 :
                ]

    def match(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return each matched field's column name, or several if they have the same normalized form."""
        spellings: dict[str, list[str]] = {}
        for name in names:
            spellings.setdefault(normalize_column_name(name), []).append(name)
        best_keys = {
            field: next(filter(spellings.get, keys), None) for field, keys in self._accepted_keys.items()
        }
        return {field: spellings[key] for field, key in best_keys.items() if key is not None}

    def list_candidates(self, field: str, names: Iterable[str]) -> list[str]:
        """Return the `names` that match `field`, in order of preference."""
        keys = {name: normalize_column_name(name) for name in names}
        return [
            name
            for accepted_key in self._accepted_keys[field]
            for name, key in keys.items()
            if key == accepted_key
        ]

    def describe_duplicate(self, matches: Mapping[str, list[str]]) -> str | None:
        """Return an error message if a field has two columns. Two `id`s, as from a join, are ignored."""
        for field in ("conversation", "author", "text", "time", "line", "label", "recipient"):
            if len(matches.get(field, ())) > 1 and (field != "recipient" or "conversation" not in matches):
                return f"more than one column is named as the {field}; rename one"
        return None

    def describe_missing(self, fields: Collection[str]) -> str | None:
        """Return an error message if a required field is missing. A recipient implies a conversation."""
        fields = {*fields, *self.constants}
        required = ("author", "text") if "recipient" in fields else ("conversation", "author", "text")
        for field in (*required, *filter(self.overrides.get, self.overrides)):
            if self.overrides.get(field) and field not in fields:
                return f"there is no column {self.overrides[field]}, which --column names as the {field}"
            if field not in fields:
                hint = ", or the recipient's with --column recipient=NAME" if field == "conversation" else ""
                return f"there is no column for the {field}; name it with --column {field}=NAME{hint}"
        return None
