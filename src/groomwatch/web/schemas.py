"""Pydantic schemas that several routes share. A schema that one module uses is defined in that module."""

from typing import Annotated, Literal

from fastapi import Body
from pydantic import AfterValidator, BaseModel, Field

from chatcore.corpus.corpus import clean_text

ConversationId = Annotated[str, AfterValidator(clean_text)]
AuthorId = Annotated[str, AfterValidator(clean_text)]
ConversationIdBody = Annotated[ConversationId, Body(embed=True)]  # Not in the URL, which proxies log.
VerdictName = Literal["confirmed", "cleared"]


class WarningSchema(BaseModel):
    conversation: str
    message: int = Field(description="Its position among the non-empty messages, from 1.")
    line: int
    time: str | None
    score: float


class LineSchema(BaseModel):
    line: int
    author: str
    score: float | None
    stages: list[str]
    signals: list[str]
    id: str | None
    time: str | None
    text: str | None = Field(None, description="Present only in a transcript.")


class ParticipantSchema(BaseModel):
    id: str
    minor: Literal["known", "says"] | None
    messages: int
    signals: list[str]
    age_conflict: bool


class EntrySchema(BaseModel):
    """A conversation in the review queue, with the fields of `scan`."""

    rank: int
    conversation: str
    author: str | None = Field(description="Null unless the evidence points to one participant.")
    flagged: bool
    reasons: list[str]
    why: str
    priority: float
    score: float | None
    warning_message: int | None
    warning_line: int | None
    messages: int
    stages: list[str]
    signals: list[str]
    participants: list[ParticipantSchema]
    first_time: str | None
    last_time: str | None
    reopened: bool
    unsupported_language: str | None
    lines: list[LineSchema]


class AccountSchema(BaseModel):
    """An account in the review queue, with the fields of `scan --by account`."""

    rank: int
    author: str | None
    flagged: bool
    why: str
    priority: float
    contacts: list[str]
    signals: dict[str, int]
    conversations: list[str]
    best: list[EntrySchema]
    minor: Literal["known", "says"] | None
    age_conflict: bool


class VerdictRequest(BaseModel):
    conversation: ConversationId
    verdict: VerdictName
    author: str | None = None
    note: str = ""
    messages: int | None = Field(None, description="How many non-empty messages it covers. Default: all.")


class VerdictSchema(BaseModel):
    id: int
    conversation: str
    confirmed: bool
    author: str | None
    note: str
    messages: int
    reviewer: str
    at: float
    undone_at: float | None
    undone_by: str | None
    verdict: VerdictName
    time: str
    handle: str | None = Field(description="Of the conversation, for URLs. Null once that has expired.")
