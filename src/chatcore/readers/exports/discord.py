"""DiscordChatExporter's JSON, and the notices in its CSV."""

import re
from collections import Counter

import msgspec

from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MessageBuffer, ReadResult

NOTICE = "system entry, such as a call or a pin"
CSV_COLUMNS = {"authorid", "author", "date", "content"}
# The CSV has no message type, so notices are matched by their text. A name has at most 32 characters.
is_csv_notice = re.compile(
    r"(?:Joined the server|Pinned a message|Left the group|Started a thread|(?:Added|Removed) a recipient"
    r"|Added .{1,32} to the group|Removed .{1,32} from the group|Changed the channel (?:name|icon)"
    r"|Started a call(?: that lasted [\d,]+ minutes?)?)\.|Changed the channel name: .{1,100}"
).fullmatch

# The exporter writes the name of a known type, and Discord's number otherwise.
_NOTICE_TYPES = {
    *map(str, range(1, 19)),
    *("RecipientAdd", "RecipientRemove", "Call", "ChannelNameChange", "ChannelIconChange"),
    *("ChannelPinnedMessage", "GuildMemberJoin", "ThreadCreated", "PollResult"),
}
_PLAIN_TYPES = {"Default", "0", "Reply", "19"}


class _IdObject(msgspec.Struct):
    id: str | int


class _ForwardedMessage(msgspec.Struct):
    content: str | None = None


class _DiscordMessage(msgspec.Struct, rename="camel"):
    author: _IdObject
    id: str | int | None = None
    content: str | None = None
    type: str | int = "Default"
    timestamp: str | None = None
    forwarded_message: _ForwardedMessage | None = None

    @property
    def text(self) -> str:
        forwarded = self.forwarded_message.content if self.forwarded_message else None
        return " ".join(filter(None, (self.content, forwarded)))

    @property
    def is_user_message(self) -> bool:
        """Whether this is not a notice. A newer type, such as a command's reply, counts if it has text."""
        return str(self.type) in _PLAIN_TYPES or (str(self.type) not in _NOTICE_TYPES and bool(self.text))


class DiscordChannel(msgspec.Struct):
    channel: _IdObject
    messages: list[_DiscordMessage]


def is_discord(file: InputFile) -> bool:
    if "id" not in file.get_json_keys("channel"):
        return False
    messages = file.sample_json_records("messages")
    return any(isinstance(message.get("author"), dict) and "content" in message for message in messages)


def read_discord(file: InputFile) -> ReadResult:
    source, export = file.source, file.decode_json(DiscordChannel)
    messages = MessageBuffer()
    user_messages = [entry for entry in export.messages if entry.is_user_message]
    messages.skipped += Counter({NOTICE: len(export.messages) - len(user_messages)})
    messages.add_conversation(
        source,
        str(export.channel.id),
        [str(message.author.id) for message in user_messages],
        [message.text for message in user_messages],
        [message.timestamp or "" for message in user_messages],
        id=["" if message.id is None else str(message.id) for message in user_messages],
    )
    return messages.finish(source, "Discord JSON")


FORMAT = FileFormat(is_discord, read_discord)
