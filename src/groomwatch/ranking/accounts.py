"""The queue by account: one entry for each user to whom conversations are attributed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from chatcore.arrays import Floats
from groomwatch.ranking.calibration import INTRODUCTORY_SIGNALS
from groomwatch.ranking.entry_builder import QueueEntryBuilder
from groomwatch.ranking.explanations import describe_age, join_phrases, to_base_form
from groomwatch.ranking.priority import get_participant_ids, has_age_conflict
from groomwatch.ranking.queue import AccountEntry, format_count
from groomwatch.ranking.queue_order import Ranking

MAX_ACCOUNT_CONVERSATIONS = 3  # Conversations that an account's entry describes in full.

# An account is queued if its signals, counted once per conversation, reach this total, even if none of its
# conversations is queued. Introductory signals count only beside another repeated signal.
MIN_REPEAT_COUNT = 20
# A signal counts towards that total only if it fires in this fraction of the account's conversations.
_MIN_CONVERSATION_FRACTION = 0.2


@dataclass(frozen=True)
class AccountGroup:
    """The conversations of one author, in queue order. With author -1, one unattributed conversation."""

    author: int
    conversation_indices: list[int]
    signal_counts: dict[str, int]
    priority: float
    queued: bool
    flagged: bool


def group_by_account(ranking: Ranking) -> list[AccountGroup]:
    """Group the conversations by account. Return the queued groups in order, and then the unqueued ones."""
    evidence, corpus = ranking.evidence, ranking.evidence.corpus
    order = ranking.sort_key.argsort()
    conversations_by_author = defaultdict(list)
    for conversation_index in order[ranking.account[order] >= 0].tolist():
        conversations_by_author[int(ranking.account[conversation_index])].append(conversation_index)
    # An age statement counts neither as a repeated signal nor as one of the account's conversations.
    speaker_keys = np.unique(
        (corpus.conversation * len(corpus.authors) + corpus.author)[~evidence.states_minor]
    )
    conversation_counts = np.bincount(speaker_keys % len(corpus.authors), minlength=len(corpus.authors))
    conduct_names = {
        indicator.name
        for indicator in compress(evidence.indicators, evidence.is_conduct)
        if ranking.weights[indicator.stage] > 0
    }

    groups, is_grouped = [], np.zeros(len(order), bool)
    for author, conversation_indices in conversations_by_author.items():
        signal_counts = _count_conversations_by_signal(ranking, author, conversation_indices)
        min_count = _MIN_CONVERSATION_FRACTION * conversation_counts[author]
        repeated = {
            name for name, count in signal_counts.items() if name in conduct_names and count >= min_count
        }
        repeat_count = sum(map(signal_counts.__getitem__, repeated)) if repeated - INTRODUCTORY_SIGNALS else 0
        if (
            repeat_count >= MIN_REPEAT_COUNT
            or (ranking.attributed_author[conversation_indices] == author).any()
        ):
            groups.append(_build_group(ranking, author, conversation_indices, signal_counts))
            is_grouped[conversation_indices] = True
    groups += [
        _build_group(ranking, -1, [conversation_index], {})
        for conversation_index in ranking.order[~is_grouped[ranking.order]].tolist()
    ]

    queue_positions = np.argsort(order).tolist()
    return sorted(
        groups,
        key=lambda group: (
            not group.flagged,
            not group.queued,
            -group.priority * group.queued,
            queue_positions[group.conversation_indices[0]],
        ),
    )


def combine_priorities(priorities: Floats | Sequence[float]) -> float:
    """Sum the nth highest priority divided by √n, so 40 equal conversations weigh about 11 times one."""
    return float(np.sort(priorities)[::-1] @ np.arange(1, len(priorities) + 1) ** -0.5)


def _count_conversations_by_signal(
    ranking: Ranking, author: int, conversation_indices: list[int]
) -> dict[str, int]:
    evidence, counts = ranking.evidence, Counter[str]()
    for rows in map(evidence.get_nonempty_rows, conversation_indices):
        counts.update(evidence.get_fired_signal_names(rows[evidence.corpus.author[rows] == author]))
    return dict(counts.most_common())


def _build_group(
    ranking: Ranking, author: int, conversation_indices: list[int], signal_counts: dict[str, int]
) -> AccountGroup:
    priority = combine_priorities(ranking.assessment.priority[conversation_indices])
    is_queued = author >= 0 or bool(ranking.queued[conversation_indices[0]])
    is_flagged = bool(ranking.flagged[conversation_indices].any())
    return AccountGroup(author, conversation_indices, signal_counts, priority, is_queued, is_flagged)


def build_account_entries(
    ranking: Ranking, groups: list[AccountGroup], entry_builder: QueueEntryBuilder
) -> list[AccountEntry]:
    """Build an entry for each of `groups`, ranked from 1."""
    corpus = ranking.evidence.corpus
    contacts = _find_contacts(
        ranking, {corpus.authors[group.author] for group in groups if group.author >= 0}
    )
    accounts = []
    for rank, group in enumerate(groups, 1):
        name = corpus.authors[group.author] if group.author >= 0 else None
        top_entries = tuple(
            entry_builder.build_entry(conversation_index, rank)
            for conversation_index in group.conversation_indices[:MAX_ACCOUNT_CONVERSATIONS]
        )
        accounts.append(
            AccountEntry(
                rank=rank,
                author=name,
                flagged=group.flagged,
                why=_explain_account(ranking, group)
                if len(group.conversation_indices) > 1
                else top_entries[0].why,
                priority=float(f"{group.priority:.4g}"),
                contacts=tuple(contacts[name]) if name is not None else (),
                signals=group.signal_counts,
                conversations=tuple(
                    corpus.conversations[conversation_index]
                    for conversation_index in group.conversation_indices
                ),
                best=top_entries,
                minor=None if name is None else ranking.assessment.minors.get(name),
                age_conflict=name is not None and has_age_conflict(ranking.evidence, name),
            )
        )
    return accounts


def _find_contacts(ranking: Ranking, user_ids: set[str]) -> dict[str, dict[str, None]]:
    """Return the users who share a conversation with each of `user_ids`, in order of appearance."""
    corpus = ranking.evidence.corpus
    is_requested = np.array([author in user_ids for author in corpus.authors], bool)
    contacts: dict[str, dict[str, None]] = {user_id: {} for user_id in user_ids}
    for conversation_index in np.unique(corpus.conversation[is_requested[corpus.author]]).tolist():
        participant_ids = get_participant_ids(corpus, conversation_index)
        for user_id in user_ids.intersection(participant_ids):
            contacts[user_id].update({other: None for other in participant_ids if other != user_id})
    return contacts


def _explain_account(ranking: Ranking, group: AccountGroup) -> str:
    corpus, minors = ranking.evidence.corpus, ranking.assessment.minors
    name = corpus.authors[group.author]
    descriptions = {indicator.name: indicator.description for indicator in ranking.evidence.indicators}
    sentences = [f"{len(group.conversation_indices):,} conversations point to {name}."]
    if flagged_count := int(ranking.flagged[group.conversation_indices].sum()):
        sentences.append(f"The model flags {flagged_count:,} of them for review.")
    if group.signal_counts:
        phrases = [
            f"{to_base_form(descriptions[signal])} (in {count:,})"
            for signal, count in group.signal_counts.items()
        ]
        sentences.append(f"Its messages may {join_phrases(phrases)}.")
    contacts = {
        user_id
        for conversation_index in group.conversation_indices
        for user_id in get_participant_ids(corpus, conversation_index)
    } - {name}
    if minor_count := sum(user_id in minors for user_id in contacts):
        sentences.append(f"They include {format_count(minor_count, 'contact')} known or said to be under 18.")
    return " ".join(filter(None, [*sentences, describe_age(ranking, name)]))
