import numpy as np
import pytest

from chatcore.arrays import compute_offsets
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import compute_window_scores
from chatcore.errors import InputError
from chatcore.text.lexicon import Lexicon
from pan12.config import Pan12Config
from pan12.paper import stages, windows
from pan12.paper.training import sample_authors
from pan12.training import train_pan12_detector


@pytest.fixture(scope="module")
def detector(train_data):
    return train_pan12_detector(*train_data, Pan12Config())


def test_top_means_match_sorting():
    rng = np.random.default_rng(0)
    groups = [rng.random(size) for size in (0, 1, 9, 10, 11, 60, 0)]
    actual = stages.compute_top_means(
        np.concatenate(groups), compute_offsets([len(group) for group in groups])
    )
    np.testing.assert_allclose(actual, [np.sort(group)[-10:].mean() if len(group) else 0 for group in groups])


@pytest.mark.parametrize(
    ("conversations", "user_scores", "expected"),
    [
        (["ab"], {"a": 0.6}, "a"),
        (["ab"], {"a": 0.9, "b": 0.6}, "a"),
        (["ab"], {"a": 0.8, "b": 0.9}, "b"),
        (["ab"], {"a": 0.7, "b": 0.6}, ""),
        (["aab", "cd"], {"a": 0.6, "c": 0.6}, "ac"),
        (["abc"], {"a": 0.8, "b": 0.95, "c": 0.9}, "b"),
        (["ab", "bc"], {"a": 0.9, "b": 0.8}, "a"),
    ],
)
def test_conversation_constraint_keeps_top_confident_author(conversations, user_scores, expected):
    rows = [
        (str(number), author, "hi")
        for number, conversation in enumerate(conversations)
        for author in conversation
    ]
    corpus = Corpus.from_columns(*zip(*rows, strict=True))
    scores = np.array([user_scores.get(author, 0) for author in corpus.authors])
    assert (
        "".join(np.array(corpus.authors)[stages.apply_conversation_constraint(corpus, scores > 0, scores)])
        == expected
    )


def test_sample_authors_matches_target_post_count():
    post_counts = np.array([20] * 10 + [9] + [15] * 50 + [9] * 50)
    is_sampled = sample_authors(post_counts, np.arange(111) < 11, np.random.default_rng(0))
    assert is_sampled[:11].tolist() == [True] * 10 + [False]
    assert (is_sampled[11:61].sum(), is_sampled[61:].sum()) == (14, 0)  # 210 posts are the first to reach 200


def test_sample_authors_no_eligible_authors_waives_minimum():
    is_sampled = sample_authors(np.full(100, 5), np.arange(100) < 12, np.random.default_rng(0))
    assert (is_sampled[:12].sum(), is_sampled[12:].sum()) == (12, 12)


@pytest.fixture(scope="module")
def predictions(detector, test_data):
    return detector.score_authors(test_data[0])


def test_score_authors_reports_each_stage(predictions):
    assert list(predictions.steps) == ["posts", "users", "combined", "constraint"]


def test_score_authors_flags_scores_from_threshold(predictions):
    assert predictions.flagged.tolist() == (predictions.scores >= 0.5).tolist()


def test_score_authors_flags_most_targets(predictions, test_data):
    corpus, labels = test_data
    is_target = labels.mark_target_authors(corpus)
    assert np.sum(predictions.flagged & is_target) > 0.6 * max(is_target.sum(), predictions.flagged.sum())


def test_score_authors_requires_lexicon_hits(predictions, test_data):
    corpus = test_data[0]
    hits = Lexicon.load(None).match_stages(corpus.text).any(axis=1)
    assert predictions.flagged_lines.tolist() == (hits & predictions.flagged[corpus.author]).tolist()
    assert predictions.scores[np.bincount(corpus.author, hits) == 0].max() <= 0.27


def test_score_authors_no_lexicon_selects_lines_by_post_score(train_data, test_data):
    corpus = test_data[0]
    predictions = train_pan12_detector(*train_data, Pan12Config(lexicon="none")).score_authors(corpus)
    assert 0 < predictions.flagged_lines.sum() < predictions.flagged[corpus.author].sum()
    assert predictions.line_scores[predictions.flagged_lines].min() >= 0.5


def test_train_lexicon_missing_targets_raises(train_data, tmp_path):
    Lexicon({"stage": ["xylophone"]}).save(tmp_path / "words")
    with pytest.raises(InputError, match=r"would lose \d+ of the \d+ known targets.*--lexicon"):
        train_pan12_detector(*train_data, Pan12Config(lexicon=str(tmp_path / "words")))


def test_window_score_equals_top_speaker_score(detector, test_data, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOWS_PER_BATCH", 7)
    demo, labels = test_data
    texts = [
        f"{text} novel{i}"
        for i, text in enumerate(demo.select(labels.mark_positive_conversations(demo)).text[:70])
    ]
    speakers = np.random.default_rng(0).choice(list("aaabbc"), 70).tolist()
    scores = compute_window_scores(detector, Corpus.from_columns(["chat"] * 70, speakers, texts))
    for end in (1, 2, 13, 50, 51, 70):
        window = slice(max(0, end - 50), end)
        separated = Corpus.from_columns(speakers[window], speakers[window], texts[window])
        assert scores[end - 1] == pytest.approx(detector.score_authors(separated).scores.max(), abs=1e-6)


def test_model_does_not_store_word_order(detector):
    vectors = detector.posts.vectors
    assert list(detector.vocabulary.words) == sorted(detector.vocabulary.words)
    assert all((np.diff(row) > 0).all() for row in np.split(vectors.items, vectors.offsets[1:-1]))
