"""Sentences as padded token ids on the training device, their augmentation, and the training loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from groomwatch.signals.token_sequences import MAX_TOKENS, TokenSequences

from .dataset import Table

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PADDING = -1
PUNCTUATION_DROPOUT = 0.3
RARE_TOKEN_COUNT = 10  # The most that `add_rare_tokens` adds.


@dataclass(frozen=True)
class Sentences:
    """Token ids, padded on the right with PADDING, and a target probability for each signal."""

    token_ids: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.token_ids)

    def select(self, rows: Tensor) -> Sentences:
        return Sentences(self.token_ids[rows], self.targets[rows])

    def sample(self, row_count: int) -> Sentences:
        return self.select(torch.randint(len(self), (row_count,), device=DEVICE))


class Augmenter:
    """Tokenizes sentences, and adds noise that does not change their labels."""

    def __init__(self, tokenizer: SubwordTokenizer) -> None:
        self._tokenizer = tokenizer
        marks = [ids[-1] for ids in tokenizer.encode_content(["a?", "a.", "a,", "a!"])]
        self._dropout_rates = torch.zeros(tokenizer.vocabulary_size, device=DEVICE)
        self._dropout_rates[marks] = PUNCTUATION_DROPOUT
        letters = torch.randint(ord("a"), ord("z") + 1, (2_000, 4, 7), generator=torch.Generator())
        unknown_words = [" ".join(bytes(word).decode() for word in words) for words in letters.tolist()]
        self._rare_ids = self.tokenize(unknown_words)[:, :RARE_TOKEN_COUNT]

    def tokenize(self, texts: list[str]) -> Tensor:
        tokens = TokenSequences.from_sentences(texts, self._tokenizer)
        token_ids = torch.full((len(texts), MAX_TOKENS), PADDING)
        token_ids[torch.arange(MAX_TOKENS) < torch.tensor(tokens.lengths)[:, None]] = torch.tensor(tokens.ids)
        return token_ids.to(DEVICE)

    def tokenize_table(self, table: Table) -> Sentences:
        """Return every row, with its labels as targets."""
        targets = torch.zeros(len(table.rows), len(table.signal_names))
        for index, row in enumerate(table.rows.values()):
            for name in set(row.signals).intersection(table.signal_names):
                targets[index, table.signal_names.index(name)] = 1
        return Sentences(self.tokenize(list(table.rows)), targets.to(DEVICE))

    def drop_punctuation(self, token_ids: Tensor) -> Tensor:
        dropped = torch.rand(token_ids.shape, device=DEVICE) < self._dropout_rates[token_ids]
        return compact_tokens(token_ids.masked_fill(dropped, PADDING))

    def add_rare_tokens(self, sentences: Sentences) -> Sentences:
        """Put the pieces of unknown words, such as user names, before or after each sentence."""
        rare_ids = self._rare_ids[torch.randint(len(self._rare_ids), (len(sentences),), device=DEVICE)]
        counts = torch.randint(2, RARE_TOKEN_COUNT + 1, (len(sentences), 1), device=DEVICE)
        rare_ids = rare_ids.masked_fill(torch.arange(RARE_TOKEN_COUNT, device=DEVICE) >= counts, PADDING)
        return join_sentences(sentences, Sentences(rare_ids, torch.zeros_like(sentences.targets)))


def concatenate_sentences(*parts: Sentences) -> Sentences:
    return Sentences(torch.cat([p.token_ids for p in parts]), torch.cat([p.targets for p in parts]))


def compact_tokens(token_ids: Tensor) -> Tensor:
    """Move padding to the end of each row, and truncate rows to MAX_TOKENS."""
    order = torch.argsort((token_ids == PADDING).byte(), dim=1, stable=True)
    return token_ids.gather(1, order)[:, :MAX_TOKENS]


def join_sentences(first: Sentences, second: Sentences) -> Sentences:
    """Join pairs in random order, as in a message with no sentence boundary. `first` is never truncated."""
    fits = count_tokens(first.token_ids) + count_tokens(second.token_ids) <= MAX_TOKENS
    second_ids = second.token_ids.masked_fill(~fits[:, None], PADDING)
    swap = torch.rand(len(first), 1, device=DEVICE) < 0.5
    joined = torch.where(
        swap, torch.cat([second_ids, first.token_ids], 1), torch.cat([first.token_ids, second_ids], 1)
    )
    return Sentences(compact_tokens(joined), torch.maximum(first.targets, second.targets * fits[:, None]))


def count_tokens(token_ids: Tensor) -> Tensor:
    return (token_ids != PADDING).sum(1)


def apply_in_batches(function: Callable[[Tensor], Tensor], token_ids: Tensor, batch_size: int) -> Tensor:
    """Apply `function` to batches of similar length, and return the rows in their original order."""
    lengths, order = count_tokens(token_ids).sort()
    outputs = [
        function(token_ids[rows, : max(1, int(sizes[-1]))])
        for rows, sizes in zip(order.split(batch_size), lengths.split(batch_size), strict=True)
    ]
    return torch.cat(outputs)[order.argsort()]


def compute_log_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets) * logits.shape[1]


def minimize_loss(
    model: nn.Module, compute_loss: Callable[[], Tensor], step_count: int, learning_rate: float
) -> None:
    """Run AdamW with linear warm-up and decay. `compute_loss()` draws a batch and returns its loss."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.06 * step_count), 1 - step / step_count)
    )
    model.train()
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
    model.eval()
