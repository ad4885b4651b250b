"""The rankers that learn from verdicts, and the order that they give the service's queue."""

import math
from itertools import compress

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.text.sparse_sets import SparseSets
from groomwatch.active_learning.embedding_ranker import EmbeddingRanker
from groomwatch.active_learning.lexical_ranker import LexicalRanker, compute_keyness
from groomwatch.active_learning.reranker import Reranker

pytestmark = pytest.mark.slow


def select_conversation(corpus, conversation_id):
    return corpus.select(np.array(corpus.conversations) == conversation_id)


def build_messages(conversation_id, *texts, **fields):
    return [
        {
            "id": str(id),
            "conversation": conversation_id,
            "author": f"{conversation_id}-{id % 2}",
            "text": text,
            **fields,
        }
        for id, text in enumerate(texts)
    ]


def train_reranker(client):
    return client.request_json("POST", "/v1/learn")["learned"]


@pytest.fixture(scope="module")
def positive_ids(test_data):
    corpus, labels = test_data
    return list(compress(corpus.conversations, labels.mark_positive_conversations(corpus)))


@pytest.fixture
def client(start_service, test_data):
    client = start_service()
    client.service.import_corpus(test_data[0])
    return client


@pytest.fixture
def embedding_ranker(client):
    """The ranker of `client`'s service, on two-dimensional embeddings."""
    reranker = Reranker(
        client.service, lambda texts: np.array([[len(text), text.count("e")] for text in texts])
    )
    client.app.state.reranker = reranker
    return reranker._embedding_ranker


def test_compute_keyness_on_small_corpus_matches_hand_worked_values():
    # Term 0 is in all three confirmed conversations, term 1 in one of them, and term 2 in every conversation.
    rows = [[0, 1, 2], [0, 2], [0, 2], *[[2]] * 8]
    terms = SparseSets(np.concatenate(rows), np.cumsum([0, *map(len, rows)]), 3)
    keyness = compute_keyness(terms, np.arange(11) < 3, np.zeros(11, bool))
    assert keyness == pytest.approx([2 * math.log(10), 0, 2 * math.log(10 / 9)])


def test_lexical_ranker_on_subset_gives_same_scores(test_data):
    corpus, labels = test_data
    confirmed = labels.mark_positive_conversations(corpus) & (np.arange(150) < 75)
    ranker, subset_mask = LexicalRanker.fit(corpus, confirmed, confirmed), np.arange(150) % 7 == 0
    assert ranker.score_conversations(corpus.select(subset_mask)) == pytest.approx(
        ranker.score_conversations(corpus)[subset_mask], abs=1e-5
    )


def test_reranker_with_one_confirmed_case_ranks_similar_cases_first_without_warnings(client, positive_ids):
    confirmed_id, *unreviewed_ids = positive_ids
    client.post_verdict(list(client.get_queue())[-1], "cleared")
    client.post_verdict(confirmed_id, "confirmed")
    assert train_reranker(client)
    queue = client.get_queue(len(unreviewed_ids))
    assert len(queue.keys() & unreviewed_ids) >= len(unreviewed_ids) - 2
    assert not any(entry["flagged"] for entry in queue.values())
    assert not client.request_json("GET", "/v1/warnings")


def test_reranker_without_confirmed_case_restores_default_order(client, positive_ids):
    default_order = list(client.get_queue())
    client.post_verdict(default_order[-1], "cleared")
    assert not train_reranker(client)
    verdict_id = client.post_verdict(positive_ids[0], "confirmed")
    assert train_reranker(client)
    client.delete(f"/v1/verdicts/{verdict_id}")
    assert not train_reranker(client)
    assert list(client.get_queue()) == default_order[:-1]


def test_reranker_after_restart_keeps_order_and_ranks_new_conversations(
    client, start_service, test_data, positive_ids
):
    client.post_verdict(positive_ids[0], "confirmed")
    train_reranker(client)
    expected_order, client = list(client.get_queue(20)), start_service()
    assert list(client.get_queue(20)) == expected_order
    client.post_messages(build_messages("copy", *select_conversation(test_data[0], positive_ids[0]).text))
    assert next(iter(client.get_queue())) == "copy"


def test_reranker_with_signals_sent_to_minor_keeps_conversation_near_top(
    start_service, test_data, positive_ids, tmp_path
):
    (lexicon_directory := tmp_path / "lexicon").mkdir()
    for stage, word in (("approach", "marmalade"), ("isolation", "zeppelin")):
        (lexicon_directory / f"{stage}.txt").write_text(word)
    client = start_service(lexicon=lexicon_directory)
    client.service.import_corpus(test_data[0])
    for id, age in (("adults", 40), ("minor", 14)):
        client.post_messages(build_messages(id, "marmalade zeppelin", recipient=f"{id}-1", recipient_age=age))
    client.post_verdict(positive_ids[0], "confirmed")
    train_reranker(client)
    order = list(client.get_queue())
    assert order.index("minor") < min(10, order.index("adults"))


@pytest.mark.parametrize("texts", [[""], ["", ""], ["hi", "hi"], ["a", "b", *[""] * 12]])
def test_reranker_on_nearly_empty_store_keeps_every_conversation(start_service, texts):
    client = start_service()
    client.app.state.reranker = Reranker(client.service, lambda texts: np.ones((len(texts), 4)))
    for index, text in enumerate(texts):
        client.post_messages(build_messages(f"c{index}", text))
    client.post_verdict("c0", "confirmed")
    assert train_reranker(client) == (len(texts) > 1)
    assert len(client.get_queue()) == len(texts) - 1


def test_embedding_ranker_within_budget_finds_paraphrase(monkeypatch):
    texts = {f"c{index}": f"word{index}" for index in range(100, 200)}
    random_ids = list(texts)
    texts |= {"confirmed": "sofa", "paraphrase": "couch"}
    vectors = dict(zip(texts.values(), np.random.default_rng(0).normal(size=(102, 16)), strict=True))
    vectors["couch"], encoded_texts = vectors["sofa"], []

    def embed_texts(batch):
        encoded_texts.extend(batch)
        return np.array([vectors[text] for text in batch])

    ranker = EmbeddingRanker(embed_texts, lambda ids: Corpus.from_columns(ids, ids, map(texts.get, ids)))
    monkeypatch.setattr("groomwatch.active_learning.embedding_ranker._CHARACTER_BUDGET", 60 * 22)
    arguments = {"confirmed": True}, random_ids, ["paraphrase", *random_ids[::-1]], dict.fromkeys(texts, 1)
    scores = ranker.score_conversations(*arguments)
    assert 58 <= len(encoded_texts) <= 62
    assert set(sorted(scores, key=scores.get)[-2:]) == {"confirmed", "paraphrase"}
    assert ranker.score_conversations(*arguments).keys() == texts.keys()
    assert len(encoded_texts) == 102


def test_erasure_of_only_confirmed_author_discards_rankers(client, embedding_ranker, test_data, positive_ids):
    corpus, labels = test_data
    (author,) = labels.authors.intersection(select_conversation(corpus, positive_ids[0]).authors)
    client.post_verdict(positive_ids[0], "confirmed", author=author)
    train_reranker(client)
    assert embedding_ranker._cache
    client.request_json("DELETE", f"/v1/authors/{author}?force=true")
    assert not embedding_ranker._cache
    assert not client.request_json("GET", "/v1/desk")["learned"]


def test_retention_with_expired_messages_clears_embedding_cache(client, embedding_ranker, positive_ids):
    client.post_verdict(positive_ids[1], "confirmed")
    train_reranker(client)
    assert embedding_ranker._cache
    client.service.retain_days = 0
    assert client.service.apply_retention()
    assert not embedding_ranker._cache
