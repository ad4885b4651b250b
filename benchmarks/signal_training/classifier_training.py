"""Fine-tuning of a BERT encoder with low-rank adapters (LoRA, Hu et al., arXiv:2106.09685), on token ids."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

from chatcore.encoders import Encoder

from .batches import (
    DEVICE,
    Augmenter,
    Sentences,
    compute_log_loss,
    concatenate_sentences,
    count_tokens,
    join_sentences,
    minimize_loss,
)

LORA_RANK = 32
LORA_LAYER_COUNT = 6  # The top layers that get a delta.
LEARNING_RATE = 9e-4
KNOWN_BATCH_SIZE = 34  # A batch has 14 other sentences.
ATTENTION_GROUP_TOKENS = 48  # Sentences share an attention call until they have this many tokens.
MAX_JOINED_TOKENS = 12


class LowRankLinear(nn.Module):
    """A frozen linear layer whose weight has the trainable delta `up @ down`."""

    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.up = nn.Parameter(torch.zeros(base.out_features, LORA_RANK))
        self.down = nn.Parameter(torch.randn(LORA_RANK, base.in_features) / base.in_features**0.5)

    def forward(self, states: Tensor) -> Tensor:
        return torch.addmm(self.base(states), functional.linear(states, self.down), self.up.T)


class Classifier(nn.Module):
    """A linear layer on the unit-length mean of the encoder's last hidden states.

    The tokens of a batch are packed into one matrix, since a CPU pays for padding.
    """

    LOGIT_SCALE = 12  # A unit vector needs large weights, which Adam would reach too slowly.

    def __init__(self, encoder: Encoder, signal_count: int) -> None:
        super().__init__()
        options = {"add_pooling_layer": False, "hidden_dropout_prob": 0.0}
        self.bert = AutoModel.from_pretrained(encoder.source.directory, **options).requires_grad_(False)
        self.special_ids = encoder.tokenizer.build_sequence([])
        for layer in self.bert.encoder.layer[-LORA_LAYER_COUNT:]:
            for name, module in list(layer.named_modules()):
                if isinstance(module, nn.Linear):
                    layer.set_submodule(name, LowRankLinear(module))
        self.output = nn.Linear(self.bert.config.hidden_size, signal_count)
        nn.init.constant_(self.output.bias, -4 / self.LOGIT_SCALE)
        self.to(DEVICE)

    def forward(self, token_ids: Tensor) -> Tensor:
        lengths = count_tokens(token_ids)[:, None]
        token_ids = functional.pad(token_ids, (1, 1), value=self.special_ids[0])
        token_ids = token_ids.scatter(1, lengths + 1, self.special_ids[1])
        rows, positions = (torch.arange(token_ids.shape[1], device=DEVICE) < lengths + 2).nonzero().T
        packed_ids = token_ids[rows, positions][None]
        (states,) = self.bert.embeddings(packed_ids, torch.zeros_like(packed_ids), positions[None])
        bounds = [0]
        for end in (lengths[:, 0] + 2).cumsum(0).tolist():
            if end - bounds[-1] >= ATTENTION_GROUP_TOKENS or end == len(rows):
                bounds.append(end)
        masks = [rows[start:end, None] == rows[start:end] for start, end in pairwise(bounds)]
        for layer in self.bert.encoder.layer:
            states = layer.attention.output(self._attend(layer.attention.self, states, masks), states)
            states = layer.output(layer.intermediate(states), states)
        sums = states.new_zeros(len(token_ids), states.shape[1]).index_add(0, rows, states)
        return self.LOGIT_SCALE * self.output(functional.normalize(sums))

    def _attend(self, attention: nn.Module, states: Tensor, masks: list[Tensor]) -> Tensor:
        """Apply self-attention within each group of sentences. `masks` separates a group's sentences."""
        shape, sizes = (1, len(states), self.bert.config.num_attention_heads, -1), list(map(len, masks))
        queries, keys, values = (
            linear(states).view(shape).transpose(1, 2).split(sizes, 2)
            for linear in (attention.query, attention.key, attention.value)
        )
        groups = map(functional.scaled_dot_product_attention, queries, keys, values, masks, strict=True)
        return torch.cat(list(groups), 2)[0].transpose(0, 1).flatten(1)

    def export_tensors(self) -> dict[str, Tensor]:
        return {name: (scale * value).half() for name, (value, scale) in self._list_parameters().items()}

    @torch.no_grad()
    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        for name, (value, scale) in self._list_parameters().items():
            value.copy_(tensors[name].float() / scale)

    def _list_parameters(self) -> dict[str, tuple[Tensor, int]]:
        """Return each trained parameter by its name in a weights file, with its factor there."""
        return {
            name.replace("bert.", "lora.", 1): (value, self.LOGIT_SCALE if name.startswith("output.") else 1)
            for name, value in self.named_parameters()
            if value.requires_grad
        }


def train_classifier(
    model: Classifier,
    augmenter: Augmenter,
    known: Sentences,
    initial_errors: Tensor,
    negatives: Sentences,
    step_count: int,
) -> None:
    """Train on labelled and written sentences, and on real sentences that are presumed negative.

    Args:
        model: Is updated in place.
        augmenter: For the model's tokens.
        known: The labelled and written sentences. One is drawn more often while the model is wrong about it.
        initial_errors: An estimate of the model's error on each of `known`, from 0 to 1.
        negatives: Unlabelled sentences that resemble signals.
        step_count: Of the optimizer.
    """
    is_positive = known.targets.amax(1)
    positives = known.select(is_positive > 0)
    short_negatives = negatives.select(count_tokens(negatives.token_ids) <= MAX_JOINED_TOKENS)
    length_factors = (14 / (count_tokens(known.token_ids) + 4)).clamp(max=1).sqrt()
    min_weights = (0.1 + 0.12 * is_positive) * length_factors
    weights = min_weights + 0.4 * is_positive + (5 * initial_errors).clamp(max=1)

    def compute_loss() -> Tensor:
        rows = torch.multinomial(weights, KNOWN_BATCH_SIZE)
        batch = concatenate_sentences(
            known.select(rows),
            negatives.sample(7),
            join_sentences(known.select(torch.multinomial(weights, 4)), short_negatives.sample(4)),
            augmenter.add_rare_tokens(concatenate_sentences(positives.sample(2), short_negatives.sample(1))),
        )
        logits = model(augmenter.drop_punctuation(batch.token_ids))
        errors = (logits.detach().sigmoid() - batch.targets).abs().amax(1)[:KNOWN_BATCH_SIZE]
        weights[rows] = min_weights[rows] + (5 * errors).clamp(max=1)
        return compute_log_loss(logits, batch.targets)

    minimize_loss(model, compute_loss, step_count, LEARNING_RATE)
