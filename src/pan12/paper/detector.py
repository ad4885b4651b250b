"""A post SVM and a user SVM, whose combined score is constrained within each conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chatcore.arrays import Bools, Floats, Ints, compute_offsets
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import AuthorPredictions, find_sole_flagged_authors
from chatcore.detection.model_files import ModelInfo, write_model
from chatcore.text.lexicon import LEXICON_DIRECTORY, Lexicon
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import Tokens, tokenize
from pan12.paper import stages
from pan12.paper.vocabulary import SupportVocabulary
from pan12.paper.windows import score_top_speakers
from pan12.svm.model import Svm

METHOD_DESCRIPTION = (
    "The method of Peersman et al. (PAN 2012): an SVM on posts and an SVM on authors, weighted and then "
    "constrained by conversation. **It holds training data**: its support vectors are the word sets of real "
    "posts and authors. Guard it as you guard the corpus."
)

_UNKNOWN_WORD_BUCKETS = 2**16  # Out-of-vocabulary words still add to a vector's size.


@dataclass(frozen=True)
class _ScoredPosts:
    vectors: SparseSets
    columns: Ints  # Each item's index in the model's vocabulary, or -1.
    probabilities: Floats
    hits: Bools


@dataclass(frozen=True)
class PaperDetector:
    """The `Detector` of `--preset paper`."""

    info: ModelInfo
    vocabulary: SupportVocabulary
    posts: Svm
    users: Svm
    lexicon: Lexicon | None
    has_costly_windows, rates_whole_authors = False, True

    def score_authors(self, corpus: Corpus, ratings: Floats | None = None) -> AuthorPredictions:
        posts = self._score_posts(tokenize(corpus.text))
        post_scores, user_scores = (
            self._score_groups(posts, SparseSets.from_author_messages(corpus))
            if ratings is None
            else ratings.T
        )
        threshold, scores = self.info.thresholds.author, stages.combine_scores(post_scores, user_scores)
        reaches_threshold = scores >= threshold
        flagged = stages.apply_conversation_constraint(corpus, reaches_threshold, user_scores)
        # They rank below every flagged author.
        scores[reaches_threshold & ~flagged] *= np.nextafter(threshold, 0)
        line_scores = posts.probabilities * corpus.is_nonempty
        is_selected_line = line_scores >= 0.5 if self.lexicon is None else posts.hits
        stage_flags = {
            "posts": post_scores >= stages.POST_THRESHOLD,
            "users": user_scores >= stages.USER_THRESHOLD,
            "combined": reaches_threshold,
            "constraint": flagged,
        }
        return AuthorPredictions(
            scores,
            flagged,
            line_scores,
            is_selected_line & flagged[corpus.author],
            find_sole_flagged_authors(corpus, flagged),
            np.column_stack([post_scores, user_scores]),
            stage_flags,
        )

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        """Serialize each post's probability, lexicon hit flag and word ids, as 4-byte values."""
        tokens = tokenize(texts)
        posts = self._score_posts(tokens)
        unknown_word_ids = len(self.vocabulary) + tokens.hash_words() % _UNKNOWN_WORD_BUCKETS
        words = np.where(posts.columns < 0, unknown_word_ids, posts.columns).astype(np.int32)[
            posts.vectors.items
        ]
        headers = np.column_stack([posts.probabilities.astype(np.float32).view(np.int32), posts.hits])
        data = np.insert(words, np.repeat(posts.vectors.offsets[:-1], 2), headers.ravel()).tobytes()
        return [
            data[start:end]
            for start, end in pairwise((4 * compute_offsets(posts.vectors.sizes + 2)).tolist())
        ]

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        """Return each window's highest combined speaker score, computed from the posts in the window."""
        data = np.frombuffer(b"".join(digests), np.int32)
        offsets = compute_offsets(np.fromiter(map(len, digests), np.int64, len(digests)) // 4)
        header_indices, is_word = offsets[:-1], np.ones(len(data), bool)
        is_word[header_indices] = is_word[header_indices + 1] = False
        vectors = SparseSets(data[is_word], offsets - 2 * np.arange(len(offsets)), len(self._digest_columns))
        probabilities = data[header_indices].view(np.float32).astype(float)
        posts = _ScoredPosts(vectors, self._digest_columns, probabilities, data[header_indices + 1] > 0)
        return score_top_speakers(
            lambda groups: stages.combine_scores(*self._score_groups(posts, groups)), speakers, starts, ends
        )

    @cached_property
    def _digest_columns(self) -> Ints:
        return np.append(np.arange(len(self.vocabulary)), np.full(_UNKNOWN_WORD_BUCKETS, -1))

    def _score_posts(self, tokens: Tokens) -> _ScoredPosts:
        vectors, columns = SparseSets.from_tokens(tokens), self.vocabulary.get_indices(tokens.words)
        hits = stages.mark_lexicon_hits(tokens, self.lexicon)
        return _ScoredPosts(vectors, columns, self.posts.compute_probabilities(vectors, columns), hits)

    def _score_groups(self, posts: _ScoredPosts, groups: SparseSets) -> tuple[Floats, Floats]:
        """Return the post classifier's and the user classifier's probability for each group of posts."""
        filtered_groups, user_scores = np.flatnonzero(groups.any(posts.hits)), np.zeros(len(groups))
        user_scores[filtered_groups] = self.users.compute_probabilities(
            posts.vectors.union_rows(groups.take(filtered_groups)), posts.columns
        )
        return stages.compute_top_means(posts.probabilities[groups.items], groups.offsets), user_scores

    def save(self, directory: Path) -> None:
        arrays = {**self.posts.to_arrays("posts"), **self.users.to_arrays("users")}
        write_model(directory, self.info, {"words": self.vocabulary.to_bytes(), **arrays}, METHOD_DESCRIPTION)
        if self.lexicon is not None:
            self.lexicon.save(directory / LEXICON_DIRECTORY)

    @classmethod
    def from_arrays(
        cls, info: ModelInfo, arrays: Mapping[str, NDArray[Any]], lexicon: Lexicon | None
    ) -> PaperDetector:
        vocabulary = SupportVocabulary.from_bytes(arrays["words"])
        posts, users = (Svm.from_arrays(arrays, name, len(vocabulary)) for name in ("posts", "users"))
        return cls(info, vocabulary, posts, users, lexicon)
