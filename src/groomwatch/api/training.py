"""Train a model of any family."""

import logging
from typing import Any

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import convert_file_errors
from groomwatch.api import AuthorLabels, ColumnSpec
from groomwatch.api.model import Model
from groomwatch.api.trainers import get_trainer
from groomwatch.reading import read, resolve_labels

_log = logging.getLogger(__name__)


@convert_file_errors()
def train(
    corpus: Any,
    *,
    authors: AuthorLabels = None,
    verdicts: Any = None,
    family: str = "pan12",
    public: Any = None,
    public_authors: AuthorLabels = None,
    columns: ColumnSpec = (),
    encoding: str | None = None,
    **options: Any,
) -> Model:
    """Train a model in memory. Nothing is written until it is saved.

    Args:
        corpus: Anything that `read` accepts. Of a directory or zip with two splits, the training split.
        authors: The target authors, as ids or a file, unless the corpus has labels.
        verdicts: Instead of `authors`, the conversations that reviewers confirmed or cleared: a CSV or
            JSONL file, or a list of dicts with `conversation`, `verdict` and optionally `author`.
        family: "pan12", "federated", "few-shot" or "finetune", which stand for the commands `pan12 train`,
            `fl train`, `fl few-shot` and `fl finetune`.
        public: For "federated", a corpus that you declare public. Anything that `read` accepts.
        public_authors: Its target authors. Without these or labels of its own, it is unlabelled.
        columns: A table's columns, as for `read`.
        encoding: The files' encoding, as for `read`.
        **options: The command's other options, with `_` for `-`, such as `preset="tuned"`, `lexicon="none"`,
            `dp="dpsgd"`, `epsilon=1`, `public_share=0.19` or `seed=3`. Its `--help` explains each.

    Raises:
        InputError: An option is unknown, out of range or incompatible with another, or the data is
            insufficient for training. Options are validated before anything is read.
    """
    trainer = get_trainer(family)
    config = trainer.build_config(options)
    trainer.validate_data_options(verdicts=verdicts, public=public, public_authors=public_authors)
    training_corpus = read(corpus, columns=columns, part="train", encoding=encoding)
    labels = resolve_labels(training_corpus, authors, verdicts=verdicts)
    public_data = None if public is None else read_public_data(public, public_authors, columns, encoding)
    detector = trainer.fit(training_corpus, labels, config, public_data)
    return Model(detector, f"{detector.info.family} ({detector.info.preset})")


def read_public_data(
    source: Any, authors: AuthorLabels, columns: ColumnSpec, encoding: str | None
) -> tuple[Corpus, Labels]:
    """Read the public corpus and its labels. Unlabelled conversations are neither positive nor negative."""
    corpus = read(source, columns=columns, part="train", encoding=encoding)
    if authors is None and corpus.labels is None:
        _log.info(
            "The public corpus is treated as unlabelled. Pass --public-authors if it has target authors."
        )
        return corpus, Labels(frozenset(), cleared=frozenset())
    return corpus, resolve_labels(corpus, authors, option="--public-authors")
