"""Resample the posts, filter the users, and train an SVM on each (sections 3.1 and 3.2)."""

from dataclasses import replace

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection.model_files import ModelInfo, Thresholds, TrainingInfo
from chatcore.errors import InputError
from chatcore.execution.threads import map_in_threads
from chatcore.text.lexicon import MAX_UNMATCHED_FRACTION, Lexicon
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import tokenize
from pan12.config import Solver
from pan12.paper import stages
from pan12.paper.detector import PaperDetector
from pan12.paper.vocabulary import SupportVocabulary

MIN_POSTS = 10

_MIN_ELIGIBLE_AUTHORS = 10  # If fewer authors of a class have MIN_POSTS, that minimum is waived.


def train_paper_detector(
    corpus: Corpus, is_target: Bools, lexicon: Lexicon | None, seed: int, solver: Solver = "builtin"
) -> PaperDetector:
    """Train both SVMs on a `corpus` without empty messages. `is_target` labels its authors."""
    tokens, author_posts = tokenize(corpus.text), SparseSets.from_author_messages(corpus)
    passes_filter = author_posts.any(stages.mark_lexicon_hits(tokens, lexicon))
    _check_lexicon_filter(is_target, passes_filter)

    sampling_rng, *fold_rngs = np.random.default_rng(seed).spawn(3)
    is_sampled = sample_authors(author_posts.sizes, is_target, sampling_rng)
    vectors, rows = SparseSets.from_tokens(tokens), np.flatnonzero(is_sampled[corpus.author])
    problems = [
        (vectors.take(rows), is_target[corpus.author[rows]], fold_rngs[0]),
        (
            vectors.union_rows(author_posts.take(np.flatnonzero(passes_filter))),
            is_target[passes_filter],
            fold_rngs[1],
        ),
    ]
    if solver == "libsvm":
        from pan12.svm.libsvm_solver import fit_svm
    else:
        from pan12.svm.solver import fit_svm
    svms = list(map_in_threads(lambda problem: fit_svm(*problem), problems))

    # The model keeps only its support vectors' words, and not the order in which they were written.
    vocabulary = SupportVocabulary(
        sorted({tokens.words[i] for svm in svms for i in np.unique(svm.vectors.items)})
    )
    word_indices = vocabulary.get_indices(tokens.words)
    posts, users = (
        replace(svm, vectors=svm.vectors.remap_items(word_indices, len(vocabulary))) for svm in svms
    )
    threshold = stages.COMBINED_THRESHOLD
    info = ModelInfo(
        family="pan12",
        preset="paper",
        trained_on=corpus.origin,
        thresholds=Thresholds(threshold, threshold, basis="the threshold for authors"),
        lexicon=None if lexicon is None else lexicon.fingerprint,
        training=TrainingInfo(seed=seed, posts=len(rows), users=int(passes_filter.sum())),
    )
    return PaperDetector(info, vocabulary, posts, users, lexicon)


def sample_authors(post_counts: Ints, is_target: Bools, rng: np.random.Generator) -> Bools:
    """Select the targets with `MIN_POSTS` posts, and random other such authors with as many in total."""

    def select_eligible_authors(in_class: Bools) -> Bools:
        has_enough_posts = in_class & (post_counts >= MIN_POSTS)
        return (
            has_enough_posts
            if has_enough_posts.sum() >= _MIN_ELIGIBLE_AUTHORS
            else in_class & (post_counts > 0)
        )

    is_sampled = select_eligible_authors(is_target)
    other_authors = rng.permutation(np.flatnonzero(select_eligible_authors(~is_target)))
    is_sampled[
        other_authors[
            : np.searchsorted(np.cumsum(post_counts[other_authors]), post_counts[is_sampled].sum()) + 1
        ]
    ] = True
    return is_sampled


def _check_lexicon_filter(is_target: Bools, passes_filter: Bools) -> None:
    remedy = "name a lexicon that fits this corpus with --lexicon DIR, or pass --lexicon none"
    if (missed_count := np.sum(is_target & ~passes_filter)) > MAX_UNMATCHED_FRACTION * is_target.sum():
        raise InputError(
            f"The lexicon filter would lose {missed_count} of the {is_target.sum()} known targets; {remedy}."
        )
    if np.sum(passes_filter & ~is_target) < 2:
        raise InputError(f"The lexicon filter leaves too few other authors to learn from; {remedy}.")
