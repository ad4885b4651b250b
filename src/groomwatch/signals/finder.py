"""Which signals each message shows."""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, encode_categories
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from chatcore.progress import create_progress_bar
from chatcore.text.languages import ENGLISH
from groomwatch.signals import DEFAULT_ENCODER
from groomwatch.signals.ages import SAYS_MINOR, answers_as_minor, says_minor
from groomwatch.signals.classifier import find_builtin_classifier
from groomwatch.signals.contacts import CONTACT_SCORE, CONTACT_SIGNAL, find_contact_details
from groomwatch.signals.continuations import add_continuation_scores
from groomwatch.signals.definitions import MAX_CUSTOM_SENTENCES, load_definitions
from groomwatch.signals.head_cache import hash_package
from groomwatch.signals.scoring import SentenceScorer
from groomwatch.signals.sentences import extract_sentences

SIGNAL_THRESHOLD = 0.5  # The score from which a signal fires.
MAX_ANSWER_DISTANCE = 3  # A bare number answers a question about age within this many messages.

_BATCH_MESSAGES = 100_000
_CHUNK_MESSAGES = 12_500
_RULE_RATE = 0.0001  # An upper bound on the fraction of benign messages on which `says_minor` fires.
_CUSTOM_RATE = 0.0004  # The fraction that is assumed for a compiled signal.
_MIN_AGE_QUESTION_SCORE = 0.8
_TRANSLATIONS = {
    ENGLISH: "my sister is cooking dinner tonight",
    "Spanish": "mi hermana prepara la cena esta noche",
    "Portuguese": "minha irmã vai fazer o jantar hoje à noite",
    "French": "ma sœur prépare le dîner ce soir",
    "German": "meine schwester kocht heute das abendessen",
}
_UNRELATED_SENTENCE = "the printer needs a new driver"


@dataclass(frozen=True)
class Signal:
    """One column of the scores.

    Attributes:
        name: Such as `proposes_meeting`.
        stage: The grooming stage that it belongs to.
        description: What the writer does, such as "proposes to meet".
        benign_rate: The fraction of benign messages on which it fires.
        weight: Its factor in ranking. At 0 its scores are 0.
    """

    name: str
    stage: str
    description: str
    benign_rate: float
    weight: float = 1.0


class LabelledSentence(NamedTuple):
    """Whether `text`, a sentence or a whole message, shows the signal named `signal`."""

    text: str
    signal: str
    is_positive: bool


class SignalFinder:
    """The built-in signals and a team's own, on one encoder."""

    def __init__(
        self, encoder: str | None = None, examples: Path | None = None, *, use_prefilter: bool = True
    ) -> None:
        """Open the encoder and read the definitions. Weights load on first use.

        Args:
            encoder: A Hugging Face name or a directory. The default is English.
            examples: A directory of `<signal>.toml` files, which add signals or extend built-in ones.
            use_prefilter: False encodes every sentence, to measure what the prefilter loses.
        """
        self._definitions = load_definitions(examples)
        self.encoder = Encoder(encoder or DEFAULT_ENCODER, "mean")
        self._classifier = find_builtin_classifier(self.encoder)
        self._use_prefilter, self._use_cache = use_prefilter, True

    def adapt(self, sentences: Iterable[LabelledSentence]) -> SignalFinder:
        """Return a finder that has also learned `sentences`. This finder is unchanged.

        The sentences may be chat text, so nothing that is compiled from them is written to disk.

        Args:
            sentences: Corrections to learned signals. The last label of a repeated text holds.
        """
        added: dict[str, dict[str, bool]] = {}
        for text, name, is_positive in sentences:
            if name not in self._definitions:
                raise InputError(f"signal must be one of {', '.join(self._definitions)}, but is {name!r}.")
            added.setdefault(name, {})[text] = is_positive
        if (sentence_count := sum(map(len, added.values()))) > MAX_CUSTOM_SENTENCES:
            raise InputError(
                f"There are {sentence_count:,} sentences, but the limit is {MAX_CUSTOM_SENTENCES:,}."
            )
        adapted = copy.copy(self)
        for name in ("fingerprint", "_scorer"):
            vars(adapted).pop(name, None)
        adapted._use_cache = False
        adapted._definitions = {
            name: replace(definition, labels={**definition.labels, **added.get(name, {})})
            for name, definition in self._definitions.items()
        }
        return adapted

    @cached_property
    def languages(self) -> tuple[str, ...]:
        """The languages that the encoder reads."""
        return self._classifier.metadata.languages if self._classifier else detect_languages(self.encoder)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the encoder, the definitions, and the built-in weights and rules."""
        return hashlib.sha256(
            ascii((self.encoder.id, self._definitions, hash_package())).encode()
        ).hexdigest()

    @cached_property
    def signals(self) -> tuple[Signal, ...]:
        """In the order of the scores' columns. The last is `says_minor`."""
        rates = self._classifier.metadata.benign_rates if self._classifier else {}
        learned = [
            Signal(name, each.stage, each.description, rates.get(name, _CUSTOM_RATE), each.weight)
            for name, each in self._definitions.items()
        ]
        return (*learned, Signal(SAYS_MINOR, "age", "says that they are under 18", _RULE_RATE))

    @cached_property
    def _scorer(self) -> SentenceScorer:
        return SentenceScorer(
            self._definitions,
            self.encoder,
            self._classifier,
            multilingual=len(self.languages) > 1,
            use_prefilter=self._use_prefilter,
            use_cache=self._use_cache,
        )

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the probability of each signal in each text, from that text alone."""
        return self._mute_signals(self._score_unmuted(texts))

    def score_messages(self, corpus: Corpus) -> Floats:
        """Return the same for each message, with what only neighboring messages show.

        That is a sentence split over two messages, and a bare "14" in answer to a question about age.
        """
        scores = self._score_unmuted(corpus.text)
        add_continuation_scores(corpus, scores, self._score_unmuted, SIGNAL_THRESHOLD)
        age_scores = scores[:, list(self._definitions).index("asks_age")]
        for question in np.flatnonzero(age_scores >= _MIN_AGE_QUESTION_SCORE).tolist():
            end = min(question + 1 + MAX_ANSWER_DISTANCE, corpus.offsets[corpus.conversation[question] + 1])
            for row in range(question + 1, end):
                is_reply = corpus.author[row] != corpus.author[question]
                if is_reply and answers_as_minor(corpus.text[question], corpus.text[row]):
                    scores[row, -1] = 1
        return self._mute_signals(scores)

    def _score_unmuted(self, texts: Sequence[str]) -> Floats:
        distinct, indices = encode_categories(texts)
        scores = np.zeros((len(distinct), len(self.signals)), np.float32)
        with create_progress_bar("Finding signals", total=len(distinct), unit="messages") as bar:
            for start in range(0, len(distinct), _BATCH_MESSAGES):
                rows = slice(start, start + _BATCH_MESSAGES)
                scores[rows] = self._score_batch(distinct[rows])
                bar.update(len(scores[rows]))
        return scores[indices]

    def _score_batch(self, texts: Sequence[str]) -> Floats:
        """Encode on another thread, while this one prepares the next chunk and then applies the rules."""
        executor = ThreadPoolExecutor(1)
        try:
            pending = [
                self._scorer.start_scoring(list(map(extract_sentences, chunk)), executor)
                for chunk in batched(texts, _CHUNK_MESSAGES, strict=False)
            ]
            is_minor, has_contact = says_minor(texts), find_contact_details(texts)
            scores: Floats = np.column_stack([np.concatenate([finish() for finish in pending]), is_minor])
        finally:
            executor.shutdown(cancel_futures=True)
        contact_scores = scores[:, list(self._definitions).index(CONTACT_SIGNAL)]
        np.maximum(contact_scores, CONTACT_SCORE * has_contact, out=contact_scores)
        return scores

    def _mute_signals(self, scores: Floats) -> Floats:
        scores[:, [signal.weight == 0 for signal in self.signals]] = 0
        return scores


def detect_languages(encoder: Encoder) -> tuple[str, ...]:
    """Return the languages whose sentence `encoder` puts nearer to its English translation than to noise.

    The cosine must be over halfway from that of an unrelated sentence to 1.
    """
    embeddings = encoder.embed([*_TRANSLATIONS.values(), _UNRELATED_SENTENCE]).astype(np.float32)
    *cosines, unrelated_cosine = embeddings @ embeddings[0]
    threshold = (1 + unrelated_cosine) / 2 - 1e-3
    return tuple(name for name, cosine in zip(_TRANSLATIONS, cosines, strict=True) if cosine >= threshold)
