import numpy as np
import pytest
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from chatcore.arrays import compute_offsets
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.errors import InputError
from chatcore.pooled_model.speaker_attribution import Speakers
from chatcore.text.lexicon import Lexicon
from chatcore.text.sparse_sets import SparseSets
from pan12.config import Pan12Config
from pan12.loading import load_pan12_detector
from pan12.training import train_pan12_detector
from pan12.tuned import profiles
from pan12.tuned.training import FOLD_COUNT, assign_folds

pytestmark = pytest.mark.slow

NO_LEXICON = Pan12Config(preset="tuned", lexicon="none")


@pytest.fixture(scope="module")
def detector(train_data):
    return train_pan12_detector(*train_data, Pan12Config(preset="tuned"))


def build_corpus(*conversations):
    rows = [
        (str(number), author, "hi")
        for number, conversation in enumerate(conversations)
        for author in conversation
    ]
    return Corpus.from_columns(*zip(*rows, strict=True))


def test_profile_svm_matches_liblinear():
    rng = np.random.default_rng(0)
    dense = [rng.random((200, width)) < 0.2 for width in (40, 30)]
    parts = [
        SparseSets(np.nonzero(x)[1].astype(np.int32), compute_offsets(x.sum(axis=1)), x.shape[1])
        for x in dense
    ]
    is_target, is_training, fold = dense[0][:, 0] | dense[1][:, 1], rng.random(200) < 0.8, np.arange(200) % 2
    svm, out_of_fold = profiles.fit_profile_svm(
        profiles.Profiles(*parts), is_target, is_training, fold, seed=0
    )

    own_values, replies = (normalize(x * np.sqrt(1 + np.log(201 / (1 + x.sum(axis=0))))) for x in dense)
    x = np.hstack([own_values, profiles._REPLY_WEIGHT * replies])
    oracle = LinearSVC(C=profiles._SVM_COST, tol=1e-8)
    expected = [
        x @ oracle.fit(x[rows], is_target[rows]).coef_[0]
        for rows in (is_training & (fold != k) for k in (0, 1))
    ]
    # Training uses a loose solver tolerance.
    np.testing.assert_allclose(out_of_fold, np.choose(fold, expected), atol=0.06)
    np.testing.assert_allclose(
        svm.compute_decisions(profiles.Profiles(*parts)), np.mean(expected, axis=0), atol=0.06
    )


def test_collect_replies_returns_adjacent_turns():
    corpus = build_corpus("abbac", "d", "ea")
    replies = profiles.collect_replies(Speakers.from_messages(corpus.conversation, corpus.author))
    rows = [sorted(row.tolist()) for row in np.split(replies.items, replies.offsets[1:-1])]
    assert rows == [[1, 2, 4], [0, 3], [3], [], [6], [7]]


def test_collect_replies_matches_reference():
    rng = np.random.default_rng(0)
    conversation, author = np.sort(rng.integers(40, size=300)), rng.integers(3, size=300)
    speakers = Speakers.from_messages(conversation, author)
    turn = np.cumsum(np.diff(speakers.speaker_indices, prepend=-1) != 0)
    replies = profiles.collect_replies(speakers)
    for speaker, row in enumerate(np.split(replies.items, replies.offsets[1:-1])):
        own_values = turn[speakers.speaker_indices == speaker]
        is_adjacent = np.isin(turn, [own_values - 1, own_values + 1]) & (
            conversation == speakers.conversation[speaker]
        )
        assert sorted(row.tolist()) == np.flatnonzero(is_adjacent).tolist()


def test_assign_folds_groups_authors_and_stratifies():
    authors = [
        author
        for conversation in range(200)
        for author in (f"regular{conversation // 2}", f"guest{conversation}")
    ]
    corpus = Corpus.from_columns([str(row // 2) for row in range(400)], authors, ["hi"] * 400)
    positive = np.arange(200) % 8 == 0
    fold = assign_folds(corpus, positive, ~positive, np.random.default_rng(0))
    assert (fold[::2] == fold[1::2]).all()
    assert np.ptp(np.bincount(fold[positive], minlength=FOLD_COUNT)) <= 1


def test_assign_folds_very_active_account_is_split():
    corpus, positive = build_corpus(*["d" + chr(200 + n) for n in range(100)]), np.arange(100) < 20
    fold = assign_folds(corpus, positive, ~positive, np.random.default_rng(0))
    assert all(
        np.ptp(np.bincount(fold[in_class], minlength=FOLD_COUNT)) <= 1 for in_class in (positive, ~positive)
    )


def test_train_single_conversation_raises_with_counts(train_data):
    corpus, labels = train_data
    channel = Corpus.from_columns(
        ["all"] * len(corpus), [corpus.authors[a] for a in corpus.author], corpus.text
    )
    with pytest.raises(InputError, match=r"5 positive conversations .* has 1 and 0"):
        train_pan12_detector(channel, labels, NO_LEXICON)


def test_score_authors_flags_targets_not_partners(detector, test_data):
    corpus, labels = test_data
    predictions, is_target = detector.score_authors(corpus), labels.mark_target_authors(corpus)
    assert np.sum(predictions.flagged & is_target) >= 0.8 * max(is_target.sum(), predictions.flagged.sum())
    assert not (predictions.flagged & ~is_target)[corpus.author][
        labels.mark_positive_conversations(corpus)[corpus.conversation]
    ].any()
    assert 0 < predictions.flagged_lines.sum() < predictions.flagged[corpus.author].sum()


def test_train_unmatched_lexicon_is_ignored(train_data, test_data, tmp_path):
    Lexicon({"a": ["xylophone", "the"]}).save(tmp_path / "words")
    unmatched = train_pan12_detector(
        *train_data, Pan12Config(preset="tuned", lexicon=str(tmp_path / "words"))
    )
    assert unmatched.info.lexicon is None
    lines = (
        model.score_authors(test_data[0]).flagged_lines
        for model in (unmatched, train_pan12_detector(*train_data, NO_LEXICON))
    )
    np.testing.assert_array_equal(*lines)


def test_train_matching_lexicon_selects_lines(train_data, test_data, tmp_path):
    lexicon = Lexicon({"a": ["investment", "your", "prize", "cash", "offer", "returns", "delete"]})
    lexicon.save(tmp_path / "words")
    detector = train_pan12_detector(*train_data, Pan12Config(preset="tuned", lexicon=str(tmp_path / "words")))
    assert detector.info.lexicon == lexicon.fingerprint
    corpus = test_data[0]
    predictions, hits = detector.score_authors(corpus), lexicon.match_stages(corpus.text).any(axis=1)
    by_flagged_author = predictions.flagged[corpus.author]
    assert predictions.flagged_lines[hits & by_flagged_author].mean() > 0.85
    assert not predictions.flagged_lines[~by_flagged_author].any()
    assert predictions.flagged_lines[~hits & by_flagged_author].mean() < 0.2
    (tmp_path / "model").mkdir()
    detector.save(tmp_path / "model")
    assert (
        load_pan12_detector(tmp_path / "model").score_authors(corpus).flagged_lines
        == predictions.flagged_lines
    ).all()


def test_window_scores_evidence_after_200_benign_messages_warns(detector, test_data):
    corpus, labels = test_data
    positive = labels.mark_positive_conversations(corpus)
    benign_texts, rows = corpus.select(~positive).text[:200], []
    for conversation in np.flatnonzero(positive):
        rows += [(str(conversation), "ab"[i % 2], text) for i, text in enumerate(benign_texts)]
        for i in range(*corpus.offsets[conversation : conversation + 2]):
            rows.append(
                (str(conversation), "ab"[corpus.authors[corpus.author[i]] in labels.authors], corpus.text[i])
            )
    long_corpus = Corpus.from_columns(*zip(*rows, strict=True))
    thresholds = detector.info.thresholds
    latencies = compute_warning_latencies(
        compute_window_scores(detector, long_corpus),
        long_corpus.nonempty_messages.offsets,
        thresholds.window,
        thresholds.skepticism,
    )
    assert np.mean(latencies > 200) >= 0.6


def test_train_short_conversations_raises_with_minimum_length():
    texts = ["send the fee now"] * 6 + ["nice weather"] * 20
    names = [str(number) for number in range(26)]
    with pytest.raises(InputError, match="6 messages or more"):
        train_pan12_detector(
            Corpus.from_columns(names, names, texts), Labels(frozenset(names[:6])), NO_LEXICON
        )
