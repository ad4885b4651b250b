"""Train a detector of the federated family on one machine."""

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES
from chatcore.detection.detector import Detector
from chatcore.detection.provenance import record_provenance
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from federated.config import FederatedConfig
from federated.paper import protocol
from federated.paper.clients import Segments
from federated.privacy.inversion import InversionResult
from federated.public_data import check_both_classes, count_conversations_by_class, split_public_private
from federated.tuned import training
from federated.tuned.clients import compute_conversation_means
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform


def train(
    corpus: Corpus,
    labels: Labels,
    config: FederatedConfig,
    public_data: tuple[Corpus, Labels] | None = None,
) -> Detector:
    """Train a detector. Under a privacy mechanism, success depends on no private text or label.

    Args:
        corpus: The training conversations.
        labels: The labels of `corpus`.
        config: The options of `fl train`.
        public_data: A public corpus and its labels. If None, a fraction of `corpus` becomes public.
    """
    if config.mode != "warmup" and not config.privacy.is_private:
        check_both_classes(corpus, labels, "The training corpus")
    public, private = split_public_private(corpus, labels, config, public_data)
    public.check_max_fpr(config.max_fpr)
    train_preset = protocol.train if config.preset == "paper" else training.train
    detector = train_preset(public, private, labels, config)
    private_corpus = None if config.mode == "warmup" else private.corpus
    return record_provenance(detector, private_corpus, (public.corpus, public.labels))


def run_inversion_attack(corpus: Corpus, config: FederatedConfig) -> InversionResult:
    """Run the attack of `fl invert` on the vectors to which this preset's `--dp metric` adds noise."""
    return InversionResult.from_embeddings(_embed_records(corpus, config), config.seed)


def _embed_records(corpus: Corpus, config: FederatedConfig) -> Floats:
    """Return the noise-free vector of each conversation (tuned preset) or segment (paper preset)."""
    unlabelled = Labels(frozenset())
    if count_conversations_by_class(corpus, unlabelled)[0] < 2:
        raise InputError(
            f"The attack needs at least two conversations of {MIN_UNIT_MESSAGES} messages or more."
        )
    if config.preset == "paper":
        return Encoder(config.encoder_name, "cls", cache=config.cache).embed(
            Segments.from_corpus(corpus, unlabelled).texts
        )
    messages = EncodedMessages.from_corpus(corpus, Encoder(config.encoder_name, "mean", cache=config.cache))
    return compute_conversation_means(FeatureTransform.fit(messages).build_examples(messages, unlabelled))[0]
