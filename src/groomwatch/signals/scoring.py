"""From sentences to probabilities: the built-in classifier, its prefilter, and compiled heads."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property

import numpy as np

from chatcore.arrays import Bools, Floats, Ints, compute_group_indices, compute_offsets, sigmoid
from chatcore.corpus.corpus import encode_categories
from chatcore.encoders import Encoder
from groomwatch.signals.classifier import BuiltinClassifier
from groomwatch.signals.definitions import Definition, get_added_labels, load_written_examples
from groomwatch.signals.head_cache import load_or_compile_head
from groomwatch.signals.heads import Head
from groomwatch.signals.sentences import extract_sentences
from groomwatch.signals.token_sequences import TokenSequences

MAX_ENCODED_SENTENCES = 64  # Of one message, where a prefilter can rank them.

_log = logging.getLogger(__name__)
_MIN_TERM_SCORE = 1  # A sentence passes the prefilter if the terms of a correction add more to its logit.
_ANCHOR_STRIDE = 8  # A correction leaves its signal's sentences unchanged, and every 8th of the others.


class SentenceScorer:
    """Scores the learned signals, in the order of `definitions`."""

    def __init__(
        self,
        definitions: Mapping[str, Definition],
        encoder: Encoder,
        classifier: BuiltinClassifier | None,
        *,
        multilingual: bool,
        use_prefilter: bool,
        use_cache: bool,
    ) -> None:
        """Prepare a scorer. Heads are compiled on first use.

        Args:
            definitions: The signals, the built-in ones first.
            encoder: The frozen encoder.
            classifier: The built-in classifier for `encoder`. Without one, every signal is compiled.
            multilingual: Whether to use the foreign sentences of the definitions.
            use_prefilter: Whether to skip the sentences that the classifier's prefilter rejects.
            use_cache: Whether to keep compiled heads on disk.
        """
        self._definitions, self._encoder, self._classifier = definitions, encoder, classifier
        self._multilingual, self._use_prefilter, self._use_cache = multilingual, use_prefilter, use_cache
        self._builtin_names = classifier.signal_names if classifier else []

    def start_scoring(self, messages: Sequence[Sequence[str]], executor: Executor) -> Callable[[], Floats]:
        """Select the sentences to encode, and submit them to `executor`.

        Args:
            messages: Each is a list of sentences.
            executor: Runs the built-in classifier, which releases the GIL. It must have one worker.

        Returns:
            A function that waits, and returns each message's highest probability for each signal.
        """
        sentences, indices = encode_categories(sentence for message in messages for sentence in message)
        message_indices = compute_group_indices(compute_offsets(list(map(len, messages))))
        tokens = TokenSequences.from_sentences(sentences, self._encoder.tokenizer)
        margins = self._compute_prefilter_margins(tokens)
        is_scored = _limit_per_message(margins[indices], message_indices)
        is_needed = np.bincount(indices[is_scored], minlength=len(sentences)) > 0
        passed = np.flatnonzero(is_needed & (margins > 0))
        builtin_logits = executor.submit(self._compute_builtin_logits, tokens, passed)

        def finish_scoring() -> Floats:
            logits = builtin_logits.result()
            self._add_head_logits(logits, sentences, tokens, passed)
            scores = np.zeros((len(messages), len(self._definitions)), np.float32)
            rows = is_scored & np.isfinite(logits).any(axis=1)[indices]
            np.maximum.at(scores, message_indices[rows], sigmoid(logits[indices[rows]]))
            return scores

        return finish_scoring

    def _compute_prefilter_margins(self, tokens: TokenSequences) -> Floats:
        """Return each sentence's highest margin, which is infinite without a prefilter."""
        if not (self._use_prefilter and self._classifier and self._classifier.prefilter):
            return np.full(len(tokens), np.inf)
        margins = self._classifier.prefilter.compute_margins(tokens)
        for column, head in self._heads.items():
            if column < len(self._builtin_names):  # Added examples also pass, and so do sentences like them.
                term_scores = head.score_terms(tokens)
                margins[:, column] = np.maximum(margins[:, column], term_scores - _MIN_TERM_SCORE)
        return margins.max(axis=1)

    def _compute_builtin_logits(self, tokens: TokenSequences, passed: Ints) -> Floats:
        """Return -inf for a built-in signal outside the rows in `passed`, and 0 for the other signals."""
        builtin_count = len(self._builtin_names)
        logits = np.zeros((len(tokens), len(self._definitions)), np.float32)
        if self._classifier:
            logits[:, :builtin_count] = -np.inf
            logits[passed, :builtin_count] = self._classifier.compute_logits(tokens.select(passed))
        return logits

    def _add_head_logits(
        self, logits: Floats, sentences: Sequence[str], tokens: TokenSequences, passed: Ints
    ) -> None:
        if self._heads:
            rows = passed if max(self._heads) < len(self._builtin_names) else np.arange(len(tokens))
            embeddings = self._encoder.embed([sentences[row] for row in rows.tolist()])
            tokens = tokens.select(rows)
            for column, head in self._heads.items():
                logits[rows, column] += head.score_terms(tokens) + head.score_embeddings(embeddings)

    @cached_property
    def _heads(self) -> dict[int, Head]:
        """The head of each column that has one."""
        heads = {}
        for column, (name, definition) in enumerate(self._definitions.items()):
            if name in self._builtin_names:
                labels = get_added_labels(name, definition, self._multilingual)
            else:
                labels = definition.get_labels(self._multilingual)
            if name not in self._builtin_names or any(map(extract_sentences, labels)):
                heads[column] = self._load_head(name, labels)
        return heads

    def _load_head(self, name: str, labels: Mapping[str, bool]) -> Head:
        classifier, written = self._classifier, load_written_examples(self._multilingual)

        def compile_head() -> Head:
            from groomwatch.signals.compiling import compile_correction, compile_signal

            _log.info("Compiling %s from %d sentences.", name, len(labels))
            if classifier is None or name not in self._builtin_names:
                return compile_signal(
                    labels, [text for text in written if name not in written[text]], self._encoder
                )

            def compute_logits(sentences: Sequence[str]) -> Floats:
                tokens = TokenSequences.from_sentences(sentences, self._encoder.tokenizer)
                return classifier.compute_logits(tokens)[:, self._builtin_names.index(name)]

            anchors = [*self._definitions[name].labels, *list(written)[::_ANCHOR_STRIDE]]
            return compile_correction(labels, anchors, self._encoder, compute_logits)

        if not self._use_cache:
            return compile_head()
        return load_or_compile_head((name, sorted(labels.items()), self._encoder.id), compile_head)


def _limit_per_message(margins: Floats, message_indices: Ints) -> Bools:
    """Select the `MAX_ENCODED_SENTENCES` highest margins of each message, and every infinite one."""
    order = np.lexsort((-margins, message_indices))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(message_indices, message_indices)
    return (ranks < MAX_ENCODED_SENTENCES) | np.isinf(margins)
