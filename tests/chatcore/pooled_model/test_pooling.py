import math

import numpy as np
import pytest

from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT, PEAK, PEAK_NORM, ROLE, Pooling, SmoothedMean
from chatcore.pooled_model.speaker_attribution import (
    DEFAULT_ROLE_MARGIN,
    Speakers,
    compute_role_margins,
    exclude_frequent_partners,
    select_role_margin,
)

DISABLED_MEAN = SmoothedMean(0, 1)
FULL_POOLING = Pooling(
    bias=-2,
    peak_weight=0.7,
    context=SmoothedMean(1.5, 3, half_life=9, growth=0.2, growth_after=4, recent_pseudo_count=7, centre=0.3),
    speaker=SmoothedMean(0.8, 1, half_life=5, growth=0.1, growth_after=2, recent_pseudo_count=2, centre=-0.2),
    role_power=1.5,
    line_threshold=0.4,
)


def compute_reference_mean(mean, values, groups):
    max_mean, size = -math.inf, len(values)
    weights = 0.5 ** (np.arange(size)[::-1] / mean.half_life)
    for group in set(groups):
        for first in range(size):
            indices = [i for i in range(first, size) if groups[i] == group]
            total, count = weights[indices] @ (values[indices] - mean.centre), weights[indices].sum()
            if first == 0:
                pseudo_count = mean.pseudo_count + mean.growth * max(size - mean.growth_after, 0)
                max_mean = max(max_mean, total / (count + pseudo_count))
            elif groups[first] == group and mean.recent_pseudo_count < math.inf:
                max_mean = max(max_mean, total / (count + mean.recent_pseudo_count))
    return mean.weight * max_mean


def compute_reference_logit(pooling, evidence, speakers):
    peak = np.linalg.norm(np.log1p(np.exp(evidence[:, PEAK])), PEAK_NORM)
    context = compute_reference_mean(pooling.context, evidence[:, CONTEXT], [0] * len(evidence))
    role = compute_reference_mean(pooling.speaker, evidence[:, ROLE], speakers.tolist())
    return pooling.bias + pooling.peak_weight * peak + context + role


def compute_window_logit(pooling, speakers=None, **heads):
    """Return the logit of a single window with the given evidence for each head."""
    size = len(next(iter(heads.values())))
    evidence = np.zeros((size, HEAD_COUNT))
    for name, values in heads.items():
        evidence[:, {"peak": PEAK, "context": CONTEXT, "role": ROLE}[name]] = values
    return pooling.compute_logits(evidence, speakers or [0] * size, np.array([0]), np.array([size]))[0]


@pytest.mark.parametrize("pooling", [Pooling(-4), FULL_POOLING], ids=["default", "everything"])
def test_pooling_logits_match_reference(pooling):
    rng = np.random.default_rng(0)
    evidence, speakers = rng.normal(0, 3, (90, HEAD_COUNT)), rng.choice([0, 7, 2**61], 90)
    ends = rng.integers(1, 91, 40)
    starts = np.maximum(ends - rng.integers(1, 70, 40), 0)
    expected = [
        compute_reference_logit(pooling, evidence[a:b], speakers[a:b])
        for a, b in zip(starts, ends, strict=True)
    ]
    np.testing.assert_allclose(pooling.compute_logits(evidence, speakers, starts, ends), expected, atol=1e-9)


def test_pooling_peak_matches_worked_values():
    peak = Pooling(-4, context=DISABLED_MEAN)
    assert compute_window_logit(peak, peak=[0]) == pytest.approx(-4 + math.log(2))
    assert compute_window_logit(peak, peak=[30] + [-30] * 49) == pytest.approx(26)
    assert compute_window_logit(peak, peak=[30, 30]) == pytest.approx(-4 + 30 * 2 ** (1 / PEAK_NORM))


def test_pooling_means_match_worked_values():
    def compute_context_logit(*numbers, **options):
        return compute_window_logit(Pooling(0, 0, SmoothedMean(*numbers, **options)), context=[-8, 4, 6])

    assert compute_context_logit(1, 1) == pytest.approx(2 / 4)
    assert compute_context_logit(2, 1, centre=1) == pytest.approx(2 * -1 / 4)
    assert compute_context_logit(1, 1, half_life=1) == pytest.approx((-2 + 2 + 6) / 2.75)
    assert compute_context_logit(1, 1, growth=0.5, growth_after=1) == pytest.approx(2 / 5)
    assert compute_context_logit(1, 1, recent_pseudo_count=3) == pytest.approx(10 / 5)
    assert compute_window_logit(
        Pooling(0, 0, DISABLED_MEAN, SmoothedMean(1, 1)), [5, 9, 5], role=[3, 5, 6]
    ) == pytest.approx(9 / 3)


@pytest.mark.parametrize(
    ("role", "is_scored"), [([1, -7.9], True), ([1, -8.1], False), ([-1, 8.1], True), ([0, 0], False)]
)
def test_pooling_with_required_role_scores_only_positive_weighted_role(role, is_scored):
    evidence = {"peak": [80, 20], "role": role}  # The role weights are in the ratio 4^1.5 = 8.
    expected = compute_window_logit(Pooling(-4), **evidence) if is_scored else -math.inf
    assert compute_window_logit(Pooling(-4, requires_target_role=True), **evidence) == expected


def test_pooling_logits_ignore_huge_value_before_window():
    evidence = np.random.default_rng(0).normal(size=(9, HEAD_COUNT))
    window = np.zeros(9, int), np.array([1]), np.array([9])
    before = FULL_POOLING.compute_logits(evidence, *window)
    evidence[0] = 1e30
    assert FULL_POOLING.compute_logits(evidence, *window) == before


@pytest.mark.parametrize("pooling", [Pooling(-4), FULL_POOLING], ids=["default", "everything"])
def test_pooling_arrays_round_trip(pooling):
    assert Pooling.from_arrays(pooling.to_arrays()) == pooling


def build_speakers(*conversations):
    conversation_indices = np.repeat(
        np.arange(len(conversations)), [len(authors) for authors in conversations]
    )
    return Speakers.from_messages(
        conversation_indices, np.array([ord(author) for author in "".join(conversations)], np.int64)
    )


@pytest.mark.parametrize(
    ("role_logits", "attributed"),
    [
        ([2, 0.9], "a"),
        ([0.9, 2], "b"),
        ([2, 1.1], ""),
        ([5, 5], ""),
        ([-0.1, -9], ""),  # A large margin, but a negative logit.
        ([1.1], "a"),
        ([0.9], ""),
        ([-9, 3, 2.5], ""),
        ([-9, 1, 2.5], "c"),
    ],
    ids=str,
)
def test_role_margins_attribute_only_clear_top_speaker(role_logits, attributed):
    speakers = build_speakers("yz", "abc"[: len(role_logits)], "x")
    is_attributed = (
        compute_role_margins(speakers, DEFAULT_ROLE_MARGIN * np.array([20, 20, *role_logits, -20]))
        >= DEFAULT_ROLE_MARGIN
    )
    assert "".join(map(chr, speakers.author[is_attributed])) == attributed


def test_exclude_frequent_partners_drops_single_misattribution():
    speakers = build_speakers("ap", "bp", "cp", "aq")
    attributed = np.array([1, 0, 1, 0, 0, 1, 0, 0], bool)
    assert "".join(map(chr, speakers.author[exclude_frequent_partners(speakers, attributed)])) == "ab"


@pytest.mark.parametrize(
    ("partner_indices", "expected"),
    [
        ([], DEFAULT_ROLE_MARGIN),
        ([3, 50], DEFAULT_ROLE_MARGIN),  # 2% is the allowed rate.
        (range(60, 100, 2), 200 - 61),  # 1 in 62 is within the rate, and 2 in 63 is not.
        (range(0, 100, 2), np.inf),
    ],
)
def test_select_role_margin_rises_until_partner_rate_is_met(partner_indices, expected):
    is_target = np.ones(100, bool)
    is_target[list(partner_indices)] = False
    assert select_role_margin(200.0 - np.arange(100), is_target) == expected


@pytest.mark.parametrize(("attribution_count", "expected_odds"), [(0, 20), (49, 20), (50, 4)])
def test_select_role_margin_with_few_attributions_is_stricter(attribution_count, expected_odds):
    margins = np.where(np.arange(60) < attribution_count, 2.0, 1.0)
    assert select_role_margin(margins, np.ones(60, bool)) == pytest.approx(math.log(expected_odds))
