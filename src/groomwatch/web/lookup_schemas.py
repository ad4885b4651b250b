"""The response schemas of the look-up routes. None has a field for message text."""

from typing import Literal

from pydantic import BaseModel, Field

from groomwatch.service.lookup import CaseStatus
from groomwatch.web.schemas import EntrySchema, VerdictSchema


class ReportSchema(BaseModel):
    id: str
    conversation: str
    reporter: str | None
    reported: str | None
    received_at: float
    rank_before: int | None = Field(description="Null if it was not among the queue's first 10,000.")
    priority_before: float | None = Field(description="Null if no message had arrived.")
    was_queued: bool = Field(description="Whether the signals or the model had queued it.")
    verdict_id: int | None = Field(description="The verdict that closed the report. Null while it is open.")


class CaseRecordSchema(BaseModel):
    """What reviewers and users have recorded about a conversation."""

    handle: str = Field(description="An opaque id for URLs.")
    verdict: VerdictSchema | None
    verdicts: list[VerdictSchema] = Field(description="Newest first, with replaced and undone ones.")
    reports: list[ReportSchema] = Field(description="The newest 100.")
    report_count: int
    first_new_line: int | None = Field(description="The first line that the verdict does not cover.")


class NearMissSchema(BaseModel):
    signal: str
    author: str
    line: int
    score: float


class ConversationResponse(CaseRecordSchema):
    conversation: str
    status: CaseStatus
    rank: int | None = Field(description="Null if it is not among the queue's first 10,000.")
    waiting_seconds: float | None
    priority: float
    threshold: float | None = Field(description="The priority at which its signals would queue it.")
    signals: list[str]
    near_misses: list[NearMissSchema] = Field(description="The signals that nearly fired.")
    entry: EntrySchema


class AgeSourceSchema(BaseModel):
    source: Literal["record", "statement"]
    is_minor: bool
    time: str | None
    conversation: str | None
    line: int | None


class AccountConversationSchema(BaseModel):
    conversation: str
    handle: str
    status: CaseStatus
    priority: float | None = Field(description="Null until it is ranked.")
    messages: int = Field(description="The non-empty messages that the account wrote.")
    active_at: float
    verdict: VerdictSchema | None


class AuthorResponse(BaseModel):
    author: str
    as_of: float = Field(description="When this was read. A verdict on the account sends it back.")
    minor: Literal["known", "says"] | None
    age_conflict: bool
    age_sources: list[AgeSourceSchema]
    total: int = Field(description="The number of the account's stored conversations.")
    confirmed: int = Field(description="The confirmed cases that name the account, expired ones included.")
    conversations: list[AccountConversationSchema] = Field(description="Most recently active first.")
    verdicts: list[VerdictSchema] = Field(
        description="The history of these conversations, and the verdicts that name the account."
    )
