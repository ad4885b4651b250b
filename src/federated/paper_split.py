"""The paper's public split: a class-balanced warm-up set and a validation set.

A client holds ten warm-up positives and rarely a private one, so FedAvg learns the positive class almost
entirely from the warm-up set. With only a random 10% of the positives it scores far below central training.
"""

import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.devices import DeviceAssignment

# The fractions of users assigned to warm-up and to validation. The released code takes 892 warm-up segments
# of each class from PANC's 1,753 positive and 16,093 negative ones. Fixed rates make each user's assignment
# independent of all other users.
POSITIVE_FRACTIONS = (0.5, 0.09)
NEGATIVE_FRACTIONS = (0.055, 0.09)

DESCRIPTION = (
    f"as in the paper, the conversations of a random {sum(POSITIVE_FRACTIONS):.0%} of the users "
    f"who have a positive one, and of {sum(NEGATIVE_FRACTIONS):.1%} of the others"
)


def select_public_conversations(
    corpus: Corpus, labels: Labels, devices: DeviceAssignment, seed: int
) -> Bools:
    """Return a mask of the public conversations, sampling each device at the rate of its class."""
    has_positive = np.bincount(devices.device_index, labels.mark_positive_conversations(corpus)) > 0
    fractions = np.where(has_positive, sum(POSITIVE_FRACTIONS), sum(NEGATIVE_FRACTIONS))
    return devices.select_public_conversations(fractions[devices.device_index], seed)
