import numpy as np
import pytest
from scipy.special import expit

from chatcore.detection.model_files import Thresholds
from federated.tuned.public_pretraining import _lower_author_threshold

LEVELS = np.linspace(-20, 0, 101)  # The top 3% begin at -0.6.


@pytest.mark.parametrize(
    ("prevalence", "expected_logit"), [(0.01, 0), (0.04, -0.6), (0.4, -1.5)], ids=["rare", "common", "floor"]
)
def test_author_threshold_by_prevalence_matches_worked_value(prevalence, expected_logit):
    thresholds = _lower_author_threshold(Thresholds(author=0.5), LEVELS, prevalence)
    assert thresholds.author == pytest.approx(expit(expected_logit))
