import threading

import pytest

from groomwatch.api.training import train

pytestmark = pytest.mark.browser


@pytest.fixture
def client(start_service, train_data):
    client = start_service()
    corpus, labels = train_data
    messages = [
        {
            "id": str(id),
            "conversation": corpus.conversations[index],
            "author": corpus.authors[author],
            "text": text,
        }
        for id, (index, author, text) in enumerate(
            zip(corpus.conversation, corpus.author, corpus.text, strict=True)
        )
    ]
    client.post("/v1/messages", json=messages).raise_for_status()
    positive_authors = {
        message["conversation"]: message["author"]
        for message in messages
        if message["author"] in labels.authors
    }
    verdicts = [
        {
            "conversation": corpus.conversations[index],
            "verdict": "confirmed" if positive else "cleared",
            "author": positive_authors.get(corpus.conversations[index]),
        }
        for index, positive in enumerate(labels.mark_positive_conversations(corpus))
        if index < 30 or (positive and index < 200)
    ]
    client.post("/v1/verdicts", json=verdicts).raise_for_status()

    return client


def test_learning_page_after_promotion_flags_queue_entries(client, open_desk, monkeypatch, wait_until):
    resume = threading.Event()

    def train_when_resumed(*args, **kwargs):
        resume.wait(60)
        return train(*args, **kwargs)

    monkeypatch.setattr("groomwatch.active_learning.candidate_models.train", train_when_resumed)
    tab = open_desk(role="admin", path="learning")
    tab.wait_for_text("#learning", "No model is live")
    tab.click_button("Train a model")
    tab.wait_for_text("#training-status", "step 1 of 4")
    tab.driver.refresh()
    tab.wait_for_text("#training-status", "step 1 of 4")
    tab.assert_layout_fits("learning-progress")
    resume.set()
    wait_until(lambda: client.app.state.training_monitor.status.state != "running")
    tab.wait_for_text(".model", "Alert rate")
    tab.wait_for_text(".recall", "trained without it")
    tab.click_button("Promote")
    tab.wait_for_text("dialog[open]", "trained on the demo")
    tab.click_button("Promote for the demo only")
    tab.wait_for_text(".model", "Raises live warnings")
    tab.assert_layout_fits("learning")
    tab.open_page("queue")
    tab.wait_for_text("#entries", "Flagged for review")

    tab.open_page("learning")
    tab.wait_for_text("#learning:not([hidden]) .model", "Withdraw")
    tab.wait_for_text("#learning", "They come from")
    client.delete("/v1/models/live").raise_for_status()
    tab.click_button("Withdraw")
    tab.wait_for_text("#status", "no longer live")
    tab.wait_for_text("#learning", "No model is live")
