import numpy as np
import pytest

from groomwatch.on_device import warning_text
from groomwatch.on_device.rule import (
    MAX_THRESHOLD_FACTOR,
    THRESHOLD_INCREASE,
    WarningRule,
    compute_model_penalty,
    load_rule,
)
from groomwatch.signals.definitions import load_definitions

RULE = WarningRule(
    adult_threshold=1.5,
    minor_threshold=0.8,
    strengths={"asks_age": 0.5, "asks_location": 0.5, "asks_secrecy": 1.0, "offers_gift": 0.75},
)


def apply_scores(state, is_minor=False, rule=RULE, **scores):
    return rule.advance_state(state, np.float32([scores.get(name, 0) for name in rule.strengths]), is_minor)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"asks_secrecy": 0.49}, 0),
        ({"asks_secrecy": 0.5}, 0.25),
        ({"asks_age": 1, "asks_location": 1}, 0),
        ({"asks_age": 1, "asks_location": 0.8, "offers_gift": 0.6}, 0.5 + 0.32 + 0.27),
    ],
)
def test_compute_evidence_for_scores_equals_worked_value(scores, expected):
    apply_scores(state := RULE.create_state(), **scores)
    assert RULE.compute_evidence(state[:4]) == pytest.approx(expected)


@pytest.mark.parametrize("is_minor", [False, True])
def test_advance_state_between_thresholds_warns_only_minor(is_minor):
    assert apply_scores(RULE.create_state(), is_minor, asks_secrecy=1) == is_minor


def test_advance_state_with_repeated_signal_does_not_warn():
    state = RULE.create_state()
    assert not any(apply_scores(state, asks_secrecy=1) for _ in range(100))


def test_advance_state_after_filler_warns_once():
    state = RULE.create_state()
    messages = [{"asks_secrecy": 1}, *[{"offers_gift": 0.4}] * 300, {"offers_gift": 1}, {"asks_age": 1}]
    assert [index for index, scores in enumerate(messages) if apply_scores(state, **scores)] == [301]


def test_list_signals_after_warning_orders_by_evidence():
    apply_scores(state := RULE.create_state(), asks_age=1, asks_secrecy=0.6, offers_gift=1)
    assert RULE.list_signals(state) == ["offers_gift", "asks_age", "asks_secrecy"]


def test_dismiss_warning_without_warning_keeps_state():
    apply_scores(state := RULE.create_state(), asks_secrecy=1)
    RULE.dismiss_warning(state, False)
    assert state.tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"asks_secrecy": 1}, False),
        ({"offers_gift": 1}, False),
        ({"asks_secrecy": 1, "offers_gift": 0.57}, False),
        ({"asks_secrecy": 1, "offers_gift": 0.58}, True),
    ],
)
def test_dismiss_warning_then_requires_quarter_more_evidence(scores, expected):
    apply_scores(state := RULE.create_state(), True, asks_secrecy=1)
    RULE.dismiss_warning(state, True)
    assert apply_scores(state, True, **scores) == expected


def test_dismiss_warning_from_model_raises_penalty_to_bound():
    state, penalties = RULE.create_state(), []
    for _ in range(5):
        RULE.advance_state(state, np.zeros(4, np.float32), False, model_warns=True)
        RULE.dismiss_warning(state, False)
        penalties.append(compute_model_penalty(state))
    assert np.exp(penalties) == pytest.approx([1.25, 1.5625, 1.953125, 2, 2])


@pytest.mark.parametrize("is_minor", [False, True])
def test_builtin_rule_after_any_dismissals_still_warns(is_minor):
    rule = load_rule()
    state, scores = rule.create_state(), {"asks_secrecy": 1, "asks_alone": 1, "isolates": 1, "pressures": 1}
    for _ in range(20):
        assert apply_scores(state, is_minor, rule, **scores)
        rule.dismiss_warning(state, is_minor)
    assert state[THRESHOLD_INCREASE] == MAX_THRESHOLD_FACTOR - 1


def test_builtin_rule_for_minor_has_lower_threshold():
    assert load_rule().minor_threshold < load_rule().adult_threshold


def test_builtin_rule_covers_each_learned_signal_with_text():
    assert list(load_rule().strengths) == list(load_definitions(None)) == list(warning_text.SIGNAL_TEXTS)
