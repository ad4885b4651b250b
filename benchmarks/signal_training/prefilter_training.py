"""Training of the prefilter that `groomwatch.signals.prefilter` runs."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .batches import (
    DEVICE,
    PADDING,
    Augmenter,
    Sentences,
    apply_in_batches,
    compact_tokens,
    compute_log_loss,
    concatenate_sentences,
    join_sentences,
    minimize_loss,
)

CHANNELS = 64
LEARNING_RATE = 4e-3
DELETION_RATE = 0.07  # Of tokens.
REPLACEMENT_RATE = 0.07


class PrefilterNetwork(nn.Module):
    """Its embedding is a function of the encoder's, so it also reads tokens that training never saw."""

    def __init__(self, token_embeddings: Tensor, signal_count: int) -> None:
        super().__init__()
        centered = token_embeddings - token_embeddings.mean(0)
        self.register_buffer("token_embeddings", centered / centered.std(), persistent=False)
        self.projection = nn.Sequential(nn.Dropout(0.3), nn.Linear(centered.shape[1], CHANNELS), nn.Tanh())
        self.convolutions = nn.ModuleList(
            nn.Conv1d(CHANNELS, CHANNELS, 3, padding=d, dilation=d) for d in (1, 2)
        )
        self.hidden, self.output = nn.Linear(CHANNELS, 4 * CHANNELS), nn.Linear(4 * CHANNELS, signal_count)
        self.to(DEVICE)

    def forward(self, token_ids: Tensor) -> Tensor:
        distinct_ids, indices = token_ids.unique(return_inverse=True)
        embeddings = self.projection(self.token_embeddings[distinct_ids])
        indices = indices.masked_fill_(token_ids == PADDING, PADDING)
        return apply_in_batches(partial(self._compute_logits, embeddings), indices, 128)

    def _compute_logits(self, embeddings: Tensor, indices: Tensor) -> Tensor:
        mask = (indices != PADDING)[:, None]
        states = functional.embedding(indices.clamp(min=0), embeddings).transpose(1, 2) * mask
        states = self.convolutions[0](states).relu() * mask
        states = states + self.convolutions[1](states).relu() * mask
        return self.output(self.hidden(functional.dropout(states.amax(2), 0.1, self.training)).relu())

    def export_tensors(self, threshold: float) -> dict[str, Tensor]:
        tensors = {name: value for name, value in self.state_dict().items() if "projection" not in name}
        tensors["embedding.weight"] = self.projection(self.token_embeddings).half()
        tensors["output.bias"] = tensors["output.bias"] - threshold
        return {f"prefilter.{name}": value for name, value in tensors.items()}


def train_prefilter(
    model: PrefilterNetwork, augmenter: Augmenter, known: Sentences, negatives: Sentences, step_count: int
) -> None:
    """Train on sentences that have targets (`known`), and on real sentences that are presumed negative."""
    is_positive = (known.targets >= 0.5).float()
    positive_weights = (is_positive / is_positive.sum(0).clamp(min=1).sqrt()).sum(1)
    positives = known.select(torch.multinomial(positive_weights, 200_000, replacement=True))
    real_tokens = negatives.token_ids[negatives.token_ids != PADDING]

    def compute_loss() -> Tensor:
        batch = concatenate_sentences(
            positives.sample(48),
            join_sentences(positives.sample(32), negatives.sample(32)),
            augmenter.add_rare_tokens(concatenate_sentences(positives.sample(8), negatives.sample(8))),
            known.sample(160),
            negatives.sample(256),
        )
        token_ids = augmenter.drop_punctuation(batch.token_ids)
        noise = torch.rand(token_ids.shape, device=DEVICE).masked_fill(token_ids == PADDING, 0.5)
        random_ids = real_tokens[torch.randint(len(real_tokens), token_ids.shape, device=DEVICE)]
        token_ids = torch.where(noise < REPLACEMENT_RATE, random_ids, token_ids)
        token_ids = compact_tokens(token_ids.masked_fill(noise > 1 - DELETION_RATE, PADDING))
        return compute_log_loss(model(token_ids), batch.targets)

    minimize_loss(model, compute_loss, step_count, LEARNING_RATE)
