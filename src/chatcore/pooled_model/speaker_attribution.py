"""Attribute a conversation's evidence to one speaker.

Attributing it to the target's partner is the worst error, so ambiguous evidence is attributed to nobody.
"""

import math
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Floats, Ints, find_last_indices, sum_by_group
from chatcore.detection.thresholds import CONFIDENCE

# The role logit margin over every other speaker that attribution requires: odds of 4 to 1.
DEFAULT_ROLE_MARGIN = math.log(4)
_MAX_PARTNER_RATE = 0.02  # The allowed fraction of attributed speakers who are partners.
# With fewer held-out attributions than this, the allowed rate is less than one partner and cannot be checked.
# Margins below odds of 20 to 1, at which partners are most frequent, are then not attributed.
_MIN_CHECKED_COUNT, _UNCHECKED_ROLE_MARGIN = 50, math.log(20)
_MIN_ATTRIBUTION_COUNT = 10  # Fewer correct attributions could be due to chance.


@dataclass(frozen=True)
class Speakers:
    """The speakers of a corpus, ordered by conversation. A speaker is a (conversation, author) pair."""

    speaker_indices: Ints
    conversation: Ints
    author: Ints

    @classmethod
    def from_messages(cls, conversation: Ints, author: Ints) -> Speakers:
        """Build the speakers from each message's conversation index and author index."""
        author_count = author.max(initial=0) + 1
        pairs, of_message = np.unique(conversation * author_count + author, return_inverse=True)
        return cls(of_message, *np.divmod(pairs, author_count))

    def __len__(self) -> int:
        return len(self.author)

    def sum_by_speaker(self, values: Floats | Bools) -> Floats:
        """Sum the per-message `values` of each speaker."""
        return sum_by_group(self.speaker_indices, values, len(self))

    def normalize_weights(self, weights: Floats, pseudo_count: float) -> Floats:
        """Divide each message's weight by its speaker's total weight plus `pseudo_count`."""
        return weights / (self.sum_by_speaker(weights) + pseudo_count)[self.speaker_indices]


def compute_role_margins(speakers: Speakers, role_logits: Floats) -> Floats:
    """Return the margin of each speaker's role logit over all others in their conversation.

    It is 0 except for the top speaker, and also for the top speaker if their logit is not positive.
    """
    order = np.lexsort((role_logits, speakers.conversation))
    last = find_last_indices(speakers.conversation[order])
    top_speakers, runners_up = order[last], order[last - 1]
    is_only_speaker = np.diff(last, prepend=-1) == 1
    # A sole speaker may also be the partner.
    runner_up_logits = np.where(is_only_speaker, 0, role_logits[runners_up])
    margins = np.zeros(len(speakers))
    margins[top_speakers] = np.where(
        role_logits[top_speakers] > 0, role_logits[top_speakers] - runner_up_logits, 0
    )
    return margins


def select_role_margin(held_out_margins: Floats, is_target: Bools) -> float:
    """Return the role margin to require, given speakers of positive conversations with a known target.

    If the default margin attributes significantly more than `_MAX_PARTNER_RATE` to partners, it is raised
    until it does not. If the roles are indistinguishable, the result is infinite and nobody is attributed.
    With too few attributions to check the rate, it is at least `_UNCHECKED_ROLE_MARGIN`.
    """
    from scipy.special import bdtrc

    order = np.argsort(-held_out_margins)[: np.count_nonzero(held_out_margins >= DEFAULT_ROLE_MARGIN)]
    min_margin = DEFAULT_ROLE_MARGIN if len(order) >= _MIN_CHECKED_COUNT else _UNCHECKED_ROLE_MARGIN
    partner_counts, attribution_counts = np.cumsum(~is_target[order]), np.arange(1, len(order) + 1)
    if not len(order) or bdtrc(partner_counts[-1] - 1, len(order), _MAX_PARTNER_RATE) >= 1 - CONFIDENCE:
        return min_margin
    safe_indices = np.flatnonzero(
        (partner_counts <= _MAX_PARTNER_RATE * attribution_counts)
        & (attribution_counts >= _MIN_ATTRIBUTION_COUNT)
    )
    if not len(safe_indices):
        return math.inf
    return max(min_margin, float(held_out_margins[order[safe_indices[-1]]]))


def exclude_frequent_partners(speakers: Speakers, is_attributed: Bools) -> Bools:
    """Drop authors who are more often a partner than attributed, so that one error cannot flag them."""
    is_partner = np.isin(speakers.conversation, speakers.conversation[is_attributed]) & ~is_attributed
    balance = np.bincount(speakers.author, is_attributed.astype(float) - is_partner)
    return is_attributed & (balance[speakers.author] >= 0)
