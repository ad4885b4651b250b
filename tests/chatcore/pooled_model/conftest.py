"""Conversations with sparse evidence, assembled from the demo corpus's harmless messages."""

import random
from dataclasses import dataclass, replace
from functools import cache

import pytest

import federated.training
import pan12.training
from chatcore.corpus.corpus import Corpus, Labels
from federated.config import FederatedConfig, FewShotConfig
from federated.tuned import few_shot
from pan12.config import Pan12Config


@dataclass
class ConversationFactory:
    """Builds conversations as lists of (author, text). The target of conversation `c` is `c/target`."""

    benign_texts: list
    evidence_texts: list

    def sample_benign_messages(self, rng, authors, length):
        return [(rng.choice(authors), rng.choice(self.benign_texts)) for _ in range(length)]

    def generate_conversations(self, name, positives, negatives):
        """Return conversations by id. A positive has one evidence message in twenty, and a random opener."""
        rng, conversations = random.Random(name), {}
        for number in range(positives + negatives):
            conversation_id = f"{name}-{number}"
            authors = [
                f"{conversation_id}/{role}"
                for role in (("target", "partner") if number < positives else "ab")
            ]
            conversations[conversation_id] = self.sample_benign_messages(rng, authors, 20)
            if number < positives:
                conversations[conversation_id][rng.randrange(20)] = (
                    authors[0],
                    rng.choice(self.evidence_texts),
                )
        return conversations

    def build_corpus(self, conversations):
        rows = [
            (conversation_id, *message)
            for conversation_id, messages in conversations.items()
            for message in messages
        ]
        return Corpus.from_columns(*zip(*rows, strict=True))

    def build_labelled_corpus(self, conversations):
        corpus = self.build_corpus(conversations)
        return corpus, Labels(frozenset(author for author in corpus.authors if author.endswith("/target")))

    def build_reviewed_corpus(self, conversations, is_reviewed=lambda number: True):
        """Return a corpus and labels that consist of conversation verdicts, with no authors."""
        corpus, labels = self.build_labelled_corpus(conversations)
        positive = labels.mark_positive_conversations(corpus)
        confirmed, cleared = (
            frozenset(
                conversation_id
                for index, conversation_id in enumerate(conversations)
                if is_reviewed(index) and positive[index] == verdict
            )
            for verdict in (True, False)
        )
        return corpus, replace(labels, authors=frozenset(), confirmed=confirmed, cleared=cleared)


@pytest.fixture(scope="session")
def factory(train_data):
    corpus, labels = train_data
    keys = [
        (corpus.conversations[index], line)
        for index, line in zip(corpus.conversation, corpus.line, strict=True)
    ]
    evidence_texts = [text for key, text in zip(keys, corpus.text, strict=True) if key in labels.lines]
    return ConversationFactory(
        list(corpus.select(~labels.mark_positive_conversations(corpus)).text[:3000]), evidence_texts
    )


@pytest.fixture(scope="session")
def train(factory, tiny_encoder):
    """A function that runs the named trainer. Federated trainers get a small public corpus by default."""
    default_public = factory.build_labelled_corpus(factory.generate_conversations("public", 6, 300))

    def train_detector(trainer, corpus, labels, public=default_public, **options):
        if trainer in ("pan12", "paper"):
            config = Pan12Config(preset="tuned" if trainer == "pan12" else "paper", lexicon="none", **options)
            return pan12.training.train_pan12_detector(corpus, labels, config)
        if trainer == "few-shot":
            return few_shot.train(corpus, labels, FewShotConfig(encoder=tiny_encoder, **options))
        config = FederatedConfig(**{"encoder": tiny_encoder, "dp": "none"} | options)
        return federated.training.train(corpus, labels, config, public)

    return train_detector


@pytest.fixture(scope="session")
def get_trained_detector(factory, train):
    return cache(
        lambda trainer: train(
            trainer, *factory.build_labelled_corpus(factory.generate_conversations("train", 120, 600))
        )
    )
