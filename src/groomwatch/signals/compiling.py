"""Compiles labelled sentences into a head, with a kernel support vector machine and no torch."""

import random
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import linalg, sparse

from chatcore.arrays import Bools, Floats, Ints
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from groomwatch.signals.heads import Head, build_term_matrix, compute_kernel, extract_terms
from groomwatch.signals.sentences import extract_sentences
from groomwatch.signals.token_sequences import TokenSequences

_MAX_ITERATIONS = 20
_IDF_SCALE = 20  # Gives the term vector of a typical sentence a norm near 1, like its embedding.

# A new signal.
_NEGATIVE_COUNT = 2_000  # Sampled from the built-in sentences.
_RIDGE = 1 / 6
_FULL_EXAMPLE_COUNT = 100  # Fewer examples are weighted to count as this many.
_FALSE_POSITIVE_RATE = 0.006  # On built-in sentences, which resemble signals far more than real chat does.
_MIN_THRESHOLD = -0.48  # Not far below this margin, a tenth of unseen hard negatives fire.
_LOGIT_SCALE = 4  # Per unit of margin.

# A correction to a built-in signal.
_TARGET_LOGIT = 6
_CORRECTION_RIDGE = 0.02
_ANCHOR_RIDGE = 0.1


def compile_signal(labels: Mapping[str, bool], negatives: Sequence[str], encoder: Encoder) -> Head:
    """Return the head of a new signal.

    Args:
        labels: Whether each text shows the signal.
        negatives: Texts that do not show it, of which a sample is used.
        encoder: The frozen encoder.
    """
    sample = random.Random(0).sample(negatives, min(len(negatives), _NEGATIVE_COUNT))
    sentence_labels = _label_sentences({**dict.fromkeys(sample, False), **labels}, len)
    is_positive = np.array(list(sentence_labels.values()))
    if not is_positive.any():
        raise InputError("No example of a custom signal has a sentence that can be scored.")
    problem = _KernelProblem(list(sentence_labels), encoder, term_sentence_count=len(is_positive))
    signs = np.where(is_positive, 1.0, -1.0)
    ridges = _RIDGE * np.where(is_positive, min(1, is_positive.sum() / _FULL_EXAMPLE_COUNT), 1)
    kernel = problem.kernel + 1  # The constant feature gives the bias.
    duals = solve_squared_hinge(kernel, signs, signs, ridges)
    # The leave-one-out margins of the support vectors have a closed form.
    margins, support = kernel @ duals, np.flatnonzero(duals)
    inverse = linalg.inv(kernel[np.ix_(support, support)] + np.diag(ridges[support]))
    margins[support] = signs[support] - duals[support] / inverse.diagonal()
    threshold = np.clip(np.quantile(margins[~is_positive], 1 - _FALSE_POSITIVE_RATE), _MIN_THRESHOLD, 0)
    return problem.build_head(_LOGIT_SCALE * duals, _LOGIT_SCALE * (duals.sum() - threshold))


def compile_correction(
    labels: Mapping[str, bool],
    anchor_texts: Sequence[str],
    encoder: Encoder,
    compute_logits: Callable[[Sequence[str]], Floats],
) -> Head:
    """Return the smallest correction that classifies `labels` and leaves `anchor_texts` unchanged.

    Args:
        labels: Whether each text shows the signal.
        anchor_texts: Texts on which the correction should be zero.
        encoder: The frozen encoder.
        compute_logits: Maps sentences to the built-in signal's logits.
    """
    sentence_labels = _label_sentences(labels, lambda sentence: compute_logits([sentence])[0])
    anchors = [
        each
        for each in _label_sentences(dict.fromkeys(anchor_texts, False), len)
        if each not in sentence_labels
    ]
    labelled_count = len(sentence_labels)
    problem = _KernelProblem([*sentence_labels, *anchors], encoder, labelled_count)
    signs = np.where(list(sentence_labels.values()), 1.0, -1.0)
    targets = _TARGET_LOGIT * signs - compute_logits(list(sentence_labels))
    ridges = np.repeat([_CORRECTION_RIDGE, _ANCHOR_RIDGE], [labelled_count, len(anchors)])
    padding = 0, len(anchors)
    duals = solve_squared_hinge(problem.kernel, np.pad(targets, padding), np.pad(signs, padding), ridges)
    return problem.build_head(duals, 0)


def solve_squared_hinge(kernel: Floats, targets: Floats, signs: Floats, ridges: Floats) -> Floats:
    """Return the dual weights of a kernel machine, by Newton's method (Chapelle, 2007).

    The function `f = kernel @ duals` minimizes its squared norm plus the sum of `(targets - f)² / ridges`.
    A row with sign 1 has no loss above its target, and a row with sign -1 has none below it.
    """
    active: Bools = signs * targets >= 0
    for _ in range(_MAX_ITERATIONS):
        duals, rows = np.zeros(len(targets)), np.flatnonzero(active)
        system = kernel[np.ix_(rows, rows)] + np.diag(ridges[rows])
        duals[rows] = linalg.solve(system, targets[rows], assume_a="pos")
        previous, active = active, signs * (targets - kernel @ duals) >= 0
        if np.array_equal(active, previous):
            break
    return duals


class _KernelProblem:
    """The kernel matrix of some sentences. Terms come from the first `term_sentence_count` of them."""

    def __init__(self, sentences: Sequence[str], encoder: Encoder, term_sentence_count: int) -> None:
        tokens = TokenSequences.from_sentences(sentences, encoder.tokenizer)
        self._term_keys: Ints = np.unique(extract_terms(tokens.select(np.arange(term_sentence_count)))[1])
        terms = build_term_matrix(tokens, self._term_keys)
        self._scales = (1 + np.log(len(sentences) / terms.sum(axis=0))) / _IDF_SCALE
        self._terms = terms @ sparse.diags_array(self._scales)
        self._embeddings = encoder.embed(sentences)
        self.kernel = (
            compute_kernel(self._embeddings, self._embeddings) + (self._terms @ self._terms.T).toarray()
        )

    def build_head(self, duals: Floats, bias: float) -> Head:
        return Head(
            self._term_keys,
            (self._scales * (self._terms.T @ duals)).astype(np.float32),
            self._embeddings[duals != 0],
            duals[duals != 0].astype(np.float32),
            np.array([bias], np.float32),
        )


def _label_sentences(labels: Mapping[str, bool], rank_sentence: Callable[[str], float]) -> dict[str, bool]:
    """Label each sentence of a negative text, and the highest-ranked sentence of a positive text."""
    sentence_labels: dict[str, bool] = {}
    for text, is_positive in labels.items():
        sentences = extract_sentences(text)
        if is_positive and len(sentences) > 1:
            sentences = [max(sentences, key=rank_sentence)]
        sentence_labels |= dict.fromkeys(sentences, is_positive)
    return sentence_labels
