"""ChatCoder2's XML, the source of PANC's positive conversations."""

import re
from collections import Counter

from chatcore.corpus.corpus import clean_text
from chatcore.readers.file_format import FileFormat
from chatcore.readers.messages import ReadResult
from chatcore.readers.research.labelled_lines import LabelledLine, build_labelled_result
from chatcore.readers.safe_xml import XmlReader, unescape_html
from chatcore.readers.sources import Source

MAX_SEGMENT_GAP_MINUTES = 25  # A longer gap between two messages starts a new segment.
MAX_EDIT_DISTANCE = 3  # Between a predator's userID and the conversation's name.
_CLOCK = re.compile(r"(?<!\d)(\d{1,2}):(\d\d)(?::\d\d)?(?:\s*([ap])\.?\s?m)?", re.IGNORECASE)


class _ChatCoderReader(XmlReader):
    """Reads each child of the root as a record, whose fields are child elements or attributes."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.conversations: dict[str, list[LabelledLine]] = {}
        self.skipped: Counter[str] = Counter()
        self.fields: dict[str, str] = {}

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.path) == 2:
            self.fields = {key.lower(): value for key, value in attributes.items()}
        if len(self.path) <= 3:
            self.take_text()

    def end_element(self, tag: str) -> None:
        if len(self.path) == 3:
            self.fields[tag] = self.take_text()
        elif len(self.path) == 2:
            name, number, user, time = (
                clean_text(self.fields.get(key, "")) for key in ("name", "linenum", "userid", "datetime")
            )
            if not (name and number and user):
                self.skipped["record without a name, lineNum or userID"] += 1
            elif not re.fullmatch(r"-?[0-9]{1,18}", number):
                raise self.build_error("lineNum is not a whole number")
            else:
                line = LabelledLine(int(number), user, unescape_html(self.fields.get("body", "")), time)
                self.conversations.setdefault(name, []).append(line)


def read_chatcoder(source: Source) -> ReadResult:
    reader = _ChatCoderReader(source)
    for chunk in source.iter_chunks():
        reader.feed(chunk)
    reader.feed(b"", last=True)
    if not reader.conversations:
        raise source.build_error(
            "the XML holds neither PAN12's conversations nor the records of AllChatLogs.xml"
        )
    conversations = {name: _annotate_lines(name, lines) for name, lines in reader.conversations.items()}
    return build_labelled_result(
        source, "ChatCoder2 XML", "panc", conversations, set(conversations), reader.skipped
    )


def _annotate_lines(name: str, lines: list[LabelledLine]) -> list[LabelledLine]:
    predators = _find_predators(name, {line.author for line in lines})
    annotated, segment, previous_minutes = [], 0, None
    for line in sorted(lines, key=lambda line: line.number):
        if (minutes := _parse_minutes(line.time)) is not None:
            segment += (
                previous_minutes is not None
                and (minutes - previous_minutes) % (24 * 60) > MAX_SEGMENT_GAP_MINUTES
            )
            previous_minutes = minutes
        annotated.append(line._replace(segment=segment, is_target=line.author in predators))
    return annotated


def _find_predators(name: str, users: set[str]) -> set[str]:
    """Return the `users` whose id is within a few edits of `name`, but never all of several users."""
    from rapidfuzz.distance.Levenshtein import distance

    distances = {
        user: distance(user.strip("{}"), name.strip("{}"), score_cutoff=MAX_EDIT_DISTANCE) for user in users
    }
    max_distance = (
        MAX_EDIT_DISTANCE if len(users) == 1 else min(MAX_EDIT_DISTANCE, max(distances.values()) - 1)
    )
    return {user for user, edit_count in distances.items() if edit_count <= max_distance}


def _parse_minutes(time: str) -> int | None:
    if not (clock := _CLOCK.search(time)):
        return None
    hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "p") if clock[3] else int(clock[1])
    return 60 * hour + int(clock[2])


FORMAT = FileFormat(lambda file: file.start.startswith("<"), lambda file: read_chatcoder(file.source))
