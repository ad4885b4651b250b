import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace as with_fields
from threadpoolctl import threadpool_limits

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.shards import write_shard
from federated.config import FederatedConfig
from federated.deployment import response_padding
from federated.deployment.ledger import Policy
from federated.privacy.randomness import SecureRandom
from federated.public_data import PublicData
from federated.simulation.simulator import simulate_rounds
from federated.tuned.clients import GradientPopulation, build_private_examples
from federated.tuned.feature_transform import EncodedMessages
from federated.tuned.job import TrainingJob, TunedServer
from federated.tuned.public_pretraining import PublicPretraining
from federated.tuned.warm_start import WarmStart


class Scenario:
    """Public data, four nodes' corpora, and the simulator's result on them."""

    NODES, SIZE, MARKER = 4, 40, "zebramarker"

    def __init__(self, directory, public, private, encoder):
        corpus, labels = private
        authors = [f"{self.MARKER}-{author}" for author in corpus.authors]
        self.corpus = Corpus.from_columns(
            [f"{self.MARKER}-{corpus.conversations[c]}" for c in corpus.conversation],
            [authors[a] for a in corpus.author],
            [f"{text} {self.MARKER}" for text in corpus.text],
        )
        self.labels = Labels(frozenset(f"{self.MARKER}-{author}" for author in labels.authors))
        self.owner = np.arange(len(corpus.conversations)) % self.NODES
        self.encoder, self._shards = encoder, directory
        for node in range(self.NODES):
            write_shard(directory / f"node-{node:03}", self.corpus.select(self.owner == node), self.labels)
        write_shard(directory / "public", *public)
        config = FederatedConfig(encoder=encoder, cache=False)
        self._groundwork = PublicPretraining.fit(
            PublicData.from_corpus(*public, 0), config, WarmStart.from_config(config, "")
        )
        self._messages = EncodedMessages.from_corpus(self.corpus, self._groundwork.encoder)
        self._jobs = {}

    def create_nodes(self, root, **policy):
        """Return fresh copies of the node directories, writing `policy` to each if given."""
        shutil.copytree(self._shards, root, dirs_exist_ok=True)
        node_directories = sorted(root.glob("node-*"))
        for node_directory in node_directories if policy else []:
            Policy(encoder=self.encoder, **policy).write(node_directory)
        return node_directories

    def _prepare_job(self, **settings):
        if (key := str(settings)) not in self._jobs:
            config = replace(self._groundwork.config, **settings).resolve_budget(
                clients=self.NODES, records=160
            )
            with threadpool_limits(1):  # far quicker on a busy machine
                self._jobs[key] = TrainingJob.prepare(
                    replace(self._groundwork, config=config), self.NODES, self.SIZE
                )
        return self._jobs[key]

    def create_job(self, noise=True, **settings):
        job = self._prepare_job(**settings)
        plan = job.server.mechanism
        if not noise and settings["dp"] != "none":
            no_noise_fields = {"eta": 1e9} if settings["dp"] == "metric" else {"noise_multiplier": 0.0}
            plan = with_fields(plan, **no_noise_fields)
        return replace(job, server=TunedServer(plan, job.pretraining))

    def simulate_model(self, job, without=()):
        """Return the simulator's model, after checking that training changes it."""
        initial_model, rng = job.server.model.copy(), SecureRandom(0)
        examples = build_private_examples(
            job.pretraining.transform, self._messages, self.labels, job.server.mechanism, rng
        )
        examples = examples.take(np.flatnonzero(~np.isin(self.owner[examples.conversation], without)))
        simulate_rounds(job.server, GradientPopulation.from_examples(examples, self.owner, self.NODES), rng)
        assert np.abs(job.server.model - initial_model).max() > 1e-3
        return job.server.model


@pytest.fixture(scope="session")
def scenario(tmp_path_factory, train_data, test_data, tiny_encoder):
    return Scenario(tmp_path_factory.mktemp("shards"), train_data, test_data, tiny_encoder)


@pytest.fixture
def fake_clock(monkeypatch):
    """Replace the clock that pads replies. Only `sleep` or the test advances it."""
    fake_clock = SimpleNamespace(now=0.0, monotonic=lambda: fake_clock.now)
    fake_clock.sleep = lambda seconds: setattr(fake_clock, "now", fake_clock.now + seconds)
    monkeypatch.setattr(response_padding, "time", fake_clock)
    return fake_clock


@pytest.fixture(scope="module")
def child_entry_points():
    """Lets child processes import child_entry_points.py."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield
