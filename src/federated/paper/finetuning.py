"""Fine-tune the encoder itself, centrally or by FedAvg (the paper's appendix C). There is no guarantee."""

import math
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import ModelInfo
from chatcore.detection.provenance import record_provenance
from chatcore.encoders import MAX_WINDOW_TOKENS, Encoder
from chatcore.encoders.files import EncoderFiles
from chatcore.extras import guard_extra_imports
from chatcore.progress import create_progress_bar
from federated.config import FinetuneConfig
from federated.paper.clients import Segments, assign_segments
from federated.paper.detector import WindowDetector
from federated.paper.validation import calibrate_thresholds
from federated.privacy.mechanisms import LocalTraining, Mechanism
from federated.privacy.randomness import SecureRandom
from federated.public_data import check_both_classes, select_reviewed, split_public_private
from federated.simulation.server import Server

with guard_extra_imports("torch", "`fl finetune`"):
    import torch
    from torch.nn.utils import parameters_to_vector, vector_to_parameters

    from chatcore.encoders.torch_network import compute_pooled_states, load_model

_BATCH_SIZE = 16


class SequenceClassifier(torch.nn.Module):
    """A linear head on the normalised [CLS] vector. MobileBERT's raw values reach the millions."""

    def __init__(self, source: EncoderFiles) -> None:
        super().__init__()
        self.body = load_model(source)
        with torch.no_grad():
            width = compute_pooled_states(self.body, [[0]], first_token=True).shape[1]
        self.head = torch.nn.Linear(width, 1, device=self.body.device)
        self.scale = math.sqrt(width)

    def forward(self, sequences: Sequence[Sequence[int]]) -> torch.Tensor:
        cls_vectors = torch.nn.functional.normalize(
            compute_pooled_states(self.body, sequences, first_token=True)
        )
        return self.head(cls_vectors * self.scale)[:, 0]

    def export_head_weights(self) -> Floats:
        return torch.cat([self.head.bias, self.head.weight[0] * self.scale]).numpy(force=True)[None]


def train(corpus: Corpus, labels: Labels, config: FinetuneConfig) -> WindowDetector:
    """Fine-tune a detector.

    The encoder stays in a temporary directory until the detector is garbage-collected. Saving copies it.
    """
    federated_config = config.to_federated_config()
    check_both_classes(corpus, labels, "The training corpus")
    public, private_data = split_public_private(corpus, labels, federated_config, None)
    public, private = public.select_reviewed(), select_reviewed(private_data.corpus, labels)
    check_both_classes(private, labels, "The private data")
    public.check_max_fpr(config.max_fpr)
    source, is_federated = EncoderFiles.find(config.encoder), config.mode == "federated"
    private_segments, warmup_segments = (
        Segments.from_corpus(private, labels),
        Segments.from_corpus(public.warmup, labels),
    )
    tokenizer = source.build_tokenizer(MAX_WINDOW_TOKENS, keep_end=True)
    tokens = tokenizer.encode(private_segments.texts + warmup_segments.texts)
    torch.manual_seed(config.seed)
    model = SequenceClassifier(source).train()
    targets = torch.tensor(
        np.concatenate([private_segments.positive, warmup_segments.positive]),
        dtype=torch.float32,
        device=model.body.device,
    )

    def fit_examples(examples: Ints) -> None:
        optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate)
        positive_fraction = targets[examples].mean()
        positive_weight = ((1 - positive_fraction) / positive_fraction).sqrt()
        batches = [
            batch
            for _ in range(config.epochs or (1 if is_federated else 3))
            for batch in torch.randperm(len(examples)).split(_BATCH_SIZE)
        ]
        for batch in create_progress_bar("Fine-tuning", batches, unit="batches"):
            batch_indices = examples[batch.numpy()]
            scores = model([tokens[i] for i in batch_indices])
            torch.nn.functional.binary_cross_entropy_with_logits(
                scores, targets[batch_indices], pos_weight=positive_weight
            ).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    def get_flat_weights() -> Floats:
        return parameters_to_vector(model.parameters()).numpy(force=True)

    def set_flat_weights(weights: Floats) -> None:
        vector_to_parameters(torch.tensor(weights, device=model.body.device), model.parameters())

    if is_federated:
        clients, rounds, client_rate = config.clients or 1000, config.rounds or 30, config.client_rate or 0.01
        segment_indices, offsets = assign_segments(
            private_segments.conversation,
            private_segments.positive,
            warmup_segments.positive,
            clients,
            config.seed,
        )
        bound = float(np.linalg.norm(get_flat_weights()))
        mechanism = Mechanism(
            clients=clients, rounds=rounds, client_rate=client_rate, local=LocalTraining(), update_bound=bound
        )
        server, rng = Server(mechanism, get_flat_weights()), SecureRandom(config.seed)

        def compute_update(client: int) -> Floats:
            set_flat_weights(server.model)
            fit_examples(segment_indices[offsets[client] : offsets[client + 1]])
            return (get_flat_weights() - server.model)[None]

        for _ in create_progress_bar("Training", range(mechanism.rounds), unit="rounds"):
            server.run_round(map(compute_update, server.sample_clients(rng)), rng)
        set_flat_weights(server.model)
    else:
        fit_examples(np.arange(len(tokens)))

    directory = Path(mkdtemp(prefix="groomwatch-"))
    model.body.save_pretrained(directory)
    tokenizer.save(directory / "tokenizer.json")
    info = ModelInfo(
        family="federated",
        preset="paper",
        trained_on=corpus.origin,
        encoder=source.id,
        training=federated_config.to_training_metadata(finetuned=True),
    )
    encoder = Encoder(str(directory), "cls-newest", cache=config.cache)
    weakref.finalize(encoder, shutil.rmtree, directory, ignore_errors=True)
    detector = calibrate_thresholds(
        WindowDetector(info, encoder, model.export_head_weights()), public, config.max_fpr
    )
    return record_provenance(detector, private, (public.corpus, public.labels))
