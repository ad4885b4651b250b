"""A JSON list of messages: the whole document, or wrapped in an object as an API returns it."""

from chatcore.readers.columns import ColumnMatcher, normalize_column_name
from chatcore.readers.file_format import SAMPLE_SIZE, FileFormat, InputFile, RowIterator, find_tables
from chatcore.readers.json_decoding import Record
from chatcore.readers.message_records import read_records
from chatcore.readers.messages import NoMessagesError, ReadResult
from chatcore.readers.nested_values import flatten_record


def read_json_document(file: InputFile) -> ReadResult:
    matcher = file.options.matcher
    if file.start.startswith("["):
        return read_records(file.source, file.decode_json(list[Record]), matcher)
    document = file.decode_json(Record)
    records = _select_table(file, document, matcher, {"author", "text"})
    if matcher.describe_missing(_match_fields(records, matcher)):
        # The wrapper may name the conversation, as in {"room_id": 7, "messages": [...]}.
        values = {
            key: str(value) for key, value in flatten_record(document).items() if type(value) in (str, int)
        }
        shared_values = {key: values[key] for key in matcher.list_candidates("conversation", values)}
        matcher = ColumnMatcher(file.options.columns, {**file.options.partition, **shared_values})
    return read_records(file.source, records, matcher)


def iter_json_document(file: InputFile, matcher: ColumnMatcher) -> RowIterator:
    if file.start.startswith("["):
        records = file.decode_json(list[Record])
    else:
        document = file.decode_json(Record)
        records = [document] if matcher.match(document) else _select_table(file, document, matcher, set())
    return ((f"item {number}", record) for number, record in enumerate(records, 1))


def _match_fields(records: list[Record], matcher: ColumnMatcher) -> set[str]:
    return set(matcher.match(set[str]().union(*map(flatten_record, records[:SAMPLE_SIZE]))))


def _select_table(
    file: InputFile, document: Record, matcher: ColumnMatcher, fields: set[str]
) -> list[Record]:
    """Return the list in `document` that is named `messages` or, failing that, has columns for `fields`."""
    tables = find_tables(document)
    paths = [path for path in tables if normalize_column_name(path.rpartition(".")[2]) == "messages"]
    if not paths:
        matches = {path: _match_fields(records, matcher) for path, records in tables.items()}
        paths = [
            path for path, matched_fields in matches.items() if matched_fields and fields <= matched_fields
        ]
    if len(paths) > 1:
        raise file.source.build_error(
            f"the lists {paths[0]} and {paths[1]} both match; save one of them in a separate file"
        )
    if not paths:
        cause = (
            "the JSON is not a Telegram or Discord export or the like, and no list has an author and a text"
        )
        raise NoMessagesError(
            file.source.build_error(f"{cause}; name them with --column author=NAME --column text=NAME")
        )
    return tables[paths[0]]


FORMAT = FileFormat(lambda file: file.is_json_document, read_json_document, iter_json_document)
