"""The alternative to fine-tuning: a kernel SVM on the frozen encoder's embedding, token ids and pairs.

    cd benchmarks && python -m signal_training.frozen_baseline CORPORA

It learns the same labelled and written sentences as the built-in classifier, and both are scored on the
held-out conversations of chitchat-train.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

from chatcore.encoders import Encoder
from chatcore.encoders.bert_network import BertNetwork
from chatcore.encoders.text_encoding import normalize_rows
from groomwatch.signals import DEFAULT_ENCODER
from groomwatch.signals.classifier import find_builtin_classifier
from groomwatch.signals.compiling import solve_squared_hinge
from groomwatch.signals.heads import build_term_matrix, compute_kernel, extract_terms
from groomwatch.signals.token_sequences import TokenSequences

from .dataset import Part, build_table

NEGATIVE_COUNT = 2_500  # For each signal, those nearest to its positives.
RIDGE = 1 / 6


def compute_frozen_margins(tokens, targets, is_training, encoder: Encoder) -> np.ndarray:
    """Return the margins of the sentences outside `is_training`."""
    network = BertNetwork(encoder.source, encoder.tokenizer, first_token=False, int8=True)
    embeddings = normalize_rows(network(list(map(encoder.tokenizer.build_sequence, tokens.to_lists()))))
    terms = build_term_matrix(tokens, np.unique(extract_terms(tokens)[1]))
    idf = 1 + np.log(len(tokens) / terms.sum(axis=0))
    terms = (terms * idf / (6 * np.sqrt(terms.sum(axis=1)))[:, None]).tocsr()

    def compute_gram(rows, columns):
        return compute_kernel(embeddings[rows], embeddings[columns]) + (terms[rows] @ terms[columns].T) + 1

    margins = []
    for is_positive in targets.T:
        positives, negatives = (np.flatnonzero(is_training & mask) for mask in (is_positive, ~is_positive))
        similarity = (embeddings[negatives] @ embeddings[positives].T).max(axis=1)
        rows = np.concatenate([positives, negatives[np.argsort(-similarity)[:NEGATIVE_COUNT]]])
        signs = np.where(is_positive[rows], 1.0, -1.0)
        duals = solve_squared_hinge(compute_gram(rows, rows), signs, signs, np.full(len(rows), RIDGE))
        margins.append(compute_gram(np.flatnonzero(~is_training), rows) @ duals)
    return np.column_stack(margins)


def main() -> None:
    encoder = Encoder(DEFAULT_ENCODER, "mean")
    table = build_table(Path(sys.argv[1]))
    rows = {text: row for text, row in table.rows.items() if row.part in (Part.LABELLED, Part.WRITTEN)}
    tokens = TokenSequences.from_sentences(list(rows), encoder.tokenizer)
    targets = np.array([[name in row.signals for name in table.signal_names] for row in rows.values()])
    is_held_out = np.array([row.is_held_out for row in rows.values()])
    scores = {
        "fine-tuned": find_builtin_classifier(encoder).compute_logits(
            tokens.select(np.flatnonzero(is_held_out))
        ),
        "frozen": compute_frozen_margins(tokens, targets, ~is_held_out, encoder),
    }
    expected = targets[is_held_out].ravel()
    print(f"{is_held_out.sum()} held-out sentences, with {expected.sum()} signals")
    for name, values in scores.items():
        precision, recall, _ = precision_recall_curve(expected, values.ravel())
        print(
            f"{name}: average precision {average_precision_score(expected, values.ravel()):.3f}, "
            f"precision {precision[recall >= 0.8].max():.3f} at recall 0.8"
        )


if __name__ == "__main__":
    main()
