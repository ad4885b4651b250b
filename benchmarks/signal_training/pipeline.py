"""From the table of `dataset.py` to the tensors of a weights file."""

import torch
from torch import Tensor
from torch.nn import functional

from chatcore.encoders import Encoder

from .batches import DEVICE, Augmenter, apply_in_batches, count_tokens
from .classifier_training import Classifier, train_classifier
from .dataset import Part, Table
from .prefilter_training import PrefilterNetwork, train_prefilter

# An unlabelled sentence is a hard negative if the prefilter's highest logit is in this range.
HARD_NEGATIVE_LOGITS = (-5.5, 0.0)
MAX_NEGATIVE_TOKENS = 30  # A longer presumed negative costs much and teaches little.
FOREIGN_REPEATS = 3
SHIFT_PENALTY = 2.0  # Keeps each signal's calibration near the shared one.


class Trainer:
    """Holds the classifier and the prefilter. Each method continues from their current weights."""

    def __init__(self, table: Table, encoder: Encoder, *, multilingual: bool) -> None:
        torch.manual_seed(0)
        self.augmenter = Augmenter(encoder.tokenizer)
        self.sentences = self.augmenter.tokenize_table(table)
        self.parts = torch.tensor([row.part for row in table.rows.values()], device=DEVICE)
        self.is_held_out = torch.tensor([row.is_held_out for row in table.rows.values()], device=DEVICE)
        self.known_rows = torch.cat(
            [self.find_training_rows(Part.LABELLED), self.find_training_rows(Part.WRITTEN)]
            + [self.find_training_rows(Part.FOREIGN)] * (FOREIGN_REPEATS if multilingual else 0)
        )
        self.classifier = Classifier(encoder, len(table.signal_names))
        embeddings = self.classifier.bert.get_input_embeddings().weight.detach()
        self.prefilter = PrefilterNetwork(embeddings, len(table.signal_names))

    def find_training_rows(self, part: Part) -> Tensor:
        return ((self.parts == part) & ~self.is_held_out).nonzero()[:, 0]

    def fit_prefilter(self, step_count: int) -> None:
        """Fit the labels, and presume every unlabelled sentence negative."""
        negatives = self.sentences.select(self.find_training_rows(Part.UNLABELLED))
        known = self.sentences.select(self.known_rows)
        train_prefilter(self.prefilter, self.augmenter, known, negatives, step_count)

    @torch.no_grad()
    def compute_prefilter_logits(self, rows: Tensor) -> Tensor:
        return torch.cat([self.prefilter.eval()(ids) for ids in self.sentences.token_ids[rows].split(50_000)])

    @torch.no_grad()
    def compute_classifier_logits(self, rows: Tensor) -> Tensor:
        return apply_in_batches(self.classifier.eval(), self.sentences.token_ids[rows], 64)

    def fit_classifier(self, step_count: int) -> None:
        """Fit the labels, and the unlabelled sentences that the prefilter finds hard."""
        rows = self.find_training_rows(Part.UNLABELLED)
        rows = rows[count_tokens(self.sentences.token_ids[rows]) <= MAX_NEGATIVE_TOKENS]
        logits, (low, high) = self.compute_prefilter_logits(rows).amax(1), HARD_NEGATIVE_LOGITS
        negatives = self.sentences.select(rows[(logits > low) & (logits < high)])
        known = self.sentences.select(self.known_rows)
        errors = (self.compute_prefilter_logits(self.known_rows).sigmoid() - known.targets).abs().amax(1)
        train_classifier(self.classifier, self.augmenter, known, errors, negatives, step_count)

    def export_classifier(self) -> dict[str, Tensor]:
        """Calibrate on the held-out labels, and on the development sentences, which have the rare signals."""
        rows = (self.is_held_out & (self.parts == Part.LABELLED)) | (self.parts == Part.DEVELOPMENT)
        scale, shifts = fit_platt_scaling(self.compute_classifier_logits(rows), self.sentences.targets[rows])
        tensors = self.classifier.export_tensors()
        tensors["output.weight"] = scale * tensors["output.weight"].float()
        tensors["output.bias"] = scale * tensors["output.bias"].float() + shifts
        return tensors

    def export_prefilter(self, pass_rate: float) -> dict[str, Tensor]:
        """Set the threshold that passes `pass_rate` of the tokens of the held-out sentences."""
        costs = count_tokens(self.sentences.token_ids[self.is_held_out]) + 2
        margins, order = (self.compute_prefilter_logits(self.is_held_out).amax(1) - costs.log()).sort()
        is_passed = costs[order].cumsum(0) > (1 - pass_rate) * costs.sum()
        return self.prefilter.export_tensors(float(margins[is_passed][0]))


def fit_platt_scaling(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the shared scale and each signal's shift that minimize the log loss of held-out logits."""
    scale = torch.ones(1, device=DEVICE, requires_grad=True)
    shifts = torch.zeros(logits.shape[1], device=DEVICE, requires_grad=True)
    optimizer = torch.optim.LBFGS([scale, shifts], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(scale * logits + shifts, targets, reduction="sum")
        loss = loss + SHIFT_PENALTY * (shifts - shifts.mean()).square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return scale.detach(), shifts.detach()
