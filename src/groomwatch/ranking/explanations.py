"""The reasons why a conversation is in the queue, as codes and as sentences."""

import re
from collections.abc import Sequence

from groomwatch.ranking.priority import get_participant_ids, has_age_conflict
from groomwatch.ranking.queue import QueueReason
from groomwatch.ranking.queue_order import Ranking

_CONFIDENCE_LABELS = ((0.9, "very likely"), (0.7, "likely"), (0, "uncertain"))  # From each score upwards.
_THIRD_PERSON_VERB = re.compile(r"(?:^|(?<=, or ))[a-z]*[a-rt-z]s\b")
_BASE_FORM_RULES = (
    ("^is$", "be"),
    ("^has$", "have"),
    (r"(?<=\w\w)ies$", "y"),
    ("(ss|sh|ch|x|o)es$", r"\1"),
    ("s$", ""),
)


def get_reasons(ranking: Ranking, conversation_index: int) -> tuple[QueueReason, ...]:
    """Return the codes of the reasons why a conversation is listed."""
    predictions = ranking.predictions
    if not ranking.queued[conversation_index]:
        return ("next_best",)
    if predictions is None:
        return ("stages",)
    reasons: list[QueueReason] = []
    if predictions.latencies[conversation_index]:
        reasons.append("warning")
    if predictions.author_flagged[conversation_index]:
        reasons.append("author")
    if predictions.shortlisted[conversation_index]:
        reasons.append("shortlist")
    if ranking.queued_by_signals[conversation_index]:
        reasons.append("stages")
    return tuple(reasons) or ("shortlist",)  # The model flags the messages since its verdict.


def explain_conversation(ranking: Ranking, conversation_index: int) -> str:
    """Return the sentences that explain why a conversation is listed."""
    sentences = [
        _explain_model_reason(ranking, conversation_index, reason)
        for reason in get_reasons(ranking, conversation_index)
    ]
    sentences.append(_describe_conduct(ranking, conversation_index))
    sentences += [
        describe_age(ranking, user_id)
        for user_id in get_participant_ids(ranking.evidence.corpus, conversation_index)
    ]
    if ranking.reopened[conversation_index]:
        sentences.append("It has a verdict, but later messages give a new reason.")
    return " ".join(filter(None, sentences))


def _explain_model_reason(ranking: Ranking, conversation_index: int, reason: QueueReason) -> str:
    if ranking.predictions is None or reason == "stages":
        return ""
    if reason == "shortlist" and not ranking.predictions.shortlisted[conversation_index]:
        return "The model would flag the messages since the verdict, taken alone."
    name = _get_disclosable_name(
        ranking, conversation_index, ranking.predictions.verdicts.attributed_authors[conversation_index]
    )
    return {
        "warning": f"The model warned at message {ranking.predictions.latencies[conversation_index]}.",
        "author": f"The model flags {name or 'a participant'} for review.",
        "shortlist": "An early step of the model picked this chat, and a later step did not flag it.",
        "next_best": "The model did not flag this chat, but it is among the nearest.",
    }[reason]


def _get_disclosable_name(ranking: Ranking, conversation_index: int, author: int) -> str | None:
    """Return the user id of `author` if it is the conversation's named author, and otherwise None."""
    if author >= 0 and author == ranking.named_author[conversation_index]:
        return ranking.evidence.corpus.authors[author]
    return None


def _describe_conduct(ranking: Ranking, conversation_index: int) -> str:
    """Give the top author's highest-scoring line for each indicator, by descending stage weight."""
    evidence, top_author = ranking.evidence, ranking.assessment.top_author[conversation_index]
    firings = [
        (evidence.indicators[column], row, evidence.scores[row, column])
        for (author, column), row in evidence.get_highest_scoring_rows(conversation_index).items()
        if author == top_author and evidence.is_conduct[column]
    ]
    sentences = []
    for indicator, row, score in sorted(firings, key=lambda each: (-ranking.weights[each[0].stage], each[1])):
        if ranking.weights[indicator.stage] > 0:
            confidence = (
                get_confidence_label(score) if indicator.name in evidence.signal_names else "word match"
            )
            sentences.append(
                f"Line {evidence.corpus.line[row]} may {to_base_form(indicator.description)} ({confidence})."
            )
    if sentences:
        name = _get_disclosable_name(ranking, conversation_index, top_author) or "one participant"
        sentences.append(
            f"{'These lines are' if len({row for _, row, _ in firings}) > 1 else 'It is'} from {name}."
        )
    return " ".join(sentences)


def get_confidence_label(score: float) -> str:
    """Return the words that say how sure a firing with this `score` is."""
    return next(label for min_score, label in _CONFIDENCE_LABELS if score >= min_score)


def to_base_form(description: str) -> str:
    """Rewrite a signal's description to follow "may": "asks for secrecy" becomes "ask for secrecy"."""

    def conjugate_verb(match: re.Match[str]) -> str:
        return next(re.sub(*rule, match[0]) for rule in _BASE_FORM_RULES if re.search(rule[0], match[0]))

    if not _THIRD_PERSON_VERB.match(description):
        return f'match "{description}"'
    return _THIRD_PERSON_VERB.sub(conjugate_verb, description)


def describe_age(ranking: Ranking, user_id: str) -> str:
    """Return a sentence if the user is a minor by record or by statement, and otherwise ""."""
    if has_age_conflict(ranking.evidence, user_id):
        return f"{user_id} says that they are under 18, but is an adult on record."
    states = {"known": "is known to be a minor", "says": "says that they are under 18"}
    state = ranking.assessment.minors.get(user_id)
    return f"{user_id} {states[state]}." if state else ""


def join_phrases(phrases: Sequence[str]) -> str:
    """Join `phrases` with semicolons, since they can contain commas."""
    *others, last = phrases
    return "; ".join([*others, f"and {last}"]) if others else last
